//! A job's time limit and its stall timeout, by the monotonic clock.

use std::time::{Duration, Instant};

use trainyard_model::job::{NewTimeLimit, StopCause};
use trainyard_model::saves::Saves;

/// While a job runs beyond its limit, we look this often for the checkpoint that it is waited for.
const OVERTIME_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct TimeLimits {
    pub(super) started: Instant,
    /// When the job last printed, or was last seen to write a metric.
    pub(super) last_activity: Instant,
    pub(super) time_limit: Option<(trainyard_model::Duration, StopCause)>,
    pub(super) stall_timeout: Option<trainyard_model::Duration>,
    /// How long the job may run beyond its limit, if a checkpoint is due by then.
    pub(super) checkpoint_wait: Option<trainyard_model::Duration>,
    /// Set while it does. This is when to look again.
    pub(super) overtime_until: Option<Instant>,
}

impl TimeLimits {
    /// The first limit that the job will reach if it shows no further activity.
    pub(super) fn next(&self) -> Option<(Instant, StopCause)> {
        let deadline = |limit| self.overtime_until.unwrap_or(self.started + Duration::from(limit));
        let time_limit = self.time_limit.map(|(limit, cause)| (deadline(limit), cause));
        let stall =
            self.stall_timeout.map(|limit| (self.last_activity + Duration::from(limit), StopCause::Stalled(limit)));
        time_limit.into_iter().chain(stall).min_by_key(|&(deadline, _)| deadline)
    }

    pub(super) fn reached_at(&mut self, now: Instant, saves: Option<Saves>) -> Option<StopCause> {
        let runtime = now.saturating_duration_since(self.started).into();
        if let (Some((limit, _)), Some(wait), Some(saves)) = (self.time_limit, self.checkpoint_wait, saves) {
            let is_awaited = runtime >= limit && saves.awaited(runtime, limit + wait).is_some();
            self.overtime_until = is_awaited.then_some(now + OVERTIME_POLL_INTERVAL);
        }
        self.next().filter(|&(deadline, _)| deadline <= now).map(|(_, cause)| cause)
    }

    pub(super) fn replace(&mut self, NewTimeLimit { limit }: NewTimeLimit) {
        self.time_limit = limit.map(|limit| (limit, StopCause::TimeLimit(limit)));
        self.overtime_until = None;
    }
}
