//! Naming the points of a report, and passing them on.

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::metrics::Number;

use crate::formats::{Metric, Phase, Report, Role};
use crate::sink::Sink;

/// Beyond this many, points do not wait for their step.
const MAX_WAITING: usize = 512;

#[derive(Clone, Debug, Default)]
pub(super) struct Points {
    /// Set once the run has had validation figures. Until then, those of a `Test` stand in for them.
    has_validation: bool,
    /// Points whose step the next frame of the bar will tell. Each has the step that was known when it came.
    waiting: Vec<(String, Point)>,
    /// The bits of the validation values on the training's bar, which repeats them until there are new ones.
    on_bar: Vec<u64>,
    name: String,
}

/// Where and when a report's points lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct PointPlace {
    pub(super) step: Option<u64>,
    pub(super) time: Timestamp,
    /// The bar will show a truer step next. tqdm draws only now and then, but always after a line that it has written.
    pub(super) waits_for_bar: bool,
}

impl PointPlace {
    pub(super) fn at(step: Option<u64>, time: Timestamp) -> Self {
        Self { step, time, waits_for_bar: false }
    }
}

impl Points {
    pub(super) fn note_phase(&mut self, phase: Phase) {
        self.has_validation |= phase == Phase::Validation;
    }

    /// Sends all metrics of a line. A loss for which the line names no phase is taken to be of `unmarked`.
    pub(super) fn send_report(
        &mut self,
        report: &Report<'_>,
        unmarked: Option<Phase>,
        place: PointPlace,
        sink: &mut impl Sink,
    ) {
        for mut metric in report.metrics() {
            metric.phase = match metric.role {
                // In `train loss 0.3, val loss 0.4, time 9s` the time is not the validation's.
                Role::Resource => None,
                Role::Loss(_) => metric.phase.or(unmarked),
                _ => metric.phase,
            };
            self.send(&metric, place, sink);
        }
    }

    /// Sends the metrics on the training's bar, but not the results of an evaluation that it has shown before.
    pub(super) fn send_bar(&mut self, shown: &Report<'_>, place: PointPlace, sink: &mut impl Sink) {
        let mut evaluated = 0;
        for metric in shown.metrics() {
            if metric.is_evaluated() {
                let bits = metric.value.to_bits();
                if self.on_bar.len() == evaluated {
                    self.on_bar.push(!bits);
                }
                evaluated += 1;
                if std::mem::replace(&mut self.on_bar[evaluated - 1], bits) == bits {
                    continue;
                }
                self.has_validation |= metric.phase == Some(Phase::Validation);
            }
            self.send(&metric, place, sink);
        }
        // Keras shows them only at the end of an epoch, so equal values are new.
        if evaluated == 0 {
            self.on_bar.clear();
        }
    }

    /// An evaluation runs, so the next results on the bar are new even if they are equal.
    pub(super) fn expect_new_results(&mut self) {
        self.on_bar.clear();
    }

    pub(super) fn send(&mut self, metric: &Metric<'_>, place: PointPlace, sink: &mut impl Sink) {
        let point = Point { step: place.step, time: place.time, value: Number(metric.value) };
        let prefix = self.prefix(metric);
        if place.waits_for_bar && self.waiting.len() < MAX_WAITING {
            self.waiting.push(([prefix, metric.name].concat(), point));
            return;
        }
        if !self.waiting.is_empty() {
            self.release(None, sink);
        }
        if prefix.is_empty() {
            sink(metric.name, point);
        } else {
            self.name.clear();
            self.name.extend([prefix, metric.name]);
            sink(&self.name, point);
        }
    }

    /// The prefix that keeps a figure apart from the training's.
    fn prefix(&self, metric: &Metric<'_>) -> &'static str {
        match metric.phase {
            _ if metric.names_phase || matches!(metric.role, Role::Optimizer | Role::Setting) => "",
            None | Some(Phase::Train) => "",
            Some(Phase::Test) if self.has_validation => "test_",
            Some(Phase::Validation | Phase::Test) => "val_",
            Some(Phase::Unnamed) => "eval_",
            Some(Phase::Unknown) => "summary_",
        }
    }

    /// Passes on the points that wait, at `step` if that is known.
    pub(super) fn release(&mut self, step: Option<u64>, sink: &mut impl Sink) {
        for (name, point) in self.waiting.drain(..) {
            sink(&name, Point { step: point.step.and(step).or(point.step), ..point });
        }
    }
}
