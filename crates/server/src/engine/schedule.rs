//! Telling the scheduler what has changed, and carrying out what it decides.

use trainyard_model::card::Gpu;
use trainyard_model::job::{Attempt, AttemptPart, Event, ExternalJob, Job, StateName, StopReason};
use trainyard_model::{AttemptId, JobId, NodeName, Timestamp, Warning, WarningKind};
use trainyard_scheduler::Decision;

use super::Engine;
use crate::Error;
use crate::store::Store;

impl Engine {
    /// Returns when nothing more can start.
    pub(super) fn schedule(&mut self, now: Timestamp) -> Result<(), Error> {
        self.needs_pass |= self.work.end_pauses(now) || self.work.scheduler.next_pass().is_some_and(|at| at <= now);
        self.end_cooldowns(now);
        while self.needs_pass {
            self.cancel_doomed(now)?;
            self.needs_pass = false;
            for member in std::mem::take(&mut self.stale_nodes).iter().filter_map(|name| self.nodes.get(name)) {
                self.work.scheduler.set_node(member.state(&self.work, now), now);
            }
            self.work.scheduler.set_caps(self.caps);
            self.work.gates.review(&mut self.work.scheduler);
            for decision in self.work.scheduler.pass(now) {
                self.carry_out(decision, now)?;
            }
        }
        Ok(())
    }

    /// A cancel may doom further batches.
    fn cancel_doomed(&mut self, now: Timestamp) -> Result<(), Error> {
        while let Some((batch, cause, state)) = self.work.gates.doomed.pop() {
            let ending = if state == StateName::Failed { "failed" } else { "was cancelled" };
            let remark = Warning::new(WarningKind::After, format!("job {cause} {ending}, so this one will not run"));
            let mut scan = Store::scan((batch.first, batch.last));
            while let Some(entries) = self.store.next_entries(&mut scan)? {
                self.alter(entries, None, now, |entry| {
                    let is_cancelled = entry.job.apply(Event::StopRequested(StopReason::Cancel), now);
                    entry.job.warnings.extend(is_cancelled.then(|| remark.clone()));
                    is_cancelled
                })?;
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, decision: Decision, now: Timestamp) -> Result<(), Error> {
        match decision {
            Decision::Start { job, node, gpus } => self.assign(job, node, Some(gpus), now),
            Decision::Prepare { job, node } => self.assign(job, node, None, now),
            Decision::Recall(job) => {
                let attempt = self.entry(job)?.job.active_lead().map(|attempt| attempt.id);
                attempt.map_or(Ok(()), |id| self.apply(job, Event::StopRequested(StopReason::Eviction(id)), None, now))
            }
        }
    }

    /// Places the job on the node, unless it is there. With `gpus` it may start.
    fn assign(&mut self, id: JobId, node: NodeName, gpus: Option<Vec<Gpu>>, now: Timestamp) -> Result<(), Error> {
        let entry = self.entry(id)?;
        let (attempt, placed) = if let Some(attempt) = entry.job.active_lead() {
            (attempt.id, None)
        } else {
            let attempt = self.new_attempt(&entry.job, node)?;
            (attempt.id(), Some(Event::Placed(attempt.into())))
        };
        let mut events = placed.into_iter().chain(gpus.map(|gpus| Event::Granted(vec![(attempt, gpus)])));
        self.alter(vec![entry], None, now, |entry| events.all(|event| entry.job.apply(event, now))).map(drop)
    }

    fn new_attempt(&self, job: &Job, name: NodeName) -> Result<Attempt, Error> {
        let node = &self.member(&name)?.offer;
        let id = AttemptId((self.random)().map_err(|error| Error::Storage(error.to_string()))?);
        let earlier = job.latest_lead().filter(|it| it.node == name).map(|it| it.output_dir.clone());
        // The random part keeps a job from finding the checkpoints of its namesake in another database.
        let output_dir = earlier.unwrap_or_else(|| node.outputs.join(format!("{}-{:.6}", job.id, id.to_string())));
        let external = node.is_cluster().then(ExternalJob::default);
        Ok(AttemptPart::new(id, name, node.boot_id.clone(), output_dir).with_external(external).into())
    }
}
