//! Taking in an agent's report, and deciding what an agent may speak for.

use std::collections::BTreeMap;

use trainyard_model::event::Advance;
use trainyard_model::job::{Event, StopReason};
use trainyard_model::node::{Mode, Node, Overrides};
use trainyard_model::spec::{Git, Spec};
use trainyard_model::sync::{Preparation, Report, Stamp};
use trainyard_model::{AttemptId, Duration, JobId, NodeName, Selector, Timestamp};

use super::{Engine, Member};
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
        // An attempt may start only in the boot in which it was placed, so one that was preparing has to begin anew.
        let outdated = known.values().filter(|(_, it)| it.granted_at().is_none() && it.boot_id != node.boot_id);
        let mut events: Vec<_> =
            outdated.map(|&(job, it)| (job, Event::StopRequested(StopReason::Eviction(it.id)))).collect();
        let mut commits = Vec::new();
        let earlier = self.nodes.get(&name).into_iter().flat_map(|member| &member.attempts);
        let earlier: BTreeMap<_, _> = earlier.map(|seen| (seen.id, seen.reading.progress)).collect();
        for seen in &attempts {
            let Some(&(job, attempt)) = known.get(&seen.id) else { continue };
            let id = seen.id;
            commits.extend(
                seen.commit
                    .clone()
                    .filter(|_| attempt.granted_at().is_none() && !attempt.is_ready())
                    .map(|it| (job, id, it)),
            );
            let progress = seen.reading.progress;
            if progress != earlier.get(&id).copied().unwrap_or_default() {
                let owner = self.work.active.get(&job).map(|entry| entry.job.owner.clone());
                self.changes.advances.extend(owner.map(|owner| (owner, Advance { job, progress })));
            }
            let news = [
                (seen.preparation == Some(Preparation::Ready) && attempt.is_preparing()).then_some(Event::Prepared(id)),
                seen.slurm.clone().filter(|_| seen.slurm != attempt.external).map(|job| Event::Located(id, job)),
                seen.start.clone().filter(|_| attempt.start().is_none()).map(|start| Event::Started(id, start)),
                (!attempt.has_stalled && seen.has_stalled()).then_some(Event::Stalled(id)),
                seen.winding_down.then_some(Event::WindingDown(id)),
                seen.ending.clone().map(|ending| Event::Ended(id, ending)),
                seen.account.clone().map(|account| Event::Reported(id, account)),
            ];
            events.extend(news.into_iter().flatten().map(|event| (job, event)));
        }

        let (is_new, run) = (!self.nodes.contains_key(&name), stamp.map(|stamp| stamp.run));
        let member = self.nodes.entry(name.clone()).or_insert_with(|| {
            let (mode, overrides, history) = (Mode::Open, Overrides::default(), Vec::new());
            Member::new(NodeRecord { node: node.clone(), last_seen: now, run, began: 0, mode, overrides, history })
        });
        let record = &mut member.record;
        let is_due = run.is_some() && now.since(member.saved_at) > SAVE_INTERVAL;
        let is_changed =
            (record.run, &record.node.settings, &record.node.work_id) != (run, &node.settings, &node.work_id);
        let is_worth_saving = is_new || is_due || is_changed;
        let mode_before = record.mode;
        // Starting its agent again brings a node back.
        if record.mode == Mode::Removed && (record.run != run || run.is_none()) {
            record.mode = Mode::Open;
        }
        if !member.connected && run.is_some() {
            tracing::info!("node {name} is connected");
        }
        let is_news =
            !member.connected || record.node != node || member.attempts != attempts || record.mode != mode_before;
        (record.node, record.run, record.last_seen) = (node, run, now);
        record.began = stamp.map_or(0, |stamp| stamp.began);
        (member.attempts, member.stamp, member.connected) = (attempts, stamp, true);
        if is_worth_saving {
            member.saved_at = now;
            self.store.save_node(&member.record)?;
        }
        if is_news {
            self.renew_offer(&name, now);
        }
        self.changes.nodes.insert(name);
        commits.into_iter().try_for_each(|(job, attempt, commit)| self.pin_commit(job, attempt, commit, now))?;
        events.into_iter().try_for_each(|(job, event)| self.apply(job, event, None, now))
    }

    /// The first node to resolve a `rev` does so for all attempts and the whole sweep. One that differs begins anew.
    fn pin_commit(&mut self, job: JobId, attempt: AttemptId, commit: String, now: Timestamp) -> Result<(), Error> {
        let batch = self.entry(job)?.job.batch;
        let mut spec = Spec::clone(&*self.store.shared_spec(batch)?);
        match &spec.provenance.git {
            Some(git) if git.commit != commit => {
                self.apply(job, Event::StopRequested(StopReason::Eviction(attempt)), None, now)
            }
            None if spec.repo.is_some() && Git::is_commit(&commit) => {
                spec.provenance.git = Some(Git { commit, dirty: false });
                Ok(self.store.replace_spec(batch, &spec)?)
            }
            _ => Ok(()),
        }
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
        let is_same_boot = (&member.offer.work_id, &member.offer.boot_id) == (&node.work_id, &node.boot_id);
        let problem = match member.stamp {
            Some(last) if last.run != stamp.run && member.connected => {
                format!(
                    "another agent is connected as {name}, from {}; each host needs a token of its own",
                    member.offer.host
                )
            }
            // The last words of a dead agent may come late, and hand back an attempt that its successor has started.
            _ if stamp.began < member.record.began && !node.capabilities.outlives_reboot && is_same_boot => {
                format!("an agent that was started later has reported as {name}; restart this one to take its place")
            }
            _ if member.offer.work_id != node.work_id && self.work.on(name).next().is_some() => format!(
                "node {name} has unfinished jobs in another work folder, on {}; start its agent there and as the same \
                 user, or give them up with `trainyard node remove {name}`",
                member.offer.host
            ),
            _ => return Ok(()),
        };
        Err(Error::Conflict(problem))
    }

    /// Whether the attempt was given to this node.
    pub(crate) fn is_attempt_of(&self, name: &NodeName, id: AttemptId) -> Result<bool, Error> {
        Ok(self.work.on(name).any(|(_, attempt)| attempt.id == id)
            || self.store.node_of_ended(id)?.as_ref() == Some(name))
    }

    /// Whether a job that is preparing on this node needs files of `source`.
    pub(crate) fn is_input_on(&self, name: &NodeName, source: JobId) -> Result<bool, Error> {
        for (entry, _) in self.work.on(name).filter(|(entry, it)| entry.job.batch.is_dependent && it.start().is_none())
        {
            if self.store.shared_spec(entry.job.batch)?.input.values().any(|input| input.job == Selector::Id(source)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
