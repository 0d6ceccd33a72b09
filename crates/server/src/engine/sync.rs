//! The server's side of the exchange with an agent.

use std::collections::BTreeMap;

use trainyard_model::job::{Attempt, Ending, Event, Job, State};
use trainyard_model::sync::{Assignment, Orders, Report};
use trainyard_model::{NodeName, Selector, Timestamp};

use super::{Engine, attempts_on, no_such_job};
use crate::Error;

impl Engine {
    pub(crate) fn take_report(&mut self, report: Report, now: Timestamp) -> Result<(), Error> {
        let known = attempts_on(&report.node.name, &self.active);
        let mut events = Vec::new();
        for seen in &report.attempts {
            let Some((entry, attempt)) = known.get(&seen.id) else { continue };
            let id = seen.id;
            let news = [
                seen.start.clone().filter(|_| attempt.start.is_none()).map(|start| Event::Started(id, start)),
                seen.winding_down.then_some(Event::WindingDown(id)),
                seen.ending.clone().map(|ending| Event::Ended(id, ending)),
                seen.account.clone().map(|account| Event::Accounted(id, account)),
            ];
            events.extend(news.into_iter().flatten().map(|event| (entry.job.id, event)));
        }
        self.reports.insert(report.node.name.clone(), report);
        events.into_iter().try_for_each(|(job, event)| self.apply(job, event, now).map(drop))
    }

    /// What the server wants of `node`, or nothing if its latest report reflects all of that.
    pub(crate) fn orders(&self, node: &NodeName) -> Result<Option<Orders>, Error> {
        let Some(report) = self.reports.get(node) else { return Ok(None) };
        let mut reported: BTreeMap<_, _> = report.attempts.iter().map(|seen| (seen.id, seen)).collect();
        let mut orders = Orders { revision: self.store.revision(), ..Orders::default() };
        let mut news = false;

        for (id, (entry, attempt)) in attempts_on(node, &self.active) {
            let cancelled = *entry.job.state() == State::Stopping { cancelled: true };
            let seen = reported.remove(&id);
            news |= seen.is_none_or(|seen| cancelled && !seen.stop_ordered);
            match seen {
                None if attempt.start.is_some()
                    || attempt.ending.is_some()
                    || attempt.boot_id != report.node.boot_id =>
                {
                    orders.missing.push(id);
                }
                _ if cancelled => orders.stop.push(id),
                None => orders.start.push(self.assignment(&entry.job, attempt)?),
                Some(_) => {}
            }
        }

        // What is left is not active here. A result that this database never asked for stays with the agent.
        for (id, seen) in reported {
            match seen.ending {
                Some(Ending::Withdrawn) => orders.settled.push(id),
                Some(_) if seen.account.is_some() && self.store.has_ending_of(id)? => orders.settled.push(id),
                _ => {}
            }
        }
        Ok((news || !orders.settled.is_empty()).then_some(orders))
    }

    fn assignment(&self, job: &Job, attempt: &Attempt) -> Result<Assignment, Error> {
        let earlier = job.attempts().iter().filter_map(|it| Some((it.start.as_ref()?.at, it.ended_at?))).collect();
        Ok(Assignment {
            allowance: job.allowance(),
            earlier,
            id: attempt.id,
            job: job.id,
            number: u32::try_from(job.attempts().len()).unwrap_or(u32::MAX),
            gpus: attempt.gpus.clone(),
            mask_by_uuid: false,
            output_dir: attempt.output_dir.clone(),
            spec: self.store.spec(job.id)?.ok_or_else(|| no_such_job(&Selector::Id(job.id)))?,
            origin: self.store.origin(job.id)?,
        })
    }
}
