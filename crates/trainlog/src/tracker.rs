//! Weighs each statement against the run so far: which counter is the training's, which loss, and how far that is.

use trainyard_model::Timestamp;
use trainyard_model::metrics::{Number, Point};
use trainyard_model::reading::Progress;

use crate::Sink;
use crate::frames::Frame;
use crate::pace::{Gaps, Pace};
use crate::parse::names::Role;
use crate::parse::{Bar, Count, Epoch, Purpose, Statement};

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the run")]
pub(crate) struct Tracker {
    /// The user's `total_steps`.
    hint: Option<u64>,
    step: Option<Count>,
    step_is_from_bar: bool,
    /// A bar that has not said what it is for. A loss that is printed while it is open makes it the training's.
    candidate: Option<Count>,
    /// The counter starts again with each epoch.
    is_per_epoch: bool,
    /// The steps of the passes before the counter last started again.
    steps_before: u64,

    epoch: Option<Epoch>,
    epochs_count_from_zero: bool,
    /// So that `Epoch 2/2` is the third of three.
    total_is_last_epoch: bool,
    total_epochs: Option<u64>,
    epoch_changed: bool,
    /// The first epoch that was seen, from 1.
    first_epoch: Option<u64>,
    /// The epoch's training is over, so bars that look the same are about something else.
    is_between_epochs: bool,

    /// A line such as `Evaluating…` has come since the last step.
    is_validating: bool,
    /// With the rank of its name.
    loss: Option<(u8, f64)>,
    /// The run's mean has been printed, which looks like a loss.
    is_summed_up: bool,
    /// The validation values that the training bar shows. It repeats them until there are new ones.
    shown: Vec<u64>,
    pace: Pace,
    pub(crate) advances: Gaps,
}

impl Tracker {
    pub(crate) fn new(total_steps: Option<u64>) -> Self {
        Self { hint: total_steps, ..Self::default() }
    }

    /// Takes note of `line` if it is such a heading.
    pub(crate) fn is_under_validation_heading(&mut self, line: &Statement) -> bool {
        self.is_validating |= line.is_validation && line.metrics.is_empty() && self.step.is_some();
        self.is_validating
    }

    /// Says whether the line is about training.
    pub(crate) fn line(&mut self, line: &Statement, time: Timestamp, sink: &mut impl Sink) -> bool {
        let has_other_total = line.step.zip(self.step).is_some_and(|(new, old)| new.of.is_some() && new.of != old.of);
        if !is_about_training(line) || (has_other_total && !line.is_validation && self.is_unannounced(line)) {
            return false;
        }
        self.is_summed_up |= line.metrics.iter().any(|metric| line.name(metric) == "train_runtime");
        if !line.is_validation {
            self.total_epochs = line.total_epochs.or(self.total_epochs);
            line.epoch.inspect(|&epoch| self.set_epoch(epoch, line.is_lightning));
            let agrees = |bar: &Count| line.step.is_none_or(|step| step.at.abs_diff(bar.at) <= 1);
            if let Some(bar) = self.candidate.take_if(|bar| line.has_loss() && agrees(bar)) {
                self.step_is_from_bar = true;
                self.set_step(bar, time);
            } else if let Some(step) = line.step.filter(|_| !self.step_is_from_bar) {
                let of = step.of.or(line.total_steps).or(self.step.and_then(|step| step.of));
                // Beside a counter of the epoch, a larger one without a total is the whole run's.
                if !(self.is_per_epoch && step.of.is_none() && of.is_some_and(|of| step.at > of)) {
                    self.set_step(Count { of: of.filter(|&of| step.at <= of), ..step }, time);
                }
            }
        }
        self.record(line, time, false, sink);
        true
    }

