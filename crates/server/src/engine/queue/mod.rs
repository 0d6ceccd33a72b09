//! The waiting jobs, on their way to the scheduler.
//!
//! The scheduler hears only of jobs that could start now if there were room. A job gets there in up to three steps: it
//! sits out its pause before a retry ([`retry_pauses`]), the jobs that it needs have ended ([`sources`],
//! [`dependencies`] and [`contests`]), and its sweep has room under `max_running` ([`throttles`]). A held job takes
//! none of these steps.

mod contests;
mod dependencies;
mod retry_pauses;
mod sources;
mod throttles;

use std::sync::Arc;
use std::time::Duration;

use contests::Contests;
pub(super) use contests::EndedContest;
use dependencies::DependencyGraph;
pub(super) use dependencies::FailedDependency;
use retry_pauses::RetryPauses;
use sources::Sources;
pub(super) use sources::{EndedSource, jobs_of as jobs_of_source};
use throttles::Throttles;
use trainyard_model::job::{Batch, State};
use trainyard_model::{JobId, Limits, NodeName, Timestamp, WaitReason};
use trainyard_scheduler::{
    Allocation, Decision, NextStep, NodeSnapshot, PreparationCaps, PreparationGroup, QueuedJob, Scheduler, Spent,
};

use crate::store::{self, JobEntry, Store};

#[derive(Default)]
pub(super) struct JobQueue {
    scheduler: Scheduler,
    retry_pauses: RetryPauses,
    sources: Sources,
    dependencies: DependencyGraph,
    contests: Contests,
    throttles: Throttles,
    /// Something has happened since the last pass that may let a job start.
    needs_pass: bool,
}

/// An end of some jobs that the engine has to act on, for the jobs that wait for them.
pub(super) enum DependencyOutcome {
    Failed(FailedDependency),
    ContestEnded(EndedContest),
    SourceEnded(EndedSource),
}

/// Returns what the job would ask of the scheduler, or `None` if it is held or waits for nothing that the scheduler
/// has.
pub(super) fn queued_job_of(JobEntry { job, scheduling }: &JobEntry) -> Option<QueuedJob> {
    if job.is_held() {
        return None;
    }
    let step = match (job.state(), job.active_lead()) {
        (State::Queued { .. }, _) if scheduling.has_preparation => {
            NextStep::Prepare(PreparationGroup { sweep: job.batch.sweep(), has_wait_for: !scheduling.has_no_wait_for })
        }
        (State::Queued { .. }, _) => NextStep::Start,
        (State::Preparing, Some(attempt)) if attempt.is_ready() => NextStep::Ready(attempt.node.clone()),
        _ => return None,
    };
    Some(QueuedJob { job: job.id, scheduling: Arc::clone(scheduling), step })
}

