//! How many messages a channel may send: a burst after a quiet time, and then one in each interval.

use std::time::Duration;

use tokio::time::Instant;

const MESSAGES_PER_BURST: u32 = 10;
const REFILL_INTERVAL: Duration = Duration::from_secs(30);

/// A token bucket.
pub(super) struct RateLimit {
    /// When there will be room for a whole burst again.
    full_at: Instant,
}

impl RateLimit {
    pub(super) fn new(now: Instant) -> Self {
        Self { full_at: now }
    }

    pub(super) fn count_message(&mut self, now: Instant) {
        self.full_at = (self.full_at.max(now) + REFILL_INTERVAL).min(now + REFILL_INTERVAL * MESSAGES_PER_BURST);
    }

    /// Returns the time until there is room for one message.
    pub(super) fn pause(&self, now: Instant) -> Duration {
        self.full_at.saturating_duration_since(now).saturating_sub(REFILL_INTERVAL * (MESSAGES_PER_BURST - 1))
    }

    /// Returns how many messages may be sent now.
    pub(super) fn room(&self, now: Instant) -> usize {
        (0..MESSAGES_PER_BURST).filter(|&spent| self.full_at <= now + REFILL_INTERVAL * spent).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_one_message_goes_in_each_interval() {
        let now = Instant::now();
        let mut limit = RateLimit::new(now);
        assert_eq!((limit.room(now), limit.pause(now)), (10, Duration::ZERO));
        for _ in 0..15 {
            limit.count_message(now);
        }
        assert_eq!([0, 1, 99].map(|later| limit.room(now + REFILL_INTERVAL * later)), [0, 1, 10]);
        assert_eq!(limit.pause(now), REFILL_INTERVAL);
    }
}
