//! What a run's counters say about how far it is.

use trainyard_model::metrics::Number;
use trainyard_model::reading::Progress;

use super::Run;
use super::counter::{Evidence, Shape};
use crate::timing::Rhythm;

/// A run that ends before this fraction has ended early.
const LEAST_FRACTION_AT_END: f64 = 0.9;

impl Run {
    pub(crate) fn progress(&self) -> Progress {
        let counter = self.counter();
        let fraction = self.fraction().filter(|_| !self.is_length_unknown());
        Progress {
            step: counter.map(|counter| counter.count.at),
            total_steps: self.total_steps(),
            epoch: self.epochs.current(),
            total_epochs: self.epochs.total(),
            loss: self.loss.value().map(Number),
            eta_s: fraction.and_then(|done| self.eta.eta(done)),
            fraction,
        }
    }

    /// Whether the counter's total may be that of one of several passes, whose fraction would pass for the run's.
    pub(super) fn is_length_unknown(&self) -> bool {
        let Some(counter) = self.counter() else { return false };
        if counter.is_per_epoch {
            return self.epochs.total().is_none() || self.is_span_in_doubt();
        }
        let is_whole_run = counter.evidence == Evidence::Given || self.total_steps() == self.stated_total;
        self.epochs.current().is_none() && !is_whole_run && self.steps.may_have_more_passes()
    }

    /// In the first epoch, `Epoch 1/3, Step 400/1200` may be a third of the run or a ninth. Later the two nearly agree.
    pub(super) fn is_span_in_doubt(&self) -> bool {
        self.counter().is_some_and(|counter| counter.may_span_epochs && counter.epoch == Some(1))
    }

    pub(crate) fn step_rhythm(&self) -> Rhythm {
        self.advances.rhythm()
    }

    /// How many times the run has advanced.
    pub(crate) fn advances(&self) -> u64 {
        self.advances.events
    }

    /// Whether a run that ended here would have ended well before its total.
    pub(crate) fn is_short(&self) -> bool {
        // A run that prints every N steps may not print the last few. Nor does a quick bar that is cleared at its end.
        let slack = match self.counter().filter(|counter| counter.shape == Shape::Bar) {
            Some(bar) if bar.is_open && bar.stride > 1 && bar.has_finished_pass() => return false,
            Some(_) => 0.0,
            None => self.eta.report_interval(),
        };
        // After a resume some trainers count from 0 again, towards the old total.
        !self.epochs.resumed_to_the_end() && self.fraction().is_some_and(|done| done + slack < LEAST_FRACTION_AT_END)
    }

    /// The position at which the run will end. `total_epochs` is what another source has said, if anything.
    pub(crate) fn length(&self, total_epochs: Option<u64>) -> Option<u64> {
        let total_epochs = self.epochs.total().or(total_epochs);
        let Some(counter) = self.sure_counter().filter(|_| !self.is_filed_by_epoch) else {
            return total_epochs?.checked_add(self.epochs.position()? - self.epochs.whole()?);
        };
        let Some(total_steps) = self.total_steps() else {
            let (position, epochs_done) = self.last_epoch_end?;
            return position.checked_mul(total_epochs?)?.checked_div(epochs_done);
        };
        if self.is_length_unknown() {
            return None;
        }
        let later_passes = if counter.is_per_epoch && !counter.may_span_epochs {
            total_epochs?.checked_sub(counter.epoch?)?
        } else {
            0
        };
        total_steps.checked_mul(later_passes.checked_add(1)?)?.checked_add(counter.offset)
    }

    fn total_steps(&self) -> Option<u64> {
        let count = self.counter().map(|counter| counter.count);
        let lent = || self.steps.lent_total().filter(|&total| count.is_some_and(|count| count.at <= total));
        count.and_then(|count| count.of).or(self.given_total).or_else(lent).filter(|&total| total > 0)
    }

    /// How much is done: of the whole run if the number of epochs is known, and otherwise of the step counter.
    #[expect(clippy::cast_precision_loss)]
    pub(super) fn fraction(&self) -> Option<f64> {
        let Some((counter, total_steps)) = self.counter().zip(self.total_steps()) else {
            return Some(self.epochs.current()? as f64 / self.epochs.total()? as f64);
        };
        let mut fraction = counter.count.at as f64 / total_steps as f64;
        let is_per_epoch = counter.is_per_epoch && !counter.may_span_epochs;
        if let Some((epoch, total)) = counter.epoch.filter(|_| is_per_epoch).zip(self.epochs.total()) {
            fraction = (epoch.saturating_sub(1) as f64 + fraction) / total as f64;
        }
        Some(fraction.min(1.0))
    }
}
