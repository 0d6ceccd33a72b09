//! The server's side of the exchange with an agent.

use std::collections::BTreeMap;

use trainyard_model::job::{Attempt, Ending, Event, Job};
use trainyard_model::node::{Mode, Node, Overrides};
use trainyard_model::sync::{Assignment, Orders, Report, Stamp};
use trainyard_model::{AttemptId, Duration, NodeName, Selector, Timestamp};

use super::nodes::Member;
use super::{Engine, no_such_job};
use crate::Error;
use crate::store::NodeRecord;

/// How far the saved "last seen" may lag. A commit for each heartbeat would keep an idle database busy.
const SAVE_INTERVAL: Duration = Duration::from_secs(300);

impl Engine {
    /// A report has a stamp if it came over the network.
    pub(crate) fn take_report(&mut self, report: Report, stamp: Option<Stamp>, now: Timestamp) -> Result<(), Error> {
        let Report { node, attempts, .. } = report;
        let name = node.name.clone();
        stamp.map_or(Ok(()), |stamp| self.check_sender(&node, stamp))?;

        let known: BTreeMap<_, _> = self.work.on(&name).map(|(entry, it)| (it.id, (entry.job.id, it))).collect();
        let mut events = Vec::new();
        for seen in &attempts {
            let Some(&(job, attempt)) = known.get(&seen.id) else { continue };
            let id = seen.id;
            let news = [
                seen.start.clone().filter(|_| attempt.start.is_none()).map(|start| Event::Started(id, start)),
                seen.winding_down.then_some(Event::WindingDown(id)),
                seen.ending.clone().map(|ending| Event::Ended(id, ending)),
                seen.account.clone().map(|account| Event::Accounted(id, account)),
            ];
            events.extend(news.into_iter().flatten().map(|event| (job, event)));
        }

        let (is_new, run) = (!self.nodes.contains_key(&name), stamp.map(|stamp| stamp.run));
        let member = self.nodes.entry(name.clone()).or_insert_with(|| {
            let (mode, overrides, history) = (Mode::Open, Overrides::default(), Vec::new());
            Member::new(NodeRecord { node: node.clone(), last_seen: now, run, mode, overrides, history })
        });
        let record = &mut member.record;
        let is_due = run.is_some() && now.since(member.saved_at) > SAVE_INTERVAL;
        let is_worth_saving = is_new || is_due || record.run != run || record.node.settings != node.settings;
        // Starting its agent again brings a node back.
        if record.mode == Mode::Removed && (record.run != run || run.is_none()) {
            record.mode = Mode::Open;
        }
        if !member.connected && run.is_some() {
            tracing::info!("node {name} is connected");
        }
        self.needs_pass |= !member.connected || record.node != node || member.attempts != attempts;
        (record.node, record.run, record.last_seen) = (node, run, now);
        (member.attempts, member.stamp, member.connected) = (attempts, stamp, true);
        member.renew_offer();
        if is_worth_saving {
            member.saved_at = now;
            self.store.save_node(&member.record)?;
        }
        self.changes.nodes.insert(name);
        events.into_iter().try_for_each(|(job, event)| self.apply(job, event, None, now).map(drop))
    }

    pub(crate) fn is_overtaken(&self, name: &NodeName, stamp: Stamp) -> bool {
        let last = self.nodes.get(name).and_then(|member| member.stamp);
        last.is_some_and(|last| last.run == stamp.run && last.sequence >= stamp.sequence)
    }

    /// Two agents under one name would each take the other's attempts for lost.
    fn check_sender(&self, node: &Node, stamp: Stamp) -> Result<(), Error> {
        let name = &node.name;
        if self.own_node.as_ref() == Some(name) {
            return Err(Error::Conflict(format!("{name} is the name of the daemon's own host")));
        }
        let Some(member) = self.nodes.get(name) else { return Ok(()) };
        let problem = match member.stamp {
            Some(last) if last.run != stamp.run && member.connected => {
                format!(
                    "another agent is connected as {name}, from {}; each host needs a token of its own",
                    member.offer.host
                )
            }
            _ if member.offer.work_id != node.work_id && self.work.on(name).next().is_some() => format!(
                "node {name} has unfinished jobs in another work folder, on {}; start its agent there and as the same user, \
                 or give them up with `trainyard node remove {name}`",
                member.offer.host
            ),
            _ => return Ok(()),
        };
        Err(Error::Conflict(problem))
    }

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
            news |= seen.is_none_or(|seen| is_to_stop && !seen.stop_ordered);
            let may_have_run =
                attempt.start.is_some() || attempt.ending.is_some() || attempt.boot_id != member.offer.boot_id;
            match seen {
                None if may_have_run => orders.missing.push(id),
                _ if is_to_stop => orders.stop.push(id),
                None => orders.start.push(self.assignment(&entry.job, attempt)?),
                Some(_) => {}
            }
        }

        // What is left is not active here. An attempt that this database never asked for stays with the agent.
        for (id, seen) in reported {
            let is_on_record = || self.store.job_of_ended(id).map(|job| job.is_some());
            match seen.ending {
                Some(Ending::Withdrawn) => orders.settled.push(id),
                Some(_) if seen.account.is_some() && is_on_record()? => orders.settled.push(id),
                // It was given up as lost when its node was removed, and may be running elsewhere by now.
                None if is_on_record()? => {
                    news |= !seen.stop_ordered;
                    orders.stop.push(id);
                }
                _ => {}
            }
        }
        news |= !orders.settled.is_empty();
        Ok((orders, news))
    }

    /// Whether the attempt was given to this node.
    pub(crate) fn is_attempt_of(&self, name: &NodeName, id: AttemptId) -> Result<bool, Error> {
        if self.work.on(name).any(|(_, attempt)| attempt.id == id) {
            return Ok(true);
        }
        let entry = self.store.job_of_ended(id)?.map(|job| self.entry(job)).transpose()?;
        Ok(entry.is_some_and(|entry| entry.job.attempts().iter().any(|it| it.id == id && it.node == *name)))
    }

    fn assignment(&self, job: &Job, attempt: &Attempt) -> Result<Assignment, Error> {
        let earlier = job.attempts().iter().filter_map(|it| Some((it.start.as_ref()?.at, it.ended_at?))).collect();
        Ok(Assignment {
            allowance: job.allowance(),
            earlier,
            id: attempt.id,
            job: job.id,
            owner: job.owner.clone(),
            number: u32::try_from(job.attempts().len()).unwrap_or(u32::MAX),
            gpus: attempt.gpus.clone(),
            mask_by_uuid: false,
            output_dir: attempt.output_dir.clone(),
            spec: self.store.spec(job.id)?.ok_or_else(|| no_such_job(&Selector::Id(job.id)))?,
            origin: self.store.origin(job.id)?,
        })
    }
}
