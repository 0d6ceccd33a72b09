//! Weighs each statement against the run so far: which counter is the training's, which loss, and how far that is.

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::metrics::Number;
use trainyard_model::reading::Progress;

use crate::Sink;
use crate::epochs::Epochs;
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
    /// The lines with a loss and a counter since that bar was last drawn, unless it shows a loss itself.
    lines_since_bar: Option<u8>,
    /// The total of a nameless bar around the training's, which can only count epochs.
    outer_total: Option<u64>,
    /// A bar that has not said what it is for. A loss that is printed while it is open makes it the training's.
    candidate: Option<Count>,
    /// The counter starts again with each epoch.
    is_per_epoch: bool,
    /// The steps of the passes before the counter last started again.
    steps_before: u64,

    epochs: Epochs,
    /// Since the last step.
    epoch_changed: bool,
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
        if line.looks_back {
            return false;
        }
        self.doubt_bar(line);
        let has_other_total = line.step.zip(self.step).is_some_and(|(new, old)| new.of.is_some() && new.of != old.of);

        if !is_about_training(line, self.step.is_some())
            || (has_other_total && !line.is_validation && self.is_unannounced(line))
        {
            return false;
        }
        self.is_summed_up &= line.metrics.iter().all(|metric| metric.role != Role::Loss(0));
        self.is_summed_up |= line.metrics.iter().any(|metric| line.name(metric) == "train_runtime");
        if !line.is_validation {
            self.epochs.printed_total = line.total_epochs.or(self.epochs.printed_total);
            line.epoch.inspect(|&epoch| self.set_epoch(epoch, line.is_lightning));
            let agrees = |bar: &Count| line.step.is_none_or(|step| step.at.abs_diff(bar.at) <= 1);
            if let Some(bar) = self.candidate.take_if(|bar| line.has_loss() && agrees(bar)) {
                (self.step_is_from_bar, self.lines_since_bar) = (true, Some(1));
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

    /// A bar that shows no loss was not the training's after all if the training goes on without it.
    fn doubt_bar(&mut self, line: &Statement) {
        let is_report = line.has_loss()
            && (line.step.is_some()
                || line.epoch.is_some_and(|it| Some(it) != self.epochs.latest && !it.is_fractional));
        let Some(lines) = self.lines_since_bar.as_mut().filter(|_| is_report) else { return };
        *lines += 1;
        let is_outdone = self
            .step
            .zip(line.step)
            .is_some_and(|(bar, step)| bar.of == Some(bar.at) && step.of.is_some() && step.of != bar.of);
        if is_outdone || *lines > 1 + u8::from(line.step.is_some()) {
            (self.step, self.step_is_from_bar, self.lines_since_bar, self.is_per_epoch, self.steps_before, self.pace) =
                Default::default();
        }
    }

    /// `shown` holds what its label and postfix state.
    pub(crate) fn bar(&mut self, bar: &Bar<'_>, shown: &Statement, frame: &Frame<'_>, sink: &mut impl Sink) {
        let count = bar.count;
        let is_known = self.step_is_from_bar && self.step.is_some_and(|step| step.of == count.of);
        let is_lesser = !shown.has_loss() || self.step.is_some_and(|step| count.of < step.of);
        let purpose = match bar.purpose() {
            _ if self.hint.is_some() && self.hint == count.of => Purpose::Training,
            Purpose::Unknown
                if self.outer_total.is_some() && self.outer_total == count.of && !frame.is_nested && !is_known =>
            {
                Purpose::Epochs
            }
            // A validation loop often has the same label as the epoch that it follows.
            _ if self.step_is_from_bar
                && !is_known
                && is_lesser
                && shown.epoch.is_some()
                && shown.epoch == self.epochs.latest =>
            {
                Purpose::Chore
            }
            purpose => purpose,
        };
        let is_training = match purpose {
            Purpose::Epochs => {
                self.set_epoch(Epoch::after(count), false);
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
            self.lines_since_bar = (!shown.has_loss()).then_some(0);
            if let Some(outer) = self
                .candidate
                .take()
                .filter(|_| frame.is_nested && self.epochs.latest.is_none() && shown.epoch.is_none())
            {
                self.outer_total = outer.of;
                self.set_epoch(Epoch::after(outer), false);
            }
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
        self.is_per_epoch && self.epochs.latest.is_some() && statement.epoch.is_none() && !self.epoch_changed
    }

    fn set_epoch(&mut self, epoch: Epoch, is_lightning: bool) {
        if self.epochs.set(epoch, is_lightning) {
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
                self.is_per_epoch = self.epochs.whole().is_some() && (self.hint.is_none() || self.hint != step.of);
                let done = self.epochs.current().filter(|_| self.is_per_epoch).map_or(0, |epoch| epoch - 1);
                self.steps_before = done.saturating_mul(step.of.unwrap_or(0));
            }
            Some(last) if step.at <= last.at => {
                self.is_per_epoch |= self.epochs.latest.is_some();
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

        let step = self.step.map(|step| self.steps_before.saturating_add(step.at)).or(self.epochs.whole());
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

    fn total_steps(&self) -> Option<u64> {
        self.step.and_then(|step| step.of).or(self.hint).filter(|&total| total > 0)
    }

    /// Of the whole run if the number of epochs is known, and else of the counter.
    #[expect(clippy::cast_precision_loss)]
    fn fraction(&self) -> Option<f64> {
        let of_counter = self.step.zip(self.total_steps()).map(|(step, total)| step.at as f64 / total as f64);
        let fraction = match (of_counter, self.epochs.current().zip(self.epochs.total())) {
            (Some(part), Some((epoch, total))) if self.is_per_epoch => ((epoch - 1) as f64 + part) / total as f64,
            (Some(part), _) => part,
            (None, Some((epoch, total))) => epoch as f64 / total as f64,
            (None, None) => return None,
        };
        Some(fraction.min(1.0))
    }

    pub(crate) fn progress(&self) -> Progress {
        // The end of an epoch is not the end of the run, and when that comes is not known.
        let fraction = self.fraction().filter(|_| !self.is_per_epoch || self.epochs.total().is_some());
        Progress {
            step: self.step.map(|step| step.at),
            total_steps: self.total_steps(),
            epoch: self.epochs.current(),
            total_epochs: self.epochs.total(),
            loss: self.loss.map(|(_, loss)| Number(loss)),
            eta_s: fraction.and_then(|done| self.pace.eta(done)),
            fraction,
        }
    }

    /// Whether a run that ended here ended well before its total.
    pub(crate) fn is_short(&self) -> bool {
        // After a resume some trainers count from 0 again, towards the old total.
        let resumed_to_the_end = self.epochs.resumed_to_the_end();
        // A line that comes every so many steps misses the last of them.
        let slack = if self.step_is_from_bar { 0.0 } else { self.pace.stride() };
        !resumed_to_the_end && self.fraction().is_some_and(|done| done + slack < 0.9)
    }
}

/// Logs are full of numbers with names. These lines are the ones that report on a step.
fn is_about_training(line: &Statement, has_begun: bool) -> bool {
    // Before the training, a learning rate beside a number of steps is a print of the settings.
    let is_measured = line
        .metrics
        .iter()
        .any(|it| it.role == Role::Measure && (has_begun || !matches!(line.name(it), "lr" | "learning_rate")));
    let has = |wanted: fn(Role) -> bool| line.metrics.iter().any(|metric| wanted(metric.role));
    let has_total =
        line.step.is_some_and(|step| step.of.is_some()) || line.epoch.is_some_and(|epoch| epoch.of.is_some());
    let has_counter = line.step.is_some() || line.epoch.is_some();
    line.is_vouched_for
        || has(|role| matches!(role, Role::Loss(0 | 1)))
        || (has(|role| role == Role::Validation)
            && (has_counter || line.metrics.iter().all(|metric| metric.role != Role::Other)))
        || (has_counter && has(|role| matches!(role, Role::Loss(_))))
        || (has_counter && !line.is_prose && (has_total || is_measured))
}