    /// `shown` holds what its label and postfix state.
    pub(crate) fn bar(&mut self, bar: &Bar<'_>, shown: &Statement, frame: &Frame<'_>, sink: &mut impl Sink) {
        let count = bar.count;
        let is_known = self.step_is_from_bar && self.step.is_some_and(|step| step.of == count.of);
        let purpose = if self.hint.is_some() && self.hint == count.of { Purpose::Training } else { bar.purpose() };
        let is_training = match purpose {
            Purpose::Epochs => {
                #[expect(clippy::cast_precision_loss)]
                let value = count.at.saturating_add(1).min(count.of.unwrap_or(u64::MAX)) as f64;
                self.set_epoch(Epoch { value, of: count.of, is_fractional: false }, false);
                return self.record(shown, frame.time, true, sink);
            }
            Purpose::Chore => false,
            // Once the bar that the user named has been seen, no other counts.
            _ if self.hint.is_some() && self.step.is_some_and(|step| step.of == self.hint) && count.of != self.hint => {
                false
            }
            Purpose::Training => count.of.is_some() || count.at > 0,
            Purpose::Unknown => {
                let starts_anew = self.step.is_some_and(|step| step.of != count.of || count.at < step.at);
                let has_loss = shown.has_loss();
                self.is_between_epochs |=
                    self.step_is_from_bar && has_loss && starts_anew && self.is_unannounced(shown);
                !self.is_between_epochs && (has_loss || (is_known && !(starts_anew && frame.is_nested)))
            }
        };

        if is_training {
            self.step_is_from_bar = true;
            self.candidate = None;
            shown.epoch.inspect(|&epoch| self.set_epoch(epoch, shown.is_lightning));
            self.set_step(count, frame.time);
            self.record(shown, frame.time, true, sink);
        } else if purpose == Purpose::Unknown && !self.step_is_from_bar && !frame.is_nested {
            let is_over = frame.is_final && count.of.is_none_or(|of| count.at >= of);
            self.candidate = (!is_over).then_some(count);
        }
    }

    /// Whether a new count begins without a new epoch, in a run that announces each. So Keras shows an evaluation.
    fn is_unannounced(&self, statement: &Statement) -> bool {
        self.is_per_epoch && self.epoch.is_some() && statement.epoch.is_none() && !self.epoch_changed
    }

    fn set_epoch(&mut self, mut epoch: Epoch, is_lightning: bool) {
        epoch.is_fractional |= self.epoch.is_some_and(|epoch| epoch.is_fractional);
        self.epochs_count_from_zero =
            !epoch.is_fractional && (self.epochs_count_from_zero || is_lightning || epoch.value == 0.0);
        self.total_is_last_epoch |= is_lightning;
        self.total_epochs = epoch.of.or(self.total_epochs);
        let before = self.epoch();
        self.epoch = Some(epoch);
        self.first_epoch = self.first_epoch.or(self.epoch());
        if self.epoch() != before {
            (self.epoch_changed, self.is_between_epochs) = (true, false);
        }
    }

    fn set_step(&mut self, step: Count, time: Timestamp) {
        self.is_validating = false;
        // A run that prints one line an epoch shows the same step each time.
        let is_next_pass = self.is_per_epoch && self.epoch_changed && !self.step_is_from_bar;
        match self.step.replace(step) {
            Some(last) if step.at == last.at && !is_next_pass => return,
            // A counter that begins inside an epoch belongs to it, and one that began before runs through them all.
            None => {
                self.is_per_epoch = self.epoch.is_some_and(|epoch| !epoch.is_fractional)
                    && (self.hint.is_none() || self.hint != step.of);
                let done = self.epoch().filter(|_| self.is_per_epoch).map_or(0, |epoch| epoch - 1);
                self.steps_before = done.saturating_mul(step.of.unwrap_or(0));
            }
            Some(last) if step.at <= last.at => {
                self.is_per_epoch |= self.epoch.is_some();
                self.steps_before =
                    self.steps_before.saturating_add(last.of.filter(|_| self.is_per_epoch).unwrap_or(last.at));
            }
            Some(last) => self.is_per_epoch &= !(self.epoch_changed && last.at > 0),
        }
        self.epoch_changed = false;
        self.advances.note(time);
        self.fraction().inspect(|&done| self.pace.note(time, done));
    }

