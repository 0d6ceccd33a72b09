//! Telling the scheduler what has changed, and carrying out what it decides.

use trainyard_model::card::Gpu;
use trainyard_model::job::{AttemptPart, ExternalJob, Job, JobEvent, StopReason};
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
            for node in self.nodes.take_stale() {
                self.queue.set_node(node.bookings(&self.jobs, now), now);
            }
            self.limit_draws_ahead();
            for decision in self.queue.pass(now) {
                match decision {
                    Decision::Start { job, node, gpus } => self.place(job, node, Some(gpus), now)?,
                    Decision::Prepare { job, node } => self.place(job, node, None, now)?,
                    Decision::Recall(job) => self.recall(job, now)?,
                }
            }
        }
        Ok(())
    }

    /// Places the job on the node, unless it is there already. With `gpus` it is also granted those, and may start.
    fn place(&mut self, id: JobId, node: NodeName, gpus: Option<Vec<Gpu>>, now: Timestamp) -> Result<(), Error> {
        let entry = self.view(now).entry(id)?;
        job_span(&entry.job).in_scope(|| tracing::debug!(%node, ?gpus, "the scheduler has placed the job"));
        let mut events = Vec::new();
        let attempt_id = if let Some(attempt) = entry.job.active_lead() {
            attempt.id
        } else {
            let attempt = self.new_attempt(&entry.job, node)?;
            let attempt_id = attempt.id;
            events.push(JobEvent::Placed(Box::new(attempt.into())));
            attempt_id
        };
        if let Some(gpus) = gpus {
            events.push(JobEvent::Granted(vec![(attempt_id, gpus)]));
        }
        let mut drawn = self.tuners.draw(&entry.job);
        let mut source_params = self.missing_source_params(&entry.job, now)?;
        self.update_jobs(vec![entry], None, now, |JobEntry { job, .. }| {
            job.drawn.extend(drawn.take().unwrap_or_default());
            job.source_params.append(&mut source_params);
            events.drain(..).all(|event| job.apply(event, now))
        })?;
        Ok(())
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
