//! Counting epochs from 1, whether the run counts from 0, from 1 or in fractions.

use crate::parse::{Count, Epoch};

#[derive(Clone, Debug, Default)]
pub(crate) struct Epochs {
    /// The last epoch, as the run printed it.
    pub(crate) latest: Option<Epoch>,
    pub(crate) printed_total: Option<u64>,
    count_from_zero: bool,
    /// Set if the printed total is the number of the last epoch, so that `Epoch 2/2` is the third of three.
    total_is_last: bool,
    first_seen: Option<u64>,
}

impl Epoch {
    /// The epoch that is under way when a bar has counted `done` epochs.
    #[expect(clippy::cast_precision_loss)]
    pub(crate) fn after(done: Count) -> Self {
        let value = done.at.saturating_add(1).min(done.of.unwrap_or(u64::MAX)) as f64;
        Self { value, of: done.of, is_fractional: false }
    }
}

impl Epochs {
    /// Returns whether another epoch has begun.
    pub(crate) fn set(&mut self, mut epoch: Epoch, is_lightning: bool) -> bool {
        epoch.is_fractional |= self.latest.is_some_and(|latest| latest.is_fractional);
        self.count_from_zero = !epoch.is_fractional && (self.count_from_zero || is_lightning || epoch.value == 0.0);
        self.total_is_last |= is_lightning;
        self.printed_total = epoch.of.or(self.printed_total);
        let before = self.current();
        self.latest = Some(epoch);
        self.first_seen = self.first_seen.or(self.current());
        self.current() != before
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub(crate) fn current(&self) -> Option<u64> {
        self.latest.map(|epoch| (epoch.value.ceil() as u64).saturating_add(self.count_from_zero.into()).max(1))
    }

    /// The current epoch, unless the run prints fractional epochs.
    pub(crate) fn whole(&self) -> Option<u64> {
        self.current().filter(|_| self.latest.is_some_and(|epoch| !epoch.is_fractional))
    }

    /// The number of epochs. A run that counts from 0 may print either that or the number of its last epoch.
    pub(crate) fn total(&self) -> Option<u64> {
        let total = self.printed_total?;
        let is_last = self.count_from_zero && (self.total_is_last || self.current() > Some(total));
        Some(total.saturating_add(is_last.into())).filter(|&total| Some(total) >= self.current())
    }

    /// Whether the run began at a later epoch than the first, and has reached the last.
    pub(crate) fn resumed_to_the_end(&self) -> bool {
        self.first_seen > Some(1) && self.current() == self.total()
    }
}