    fn record(&mut self, statement: &Statement, time: Timestamp, is_bar: bool, sink: &mut impl Sink) {
        if self.step.is_none() && statement.epoch.is_some() {
            self.advances.note(time);
            self.fraction().inspect(|&done| self.pace.note(time, done));
        }
        let by_epoch = self.epoch().filter(|_| self.epoch.is_some_and(|epoch| !epoch.is_fractional));
        let step = self.step.map(|step| self.steps_before.saturating_add(step.at)).or(by_epoch);
        let (mut took_loss, mut validations) = (None, 0);
        for metric in &statement.metrics {
            match metric.role {
                Role::Loss(rank)
                    if !self.is_summed_up
                        && self.loss.is_none_or(|(best, _)| rank <= best)
                        && took_loss != Some(rank) =>
                {
                    (self.loss, took_loss) = (Some((rank, metric.value)), Some(rank));
                }
                Role::Validation if is_bar => {
                    validations += 1;
                    self.shown.resize(self.shown.len().max(validations), 0);
                    if std::mem::replace(&mut self.shown[validations - 1], metric.value.to_bits())
                        == metric.value.to_bits()
                    {
                        continue;
                    }
                }
                _ => {}
            }
            sink(statement.name(metric), Point { step, time, value: Number(metric.value) });
        }
    }

    /// From 1.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    fn epoch(&self) -> Option<u64> {
        self.epoch.map(|epoch| (epoch.value.ceil() as u64).saturating_add(self.epochs_count_from_zero.into()).max(1))
    }

    /// A run that counts from 0 shows either how many epochs there are or the number of the last.
    fn total_epochs(&self) -> Option<u64> {
        let total = self.total_epochs?;
        let is_last = self.epochs_count_from_zero && (self.total_is_last_epoch || self.epoch() > Some(total));
        Some(total.saturating_add(is_last.into())).filter(|&total| Some(total) >= self.epoch())
    }

    fn total_steps(&self) -> Option<u64> {
        self.step.and_then(|step| step.of).or(self.hint).filter(|&total| total > 0)
    }

    /// Of the whole run if the number of epochs is known, and else of the counter.
    #[expect(clippy::cast_precision_loss)]
    fn fraction(&self) -> Option<f64> {
        let of_counter = self.step.zip(self.total_steps()).map(|(step, total)| step.at as f64 / total as f64);
        let fraction = match (of_counter, self.epoch().zip(self.total_epochs())) {
            (Some(part), Some((epoch, total))) if self.is_per_epoch => ((epoch - 1) as f64 + part) / total as f64,
            (Some(part), _) => part,
            (None, Some((epoch, total))) => epoch as f64 / total as f64,
            (None, None) => return None,
        };
        Some(fraction.min(1.0))
    }

    pub(crate) fn progress(&self) -> Progress {
        // The end of an epoch is not the end of the run, and when that comes is not known.
        let fraction = self.fraction().filter(|_| !self.is_per_epoch || self.total_epochs().is_some());
        Progress {
            step: self.step.map(|step| step.at),
            total_steps: self.total_steps(),
            epoch: self.epoch(),
            total_epochs: self.total_epochs(),
            loss: self.loss.map(|(_, loss)| Number(loss)),
            eta_s: fraction.and_then(|done| self.pace.eta(done)),
            fraction,
        }
    }

    /// Whether a run that ended here ended well before its total.
    pub(crate) fn is_short(&self) -> bool {
        // After a resume some trainers count from 0 again, towards the old total.
        let resumed_to_the_end = self.first_epoch > Some(1) && self.epoch() == self.total_epochs();
        // A line that comes every so many steps misses the last of them.
        let slack = if self.step_is_from_bar { 0.9 } else { 0.75 };
        !resumed_to_the_end && self.fraction().is_some_and(|done| done < slack)
    }
}

/// Logs are full of numbers with names. These lines are the ones that report on a step.
fn is_about_training(line: &Statement) -> bool {
    let has = |wanted: fn(Role) -> bool| line.metrics.iter().any(|metric| wanted(metric.role));
    let has_total =
        line.step.is_some_and(|step| step.of.is_some()) || line.epoch.is_some_and(|epoch| epoch.of.is_some());
    let has_counter = line.step.is_some() || line.epoch.is_some();
    line.is_vouched_for
        || has(|role| matches!(role, Role::Loss(0 | 1)))
        || (has(|role| role == Role::Validation)
            && (has_counter || line.metrics.iter().all(|metric| metric.role != Role::Other)))
        || (has_counter && has(|role| matches!(role, Role::Loss(_))))
        || (has_counter && !line.is_prose && (has_total || has(|role| role == Role::Measure)))
}
