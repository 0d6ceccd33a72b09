//! The answer to an agent's report: what to start, what to stop, and what it may let go.

use std::collections::BTreeMap;

use trainyard_model::NodeName;
use trainyard_model::job::{Attempt, Ending, Job, Stage};
use trainyard_model::node::Mode;
use trainyard_model::spec::Origin;
use trainyard_model::sync::{Assignment, Local, Orders, Preparation, Source};

use super::Engine;
use crate::Error;

impl Engine {
    /// What the server wants of a node, and whether its latest report leaves any of that undone.
    pub(crate) fn orders(&self, name: &NodeName) -> Result<(Orders, bool), Error> {
        let member = self.member(name)?;
        let mut reported: BTreeMap<_, _> = member.attempts.iter().map(|seen| (seen.id, seen)).collect();
        let removed = member.record.mode == Mode::Removed;
        let mut orders = Orders { revision: self.store.revision(), removed, ..Orders::default() };
        let mut news = false;

        for (entry, attempt) in self.work.on(name) {
            let (id, is_to_stop) = (attempt.id, entry.job.is_to_stop());
            let seen = reported.remove(&id);
            let is_granted = attempt.granted_at().is_some();
            let awaits_grant =
                seen.is_some_and(|seen| seen.preparation == Some(Preparation::Ready) && !seen.stop_ordered);
            news |= seen.is_none_or(|seen| is_to_stop && !seen.stop_ordered) || (is_granted && awaits_grant);
            let may_have_run = attempt.start.is_some() || (is_granted && attempt.boot_id != member.offer.boot_id);
            match seen {
                None if may_have_run || attempt.ending.is_some() => orders.missing.push(id),
                // Its node has lost what it had prepared, and must not hold a GPU while it does that again.
                None if entry.terms.has_preparation && attempt.stage != Stage::Placed => orders.unprepared.push(id),
                _ if is_to_stop => orders.stop.push(id),
                Some(_) if !(is_granted && awaits_grant) => {}
                _ => orders.start.push(self.assignment(&entry.job, attempt)?),
            }
        }

        // What is left is not active here. An attempt that this database never asked for stays with the agent.
        for (id, seen) in reported {
            let is_on_record = || self.store.node_of_ended(id).map(|node| node.is_some());
            match seen.ending {
                Some(Ending::Withdrawn) => orders.settled.push(id),
                Some(_) if seen.account.is_some() && is_on_record()? => orders.settled.push(id),
                // It was given up as lost when its node was removed, and may be running elsewhere by now. Or it is
                // preparing for a start that this database will never grant.
                None if seen.preparation.is_some() || is_on_record()? => {
                    news |= !seen.stop_ordered;
                    orders.stop.push(id);
                }
                _ => {}
            }
        }
        news |= !orders.settled.is_empty();
        Ok((orders, news))
    }

    fn assignment(&self, job: &Job, attempt: &Attempt) -> Result<Assignment, Error> {
        let earlier = job.attempts().iter().filter_map(|it| Some((it.start.as_ref()?.at, it.ended_at?))).collect();
        let (spec, mut sources) = (self.store.spec(job)?, BTreeMap::new());
        for (name, input) in &spec.input {
            let maker = self.entry(self.resolve(&input.job, &job.owner)?.0)?.job;
            let (last, cwd) = (maker.attempts().last(), self.store.spec(&maker)?.cwd.map(Into::into));
            let cwd = last.and_then(|it| it.start.as_ref()?.cwd.clone()).or(cwd);
            let source = |last: &Attempt| Source {
                job: maker.id,
                output_dir: last.output_dir.clone(),
                cwd,
                is_here: last.node == attempt.node,
                ended_at: last.ended_at.unwrap_or_default(),
            };
            sources.extend(last.map(source).map(|source| (name.clone(), source)));
        }
        // The submitter's environment would name the folders of another host, or of none in the image.
        let node = &self.member(&attempt.node)?.offer;
        let fits = |it: &Origin| {
            spec.image.is_none() && (!spec.is_frozen() || it.site.as_ref().is_some_and(|site| self.sees(node, site)))
        };
        let origin = self.store.origin(job.batch)?.filter(fits);
        Ok(Assignment {
            node: attempt.node.clone(),
            queued_at: job.queued_at(),
            allowance: job.allowance(),
            earlier,
            id: attempt.id,
            job: job.id,
            sweep: job.batch.sweep(),
            owner: job.owner.clone(),
            number: u32::try_from(job.attempts().len()).unwrap_or(u32::MAX),
            gpus: attempt.gpus.clone(),
            is_granted: attempt.granted_at().is_some(),
            output_dir: attempt.output_dir.clone(),
            has_new_folder: job.attempts().iter().all(|it| it.id == attempt.id || it.output_dir != attempt.output_dir),
            spec,
            origin,
            sources,
            local: Local::default(),
        })
    }
}
