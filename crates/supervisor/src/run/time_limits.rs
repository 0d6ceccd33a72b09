//! A job's time limit and its stall timeout, by the monotonic clock.

use std::time::{Duration, Instant};

use trainyard_model::job::StopCause;

pub(super) struct TimeLimits {
    pub(super) started: Instant,
    /// When the job last printed, or was last seen to write a metric.
    pub(super) last_activity: Instant,
    pub(super) time_limit: Option<(trainyard_model::Duration, StopCause)>,
    pub(super) stall_timeout: Option<trainyard_model::Duration>,
}

impl TimeLimits {
    /// The first limit that the job will reach if it shows no further activity.
    pub(super) fn next(&self) -> Option<(Instant, StopCause)> {
        let time_limit = self.time_limit.map(|(limit, cause)| (self.started + Duration::from(limit), cause));
        let stall =
            self.stall_timeout.map(|limit| (self.last_activity + Duration::from(limit), StopCause::Stalled(limit)));
        time_limit.into_iter().chain(stall).min_by_key(|&(deadline, _)| deadline)
    }

    pub(super) fn reached_at(&self, now: Instant) -> Option<StopCause> {
        self.next().filter(|&(deadline, _)| deadline <= now).map(|(_, cause)| cause)
    }
}
