//! The one path by which a job changes: it writes the job to the store and tells every part.

use std::sync::Arc;

use trainyard_model::access::HistoryEntry;
use trainyard_model::api::Changed;
use trainyard_model::event::EventKind;
use trainyard_model::job::{AttemptPart, Job, JobEvent};
use trainyard_model::spec::Tracker;
use trainyard_model::{JobId, Timestamp};

use super::{Engine, nodes};
use crate::Error;
use crate::store::JobEntry;

impl Engine {
    /// Applies one event to one job. `by` goes into the job's history if the event changes anything.
    pub(super) fn apply(
        &mut self,
        id: JobId,
        event: JobEvent,
        by: Option<&HistoryEntry>,
        now: Timestamp,
    ) -> Result<(), Error> {
        let entry = self.view(now).entry(id)?;
        let mut event = Some(event);
        self.update_jobs(vec![entry], by, now, |entry| event.take().is_some_and(|event| entry.job.apply(event, now)))?;
        Ok(())
    }

    /// Calls `change` on each job. `change` returns whether it has changed anything.
    pub(super) fn update_jobs(
        &mut self,
        entries: Vec<JobEntry>,
        by: Option<&HistoryEntry>,
        now: Timestamp,
        mut change: impl FnMut(&mut JobEntry) -> bool,
    ) -> Result<Vec<Changed>, Error> {
        let mut outcomes = Vec::new();
        let mut updates = Vec::new();
        for before in entries {
            let mut after = before.clone();
            let changed = change(&mut after);
            outcomes.push(Changed { id: after.job.id, state: after.job.state().name(), changed });
            if !changed {
                continue;
            }
            let _span = job_span(&after.job).entered();
            after.job.history.extend(by.cloned());
            self.unindex(&before);
            if let Some(attempt) = before.job.active_lead() {
                self.record_attempt_end(&before, attempt, &mut after, now)?;
            }
            self.record_event(&before.job, &after, now)?;
            updates.push((before.job.state().name(), after));
        }
        self.store.update(&updates)?;
        for (_, entry) in updates {
            self.index(entry);
        }
        Ok(outcomes)
    }

    /// Gives a new or changed job to the parts that keep track of jobs.
    pub(super) fn index(&mut self, entry: JobEntry) {
        self.changed_jobs.push(entry.job.id);
        if let Some(attempt) = entry.job.active_lead() {
            self.nodes.mark_stale(&attempt.node);
        }
        self.queue.insert(&entry);
        self.tuners.insert(&entry);
        self.jobs.insert(entry);
    }

    fn unindex(&mut self, entry: &JobEntry) {
        if let Some(attempt) = entry.job.active_lead() {
            self.nodes.mark_stale(&attempt.node);
        }
        self.queue.remove(entry);
        self.tuners.remove(entry);
        self.jobs.remove(entry);
    }

    /// Does the bookkeeping for `attempt`, which was active in `before`, if the change has ended it.
    fn record_attempt_end(
        &mut self,
        before: &JobEntry,
        attempt: &AttemptPart,
        after: &mut JobEntry,
        now: Timestamp,
    ) -> Result<(), Error> {
        // An attempt that never ran is dropped from the job's record.
        let updated = after.job.latest_lead().filter(|last| last.id == attempt.id);
        if let Some(ended) = updated.filter(|updated| updated.has_ended())
            && let Some(allocation) = nodes::booking_of(before, attempt)
        {
            let end = ended.exit().map_or(now, |exit| allocation.since + exit.runtime);
            if let Some(spent) = self.queue.charge(&attempt.node, &allocation, end) {
                self.usage.change(&before.job.owner, &self.store, |record| record.spent = spent)?;
            }
        }

        if let Some(over) = updated.filter(|updated| updated.is_over()) {
            self.nodes.record_outcome(&after.job, over, &self.store, now)?;
            let [old, new] = [before, &*after].map(|entry| entry.job.waste(before.scheduling.needs.amounts));
            if old != new {
                self.usage.change(&before.job.owner, &self.store, |record| record.waste.add_change(old, new))?;
            }
        }

        let must_be_remembered = match updated {
            Some(updated) => updated.is_over(),
            // A dropped attempt may have a log of its preparation, and may still be preparing on a removed node.
            None => before.scheduling.has_preparation,
        };
        if must_be_remembered {
            self.store.insert_ended_attempt(attempt.id, before.job.id, &attempt.node)?;
        }

        if after.job.is_queued() {
            let needs = &mut Arc::make_mut(&mut after.scheduling).needs;
            // The next attempt stays with the output folder of the last, unless a fault has left too few cards there.
            let last = after.job.latest_lead().filter(|last| {
                let has_met_fault = last.failure().is_some_and(|failure| failure.kind.may_stem_from_card());
                !has_met_fault || self.nodes.get(&last.node).is_some_and(|node| node.has_working(needs.amounts.gpus))
            });
            needs.earlier_node = last.map(|last| last.node.clone());
            // A loan does not put a job ahead of those that wait.
            needs.is_returning =
                last.is_some_and(|last| last.was_displaced() && (last.loan.is_none() || needs.is_returning));
        }
        Ok(())
    }

    fn record_event(&mut self, before: &Job, after: &JobEntry, now: Timestamp) -> Result<(), Error> {
        let job = &after.job;
        let kind = EventKind::between(before, job);
        if kind.is_some() || before.state().name() != job.state().name() {
            // Only the kind is logged, since a failure's summary quotes the job's output.
            let failure = job.attempts().last().and_then(|attempt| attempt.failure()).map(|failure| &failure.kind);
            tracing::debug!(from = %before.state().name(), to = %job.state().name(), event = ?kind, ?failure, "the job has changed");
        }
        self.metrics.observe(before, job);
        let Some(kind) = kind else { return Ok(()) };
        self.events.record(kind, job, 1, now);
        // A job that is cancelled before it starts gets no run in MLflow.
        if after.scheduling.is_tracked && matches!(kind, EventKind::Started | EventKind::Failed) {
            let spec = self.store.shared_spec(job.batch)?;
            let url = spec.tracked_by(Tracker::Mlflow).and_then(|track| track.options.get("url"));
            self.store.open_tracking(job.id, url.map_or("", String::as_str))?;
            self.has_new_tracking = true;
        }
        Ok(())
    }
}

/// Makes the span of debug lines about a job and its latest attempt.
pub(super) fn job_span(job: &Job) -> tracing::Span {
    let attempt = job.latest_lead().map(|attempt| tracing::field::display(attempt.id));
    tracing::debug_span!("job", job = %job.id, attempt)
}
