//! Following a run's progress. Each frame is weighed against the run so far, to decide which counter is the training's,
//! which value is its loss, and how far it has come.

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::metrics::Number;
use trainyard_model::reading::Progress;

use crate::epochs::Epochs;
use crate::frames::OutputFrame;
use crate::parse::names::NameRole;
use crate::parse::{Bar, BarPurpose, Count, Epoch, ParsedFrame};
use crate::sink::Sink;
use crate::timing::{EtaEstimator, PauseTimer};

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the run")]
pub(crate) struct ProgressTracker {
    /// The `total_steps` of the job's spec.
    given_total: Option<u64>,
    step: Option<Count>,
    step_is_from_bar: bool,
    /// How many lines with a loss and a counter have come since that bar was drawn. `None` if the bar shows a loss itself.
    lines_since_bar: Option<u8>,
    /// The total of an unlabelled bar around the training's bar, which can only be counting epochs.
    outer_total: Option<u64>,
    /// A bar whose label does not say what it is for. If a loss is printed while it is open, it is the training's.
    unlabelled_bar: Option<Count>,
    /// Set if the step counter starts again with each epoch.
    is_per_epoch: bool,
    /// The steps that were made before the counter last started again.
    steps_before: u64,

    epochs: Epochs,
    /// Set if the epoch has changed since the last step.
    epoch_changed: bool,
    /// Set once the epoch's training is over. Bars that look like the training's are then about something else.
    is_between_epochs: bool,

    /// Set if a line such as `Evaluating…` has come since the last step.
    is_validating: bool,
    /// The precedence of the loss's name, as in [`NameRole::Loss`], and its value.
    loss: Option<(u8, f64)>,
    /// Set once the final summary has been printed, whose mean over the run looks like a loss.
    has_final_summary: bool,
    /// The bits of the validation values on the training bar, which repeats them until there are new ones.
    validation_on_bar: Vec<u64>,
    eta: EtaEstimator,
    pub(crate) advances: PauseTimer,
}

impl ProgressTracker {
    pub(crate) fn new(total_steps: Option<u64>) -> Self {
        Self { given_total: total_steps, ..Self::default() }
    }

    /// Whether `line` is, or comes after, a heading such as `Evaluating…`.
    pub(crate) fn is_under_validation_heading(&mut self, line: &ParsedFrame) -> bool {
        self.is_validating |= line.is_validation && line.metrics.is_empty() && self.step.is_some();
        self.is_validating
    }

    /// Reads a line that is not a bar. Returns whether it is about training.
    pub(crate) fn line(&mut self, line: &ParsedFrame, time: Timestamp, sink: &mut impl Sink) -> bool {
        if line.is_about_earlier_step {
            return false;
        }
        self.drop_bar_if_outrun(line);
        let has_other_total = line.step.zip(self.step).is_some_and(|(new, old)| new.of.is_some() && new.of != old.of);

        if !is_about_training(line, self.step.is_some())
            || (has_other_total && !line.is_validation && self.is_unannounced(line))
        {
            return false;
        }
        self.has_final_summary &= line.metrics.iter().all(|metric| metric.role != NameRole::Loss(0));
        self.has_final_summary |= line.metrics.iter().any(|metric| line.name(metric) == "train_runtime");
        if !line.is_validation {
            self.update_counters(line, time);
        }
        self.record(line, time, false, sink);
        true
    }

    fn update_counters(&mut self, line: &ParsedFrame, time: Timestamp) {
        self.epochs.printed_total = line.total_epochs.or(self.epochs.printed_total);
        if let Some(epoch) = line.epoch {
            self.set_epoch(epoch, line.is_lightning);
        }
        let agrees = |bar: &Count| line.step.is_none_or(|step| step.at.abs_diff(bar.at) <= 1);
        if let Some(bar) = self.unlabelled_bar.take_if(|bar| line.has_loss() && agrees(bar)) {
            self.step_is_from_bar = true;
            self.lines_since_bar = Some(1);
            self.set_step(bar, time);
        } else if !self.step_is_from_bar
            && let Some(step) = line.step
        {
            let total = step.of.or(line.total_steps).or(self.step.and_then(|step| step.of));
            // In a run that counts steps per epoch, a larger counter without a total counts through the whole run.
            let is_global_counter =
                self.is_per_epoch && step.of.is_none() && total.is_some_and(|total| step.at > total);
            if !is_global_counter {
                self.set_step(Count { at: step.at, of: total.filter(|&total| step.at <= total) }, time);
            }
        }
    }

    /// A bar that shows no loss was not the training's after all, if the training goes on while the bar stands still.
    fn drop_bar_if_outrun(&mut self, line: &ParsedFrame) {
        let is_new_epoch = line.epoch.is_some_and(|epoch| Some(epoch) != self.epochs.latest && !epoch.is_fractional);
        let reports_step = line.has_loss() && (line.step.is_some() || is_new_epoch);
        let Some(lines) = self.lines_since_bar.as_mut().filter(|_| reports_step) else { return };
        *lines += 1;
        let follows_finished_bar = match (self.step, line.step) {
            (Some(bar), Some(step)) => bar.of == Some(bar.at) && step.of.is_some() && step.of != bar.of,
            _ => false,
        };
        let max_lines = if line.step.is_some() { 2 } else { 1 };
        if follows_finished_bar || *lines > max_lines {
            self.step = None;
            self.step_is_from_bar = false;
            self.lines_since_bar = None;
            self.is_per_epoch = false;
            self.steps_before = 0;
            self.eta = EtaEstimator::default();
        }
    }

