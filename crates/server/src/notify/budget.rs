//! How many messages a channel may send: some at once after a quiet time, and then one in each interval.

use std::time::Duration;

use tokio::time::Instant;

const BURST: u32 = 10;
const INTERVAL: Duration = Duration::from_secs(30);

/// When it will have its whole [`BURST`] again.
pub(super) struct Budget(pub(super) Instant);

impl Budget {
    pub(super) fn spend(&mut self, now: Instant) {
        self.0 = (self.0.max(now) + INTERVAL).min(now + INTERVAL * BURST);
    }

    /// From now until there is room for one.
    pub(super) fn pause(&self, now: Instant) -> Duration {
        self.0.saturating_duration_since(now).saturating_sub(INTERVAL * (BURST - 1))
    }

    pub(super) fn room(&self, now: Instant) -> usize {
        (0..BURST).filter(|&spent| self.0 <= now + INTERVAL * spent).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_one_message_goes_in_each_interval() {
        let now = Instant::now();
        let mut budget = Budget(now);
        assert_eq!((budget.room(now), budget.pause(now)), (10, Duration::ZERO));
        (0..15).for_each(|_| budget.spend(now));
        assert_eq!(
            ([0, 1, 99].map(|later| budget.room(now + INTERVAL * later)), budget.pause(now)),
            ([0, 1, 10], INTERVAL)
        );
    }
}
