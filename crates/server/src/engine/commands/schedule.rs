//! Telling the scheduler what has changed, and carrying out what it decides.

use trainyard_model::card::Gpu;
use trainyard_model::job::{AttemptPart, ExternalJob, Job, JobEvent, Loan, StopReason};
use trainyard_model::spec::{Rung, Table};
use trainyard_model::{AttemptId, JobId, NodeName, Timestamp};
use trainyard_scheduler::Decision;

use crate::Error;
use crate::engine::Engine;
use crate::engine::transition::job_span;
use crate::store::JobEntry;

impl Engine {
    /// Runs scheduling passes until nothing more can start.
    pub(in crate::engine) fn schedule(&mut self, now: Timestamp) -> Result<(), Error> {
        self.queue.advance_to(now);
        self.nodes.advance_to(now);
        self.stop_early(now)?;
        while self.queue.needs_pass() || self.nodes.has_stale() || self.tuners.has_stale() {
            self.stop_early(now)?;
            self.settle_dependencies(now)?;
            for name in self.nodes.stale_and_stopped() {
                self.clear_node(&name, now)?;
            }
            for node in self.nodes.take_stale() {
                self.queue.set_node(node.bookings(&self.jobs, now), now);
            }
            self.limit_draws_ahead();
            for decision in self.queue.pass(now) {
                match decision {
                    Decision::Start { job, node, gpus, loan } => self.place(job, node, Some((gpus, loan)), now)?,
                    Decision::Prepare { job, node } => self.place(job, node, None, now)?,
                    Decision::Recall(job) => self.recall(job, now)?,
                    Decision::Preempt { job, by } => {
                        self.apply_to_attempt(job, |id| JobEvent::StopRequested(StopReason::Preemption(id, by)), now)?;
                    }
                    Decision::ChangeLoan(job, loan) => {
                        self.apply_to_attempt(job, |id| JobEvent::Lent(id, loan), now)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Places the job on the node, unless it is there already. With a `grant` of cards it may also start.
    fn place(
        &mut self,
        id: JobId,
        node: NodeName,
        grant: Option<(Vec<Gpu>, Option<Loan>)>,
        now: Timestamp,
    ) -> Result<(), Error> {
        let entry = self.view(now).entry(id)?;
        job_span(&entry.job).in_scope(|| tracing::debug!(%node, ?grant, "the scheduler has placed the job"));
        let mut drawn = self.tuners.draw(&entry.job);
        let mut events = Vec::new();
        let attempt_id = if let Some(attempt) = entry.job.active_lead() {
            attempt.id
        } else {
            let mut attempt = self.new_attempt(&entry.job, node)?;
            attempt.rung = self.rung(&entry, drawn.as_ref())?.map(Box::new);
            let attempt_id = attempt.id;
            events.push(JobEvent::Placed(Box::new(attempt.into())));
            attempt_id
        };
        if let Some((gpus, loan)) = grant {
            events.push(JobEvent::Granted(vec![(attempt_id, gpus)]));
            events.extend(loan.map(|loan| JobEvent::Lent(attempt_id, Some(loan))));
        }
        let mut source_params = self.missing_source_params(&entry.job, now)?;
        self.update_jobs(vec![entry], None, now, |JobEntry { job, .. }| {
            job.drawn.extend(drawn.take().unwrap_or_default());
            job.source_params.append(&mut source_params);
            events.drain(..).all(|event| job.apply(event, now))
        })?;
        Ok(())
    }

    /// Returns where on its `on_oom` ladder the job is, with the values that its search has just `drawn`.
    fn rung(&self, entry: &JobEntry, drawn: Option<&Table>) -> Result<Option<Rung>, Error> {
        if !entry.scheduling.has_on_oom {
            return Ok(None);
        }
        let mut spec = self.store.spec(&entry.job)?;
        spec.params.extend(drawn.cloned().unwrap_or_default());
        Ok(spec.rung())
    }

    fn apply_to_attempt(
        &mut self,
        id: JobId,
        event: impl FnOnce(AttemptId) -> JobEvent,
        now: Timestamp,
    ) -> Result<(), Error> {
        let Some(attempt) = self.jobs.get(id).and_then(|entry| entry.job.active_lead()) else { return Ok(()) };
        self.apply(id, event(attempt.id), None, now)
    }

    /// Sends a job that is preparing on a node back to the queue.
    fn recall(&mut self, id: JobId, now: Timestamp) -> Result<(), Error> {
        let job = self.view(now).entry(id)?.job;
        let Some(attempt) = job.active_lead() else { return Ok(()) };
        job_span(&job).in_scope(|| tracing::debug!(node = %attempt.node, "the scheduler has recalled the job"));
        self.apply(id, JobEvent::StopRequested(StopReason::Eviction(attempt.id)), None, now)
    }

    fn new_attempt(&self, job: &Job, name: NodeName) -> Result<AttemptPart, Error> {
        let node = self.nodes.require(&name)?.offer();
        let id = AttemptId((self.random)().map_err(Error::NoRandomness)?);
        let output_dir = match job.latest_lead() {
            Some(last) if last.node == name => last.output_dir.clone(),
            // The random part keeps a job from finding the checkpoints of a job with its id in another database.
            _ => node.outputs.join(format!("{}-{:.6}", job.id, id.to_string())),
        };
        let external = node.external_scheduler().map(|scheduler| ExternalJob::new(scheduler.backend));
        Ok(AttemptPart::new(id, name, node.boot_id.clone(), output_dir).with_external(external))
    }
}
