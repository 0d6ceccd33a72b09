//! The queued jobs that pause between a failed attempt and its retry.

use std::collections::BTreeMap;
use std::time::Duration;

use trainyard_model::job::{Batch, LONGEST_PAUSE};
use trainyard_model::{JobId, Timestamp};
use trainyard_scheduler::QueuedJob;

#[derive(Default)]
pub(super) struct RetryPauses(BTreeMap<JobId, PausedJob>);

struct PausedJob {
    batch: Batch,
    queued_job: QueuedJob,
    until: Timestamp,
}

impl RetryPauses {
    pub(super) fn insert(&mut self, batch: Batch, queued_job: QueuedJob, until: Timestamp) {
        self.0.insert(queued_job.job, PausedJob { batch, queued_job, until });
    }

    pub(super) fn remove(&mut self, job: JobId) {
        self.0.remove(&job);
    }

    pub(super) fn contains(&self, job: JobId) -> bool {
        self.0.contains_key(&job)
    }

    /// Returns the time until the first pause ends.
    pub(super) fn next_end(&self, now: Timestamp) -> Option<Duration> {
        self.0.values().map(|paused| time_left(paused.until, now)).min()
    }

    /// Removes and returns the jobs whose pause is over.
    pub(super) fn take_ended(&mut self, now: Timestamp) -> Vec<(Batch, QueuedJob)> {
        let ended = self.0.extract_if(.., |_, paused| time_left(paused.until, now).is_zero());
        ended.map(|(_, paused)| (paused.batch, paused.queued_job)).collect()
    }
}

/// A pause that seems longer than any can be has been stretched by a jump of the clock, and counts as over.
fn time_left(until: Timestamp, now: Timestamp) -> Duration {
    if until.0 - now.0 > LONGEST_PAUSE { Duration::ZERO } else { until.since(now).into() }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use trainyard_scheduler::NextStep;

    use super::*;

    fn paused_until(until: i64) -> RetryPauses {
        let job = JobId(1);
        let queued_job = QueuedJob { job, scheduling: Arc::default(), step: NextStep::Start };
        let mut pauses = RetryPauses::default();
        pauses.insert(Batch { first: job, last: job, is_dependent: false }, queued_job, Timestamp(until));
        pauses
    }

    #[test]
    fn a_pause_ends_at_its_time_and_not_before() {
        let mut pauses = paused_until(5000);
        assert_eq!(pauses.next_end(Timestamp(3000)), Some(Duration::from_secs(2)));
        assert!(pauses.take_ended(Timestamp(4999)).is_empty());
        assert_eq!(pauses.take_ended(Timestamp(5000)).len(), 1);
        assert_eq!(pauses.next_end(Timestamp(5000)), None);
    }

    #[test]
    fn a_clock_that_jumps_back_does_not_stretch_a_pause() {
        assert_eq!(paused_until(3_600_000).take_ended(Timestamp(0)).len(), 1);
    }
}