    /// Reads a progress bar. `shown` has the counters and metrics in its label and postfix.
    pub(crate) fn bar(&mut self, bar: &Bar<'_>, shown: &ParsedFrame, frame: &OutputFrame<'_>, sink: &mut impl Sink) {
        let count = bar.count;
        let has_same_total = self.step_is_from_bar && self.step.is_some_and(|step| step.of == count.of);
        let purpose = self.purpose_in_context(bar, shown, frame, has_same_total);
        // Once the bar with the user's `total_steps` has been seen, no other bar counts.
        let is_ruled_out = self.given_total.is_some()
            && self.step.is_some_and(|step| step.of == self.given_total)
            && count.of != self.given_total;
        let is_training = match purpose {
            BarPurpose::Epochs => {
                self.set_epoch(Epoch::after(count), false);
                self.record(shown, frame.time, true, sink);
                return;
            }
            BarPurpose::NotTraining => false,
            _ if is_ruled_out => false,
            BarPurpose::Training => count.of.is_some() || count.at > 0,
            BarPurpose::Unknown => {
                let starts_anew = self.step.is_some_and(|step| step.of != count.of || count.at < step.at);
                let has_loss = shown.has_loss();
                if self.step_is_from_bar && has_loss && starts_anew && self.is_unannounced(shown) {
                    self.is_between_epochs = true;
                }
                !self.is_between_epochs && (has_loss || (has_same_total && !(starts_anew && frame.is_nested)))
            }
        };

        if is_training {
            self.step_is_from_bar = true;
            self.lines_since_bar = if shown.has_loss() { None } else { Some(0) };
            let is_inner_bar_without_epoch = frame.is_nested && self.epochs.latest.is_none() && shown.epoch.is_none();
            if let Some(outer) = self.unlabelled_bar.take()
                && is_inner_bar_without_epoch
            {
                self.outer_total = outer.of;
                self.set_epoch(Epoch::after(outer), false);
            }
            if let Some(epoch) = shown.epoch {
                self.set_epoch(epoch, shown.is_lightning);
            }
            self.set_step(count, frame.time);
            self.record(shown, frame.time, true, sink);
        } else if purpose == BarPurpose::Unknown && !self.step_is_from_bar && !frame.is_nested {
            let is_finished = frame.is_final && count.of.is_none_or(|of| count.at >= of);
            self.unlabelled_bar = if is_finished { None } else { Some(count) };
        }
    }

    /// What a bar is for, by its label and by the run so far. `has_same_total` compares it with the training's bar.
    fn purpose_in_context(
        &self,
        bar: &Bar<'_>,
        shown: &ParsedFrame,
        frame: &OutputFrame<'_>,
        has_same_total: bool,
    ) -> BarPurpose {
        let total = bar.count.of;
        if self.given_total.is_some() && self.given_total == total {
            return BarPurpose::Training;
        }
        let by_label = bar.purpose();
        let is_outer_bar = self.outer_total.is_some() && self.outer_total == total && !frame.is_nested;
        if by_label == BarPurpose::Unknown && is_outer_bar && !has_same_total {
            return BarPurpose::Epochs;
        }
        // A validation loop often has the same label as the epoch that it follows, but is shorter or shows no loss.
        let is_in_same_epoch = shown.epoch.is_some() && shown.epoch == self.epochs.latest;
        let looks_like_validation = !shown.has_loss() || self.step.is_some_and(|step| total < step.of);
        if self.step_is_from_bar && !has_same_total && is_in_same_epoch && looks_like_validation {
            return BarPurpose::NotTraining;
        }
        by_label
    }

    /// Whether a new count begins without a new epoch, in a run that announces each epoch. Keras shows an evaluation so.
    fn is_unannounced(&self, parsed: &ParsedFrame) -> bool {
        self.is_per_epoch && self.epochs.latest.is_some() && parsed.epoch.is_none() && !self.epoch_changed
    }

    fn set_epoch(&mut self, epoch: Epoch, is_lightning: bool) {
        if self.epochs.set(epoch, is_lightning) {
            self.epoch_changed = true;
            self.is_between_epochs = false;
        }
    }