impl JobQueue {
    /// Makes an empty queue that knows the GPU time of each owner, for fair share.
    pub(super) fn with_usage<'a>(usage: impl Iterator<Item = (&'a str, Spent)>) -> Self {
        let mut queue = Self::default();
        for (owner, spent) in usage {
            queue.scheduler.restore(owner, spent);
        }
        queue
    }

    pub(super) fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    pub(super) fn set_limits(&mut self, limits: Limits, caps: PreparationCaps) {
        self.scheduler.set_limits(limits);
        self.scheduler.set_caps(caps);
        self.needs_pass = true;
    }

    pub(super) fn set_node(&mut self, node: NodeSnapshot, now: Timestamp) {
        self.scheduler.set_node(node, now);
        self.needs_pass = true;
    }

    /// Charges an owner for an attempt that held its cards until `end`, and returns the owner's new total.
    pub(super) fn charge(&mut self, node: &NodeName, allocation: &Allocation, end: Timestamp) -> Option<Spent> {
        self.scheduler.charge(node, allocation, end)
    }

    /// Sets up the batch's dependencies and throttle, if it needs them. This must precede the insert of its jobs.
    pub(super) fn open_batch(&mut self, batch: Batch, store: &Store) -> Result<(), store::Error> {
        let is_unconstrained = batch.size() == 1 && !batch.is_dependent;
        if is_unconstrained || self.throttles.contains(batch) {
            return Ok(());
        }
        let spec = store.shared_spec(batch)?;
        for range in spec.dependencies() {
            self.dependencies.add(batch, range, || store.dependency_status(range))?;
        }
        for jobs in spec.awaited_winners() {
            self.contests.add(batch, jobs, store)?;
        }
        self.sources.open(batch, &spec.sweep, store)?;
        self.throttles.open(batch, spec.max_running);
        Ok(())
    }

    pub(super) fn set_max_running(&mut self, batch: Batch, max_running: Option<u32>) {
        self.throttles.set_max_running(batch, max_running);
    }

    /// Limits how many jobs of the batch are on a node, or on their way there, without their GPUs.
    pub(super) fn set_max_ahead(&mut self, batch: Batch, max_ahead: Option<u32>) {
        self.throttles.set_max_ahead(batch, max_ahead);
    }

    /// Takes in a job in any state. Even one that does not wait counts towards `max_running`, or ends a dependency.
    pub(super) fn insert(&mut self, entry: &JobEntry) {
        let job = &entry.job;
        self.needs_pass = true;
        self.throttles.count(job, 1);
        match (queued_job_of(entry), job.not_before()) {
            (Some(queued_job), Some(until)) => self.retry_pauses.insert(job.batch, queued_job, until),
            (Some(queued_job), None) => self.enqueue(job.batch, queued_job),
            (None, _) => {}
        }
        if job.finished_at().is_some() {
            self.sources.job_finished(job.id);
            self.contests.job_finished(job.id);
            for batch in self.dependencies.job_finished(job.id, job.state().name()) {
                self.throttles.mark_stale(batch);
            }
        }
    }

    /// `entry` must be as it was inserted.
    pub(super) fn remove(&mut self, entry: &JobEntry) {
        let job = &entry.job;
        self.throttles.count(job, -1);
        if let Some(queued_job) = queued_job_of(entry) {
            self.scheduler.remove(&queued_job);
            self.throttles.remove(job.batch, &queued_job);
            self.sources.remove(job.batch, job.id);
        }
        self.retry_pauses.remove(job.id);
    }

    /// Takes in the passing of time, which may end a pause or make the scheduler's plan expire.
    pub(super) fn advance_to(&mut self, now: Timestamp) {
        for (batch, queued_job) in self.retry_pauses.take_ended(now) {
            self.enqueue(batch, queued_job);
            self.needs_pass = true;
        }
        if self.scheduler.next_pass().is_some_and(|due| due <= now) {
            self.needs_pass = true;
        }
    }

    pub(super) fn needs_pass(&self) -> bool {
        self.needs_pass
    }

    /// Returns the time until the next pass is due, if nothing else happens.
    pub(super) fn next_wake(&self, now: Timestamp) -> Option<Duration> {
        if self.needs_pass {
            return Some(Duration::ZERO);
        }
        let plan_expiry = self.scheduler.next_pass().map(|due| due.since(now).into());
        [plan_expiry, self.retry_pauses.next_end(now)].into_iter().flatten().min()
    }

    /// The caller has to cancel the jobs that can never start, and to end the waits of the others.
    pub(super) fn pop_dependency_outcome(&mut self) -> Option<DependencyOutcome> {
        let failed = self.dependencies.pop_failed().map(DependencyOutcome::Failed);
        failed
            .or_else(|| self.contests.pop_ended().map(DependencyOutcome::ContestEnded))
            .or_else(|| self.sources.pop_ended().map(DependencyOutcome::SourceEnded))
    }

    pub(super) fn end_wait_for_winner(&mut self, batch: Batch, contenders: (JobId, JobId)) {
        self.contests.meet(batch.first, contenders);
        self.throttles.mark_stale(batch);
        self.needs_pass = true;
    }

    pub(super) fn end_wait_for_source(&mut self, ended: &EndedSource) {
        for queued_job in self.sources.release(ended) {
            self.enqueue(ended.dependent, queued_job);
        }
        self.needs_pass = true;
    }

    /// Runs one scheduling pass. The caller has to carry out the decisions.
    pub(super) fn pass(&mut self, now: Timestamp) -> Vec<Decision> {
        self.needs_pass = false;
        let is_blocked = |batch| self.dependencies.blocks(batch) || self.contests.blocks(batch);
        for batch in self.throttles.update(&mut self.scheduler, is_blocked) {
            self.sources.forget(batch);
            self.dependencies.forget(batch);
            self.contests.forget(batch);
        }
        self.scheduler.pass(now)
    }

    pub(super) fn is_pausing(&self, job: JobId) -> bool {
        self.retry_pauses.contains(job)
    }

    /// Returns why a dependency or a throttle keeps the job from the scheduler, if one does.
    pub(super) fn why_withheld(&self, batch: Batch, queued_job: &QueuedJob) -> Option<WaitReason> {
        if !self.throttles.is_withheld(batch, queued_job) {
            return self.sources.waiting_reason(batch, queued_job.job);
        }
        let for_others =
            self.dependencies.waiting_reason(batch.first).or_else(|| self.contests.waiting_reason(batch.first));
        for_others.or_else(|| self.throttles.waiting_reason(batch))
    }

    fn enqueue(&mut self, batch: Batch, queued_job: QueuedJob) {
        let Some(queued_job) = self.sources.park(batch, queued_job) else { return };
        // A job that has prepared on a node has passed its throttle already.
        if self.throttles.contains(batch) && !matches!(queued_job.step, NextStep::Ready(_)) {
            self.throttles.withhold(batch, queued_job);
        } else {
            self.scheduler.insert(&queued_job);
        }
    }
}
