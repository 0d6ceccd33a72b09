//! The GPU time that a sweep has spent, against its `budget`.

use trainyard_model::{Duration, EarlyStop, EarlyStopKind, Timestamp};

use crate::store::JobEntry;

/// All times are in milliseconds. They are kept as sums, so that no job has to be looked at as time passes.
pub(super) struct Budget {
    limit: Duration,
    spent_by_ended: i128,
    busy_gpus: i128,
    /// The sum of the times at which the busy GPUs began.
    busy_since: i128,
    /// The limit has been reached. A clock that is set back does not undo that.
    is_spent: bool,
    /// A job may be waiting for its first start.
    has_unstarted: bool,
}

impl Budget {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, spent_by_ended: 0, busy_gpus: 0, busy_since: 0, is_spent: false, has_unstarted: false }
    }

    pub(super) fn count(&mut self, JobEntry { job, scheduling }: &JobEntry, sign: i64) {
        self.has_unstarted |= sign > 0 && job.awaits_first_start();
        for part in job.lead_parts() {
            let gpus = i128::from(sign) * i128::from(part.charged_gpus(scheduling.needs.amounts.gpus));
            match (part.runtime(), part.start()) {
                (Some(runtime), _) => self.spent_by_ended += gpus * millis(runtime),
                (None, Some(start)) => {
                    self.busy_since += gpus * i128::from(start.at.0);
                    self.busy_gpus += gpus;
                }
                (None, None) => {}
            }
        }
    }

    /// Returns the reason to stop the unstarted jobs, if there may be any and the budget is spent.
    pub(super) fn enforce(&mut self, now: Timestamp) -> Option<EarlyStop> {
        self.is_spent |= self.millis_left(now) <= 0;
        if !self.is_spent || !std::mem::take(&mut self.has_unstarted) {
            return None;
        }
        let summary = format!("its sweep had spent its budget of {} of GPU time", self.limit);
        Some(EarlyStop::new(EarlyStopKind::Budget, summary))
    }

    pub(super) fn time_left(&self, now: Timestamp) -> Option<std::time::Duration> {
        if self.is_spent || self.busy_gpus <= 0 {
            return None;
        }
        let millis = self.millis_left(now).max(0) / self.busy_gpus + 1;
        u64::try_from(millis).ok().map(std::time::Duration::from_millis)
    }

    fn millis_left(&self, now: Timestamp) -> i128 {
        let spent_by_running = (self.busy_gpus * i128::from(now.0) - self.busy_since).max(0);
        millis(self.limit) - self.spent_by_ended - spent_by_running
    }
}

fn millis(duration: Duration) -> i128 {
    std::time::Duration::from(duration).as_millis().cast_signed()
}