    fn set_step(&mut self, step: Count, time: Timestamp) {
        self.is_validating = false;
        // A run that prints one line per epoch shows the same step each time.
        let is_next_pass = self.is_per_epoch && self.epoch_changed && !self.step_is_from_bar;
        match self.step.replace(step) {
            Some(last) if step.at == last.at && !is_next_pass => return,
            // A counter that first appears inside an epoch belongs to it. One that appears before any runs through them all.
            None => {
                self.is_per_epoch =
                    self.epochs.whole().is_some() && (self.given_total.is_none() || self.given_total != step.of);
                let done = self.epochs.current().filter(|_| self.is_per_epoch).map_or(0, |epoch| epoch - 1);
                self.steps_before = done.saturating_mul(step.of.unwrap_or(0));
            }
            Some(last) if step.at <= last.at => {
                self.is_per_epoch |= self.epochs.latest.is_some();
                let steps_of_pass = last.of.filter(|_| self.is_per_epoch).unwrap_or(last.at);
                self.steps_before = self.steps_before.saturating_add(steps_of_pass);
            }
            // A counter that keeps rising across a new epoch is not per epoch after all.
            Some(last) if self.epoch_changed && last.at > 0 => self.is_per_epoch = false,
            Some(_) => {}
        }
        self.epoch_changed = false;
        self.record_advance(time);
    }

    fn record_advance(&mut self, time: Timestamp) {
        self.advances.record(time);
        if let Some(done) = self.fraction() {
            self.eta.record(time, done);
        }
    }

    /// Sends the statement's metrics to `sink`, and keeps its loss.
    fn record(&mut self, parsed: &ParsedFrame, time: Timestamp, is_bar: bool, sink: &mut impl Sink) {
        if self.step.is_none() && parsed.epoch.is_some() {
            self.record_advance(time);
        }

        let step = self.step.map(|step| self.steps_before.saturating_add(step.at)).or(self.epochs.whole());
        // Of two losses with the same precedence in one statement, the first counts.
        let mut taken_precedence = None;
        let mut validation_index = 0;
        for metric in &parsed.metrics {
            match metric.role {
                NameRole::Loss(precedence) => {
                    let is_best = self.loss.is_none_or(|(best, _)| precedence <= best);
                    if !self.has_final_summary && is_best && taken_precedence != Some(precedence) {
                        self.loss = Some((precedence, metric.value));
                        taken_precedence = Some(precedence);
                    }
                }
                NameRole::Validation if is_bar => {
                    let is_repeat = self.is_repeated_on_bar(validation_index, metric.value);
                    validation_index += 1;
                    if is_repeat {
                        continue;
                    }
                }
                _ => {}
            }
            sink(parsed.name(metric), Point { step, time, value: Number(metric.value) });
        }
    }

    /// Remembers the bar's validation value at `index`, and returns whether it showed the same before.
    fn is_repeated_on_bar(&mut self, index: usize, value: f64) -> bool {
        if self.validation_on_bar.len() <= index {
            self.validation_on_bar.resize(index + 1, 0);
        }
        std::mem::replace(&mut self.validation_on_bar[index], value.to_bits()) == value.to_bits()
    }

    fn total_steps(&self) -> Option<u64> {
        self.step.and_then(|step| step.of).or(self.given_total).filter(|&total| total > 0)
    }

    /// How much is done: of the whole run if the number of epochs is known, and otherwise of the step counter.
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
        // Without the number of epochs, the fraction of one epoch would pass for that of the run.
        let fraction = self.fraction().filter(|_| !self.is_per_epoch || self.epochs.total().is_some());
        Progress {
            step: self.step.map(|step| step.at),
            total_steps: self.total_steps(),
            epoch: self.epochs.current(),
            total_epochs: self.epochs.total(),
            loss: self.loss.map(|(_, loss)| Number(loss)),
            eta_s: fraction.and_then(|done| self.eta.eta(done)),
            fraction,
        }
    }

    /// Whether a run that ended here would have ended well before its total.
    pub(crate) fn is_short(&self) -> bool {
        // After a resume some trainers count from 0 again, towards the old total.
        let resumed_to_the_end = self.epochs.resumed_to_the_end();
        // A run that prints every N steps may not print the last few.
        let slack = if self.step_is_from_bar { 0.0 } else { self.eta.report_interval() };
        !resumed_to_the_end && self.fraction().is_some_and(|done| done + slack < 0.9)
    }
}

/// Logs are full of named numbers. This picks out the lines that report on a training step.
fn is_about_training(line: &ParsedFrame, has_begun: bool) -> bool {
    // Before the training has begun, a learning rate beside a number of steps is only a print of the settings.
    let is_measured = line.metrics.iter().any(|metric| {
        metric.role == NameRole::Measure && (has_begun || !matches!(line.name(metric), "lr" | "learning_rate"))
    });
    let has = |wanted: fn(NameRole) -> bool| line.metrics.iter().any(|metric| wanted(metric.role));
    let has_total =
        line.step.is_some_and(|step| step.of.is_some()) || line.epoch.is_some_and(|epoch| epoch.of.is_some());
    let has_counter = line.step.is_some() || line.epoch.is_some();
    line.is_trusted
        || has(|role| matches!(role, NameRole::Loss(0 | 1)))
        || (has(|role| role == NameRole::Validation)
            && (has_counter || line.metrics.iter().all(|metric| metric.role != NameRole::Other)))
        || (has_counter && has(|role| matches!(role, NameRole::Loss(_))))
        || (has_counter && !line.is_prose && (has_total || is_measured))
}
