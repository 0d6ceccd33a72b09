//! Naming the points of a report, and passing them on.

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::metrics::Number;

use crate::formats::{Metric, Phase, Report, Role, mix};
use crate::sink::Sink;

/// Beyond this many, points do not wait for their step.
const MAX_WAITING: usize = 512;
const MAX_CLAIMS: usize = 64;
/// Of the lines about single classes and the like, so many are kept in each evaluation.
const MAX_SIDE_RESULTS: usize = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Points {
    /// Set once the training has had a loss, so that a doubtful one beside an evaluation's result is not the training's.
    pub(super) has_training_loss: bool,
    /// Points whose step the next frame of the bar will tell. Each has the step that was known when it came.
    waiting: Vec<(String, Point)>,
    /// The bits of the validation values on the training's bar, which repeats them until there are new ones.
    on_bar: Vec<u64>,
    /// For each result at `claims_step`, the hashes of its name and of its line's subject.
    claims: Vec<(u64, u64)>,
    claims_step: Option<u64>,
    side_results: usize,
    /// What goes before the names of the report that is being sent.
    subject: String,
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
    /// Sends all metrics of a line. A loss for which the line names no phase is taken to be of `unmarked`.
    pub(super) fn send_report(
        &mut self,
        report: &Report<'_>,
        unmarked: Option<Phase>,
        place: PointPlace,
        sink: &mut impl Sink,
    ) {
        if report.step().is_none() && !self.claim_names(report, unmarked, place) {
            return;
        }
        for mut metric in report.metrics() {
            metric.phase = match metric.role {
                // In `train loss 0.3, val loss 0.4, time 9s` the time is not the validation's.
                Role::Resource => None,
                Role::Loss(_) => metric.phase.or(unmarked),
                _ => metric.phase,
            };
            self.send(&metric, place, sink);
        }
        self.subject.clear();
    }

    /// Sends the results of a whole evaluation.
    pub(super) fn send_results(&mut self, report: &Report<'_>, phase: Phase, place: PointPlace, sink: &mut impl Sink) {
        if self.claim_names(report, Some(phase), place) {
            for metric in report.metrics() {
                self.send(&metric.within(phase), place, sink);
            }
            self.subject.clear();
        }
    }

    /// The line about one class or a second data set has the names of the main result, and must not replace it. So its
    /// names get its subject. Returns false if there have been too many such lines.
    fn claim_names(&mut self, report: &Report<'_>, phase: Option<Phase>, place: PointPlace) -> bool {
        if self.claims_step != place.step || self.claims.len() >= MAX_CLAIMS {
            self.claims.clear();
            self.claims_step = place.step;
            self.side_results = 0;
        }
        let subject = &report.layout.subject;
        let claimant = mix(0, subject.as_bytes());
        let mut is_taken = false;
        for metric in report.metrics().filter(|metric| metric.role.is_result()) {
            let name = metric.name_hash ^ metric.phase.or(phase).map_or(0, |phase| phase as u64 + 1);
            match self.claims.iter().find(|(claimed, _)| *claimed == name) {
                Some(&(_, owner)) => is_taken |= owner != claimant,
                None => self.claims.push((name, claimant)),
            }
        }
        if is_taken && !subject.is_empty() {
            if self.side_results == MAX_SIDE_RESULTS {
                return false;
            }
            self.side_results += usize::from(place.step.is_some());
            self.subject.extend([subject, "_"]);
        }
        true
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
            self.waiting.push(([prefix, &self.subject, metric.name].concat(), point));
            return;
        }
        if !self.waiting.is_empty() {
            self.release(None, sink);
        }
        if prefix.is_empty() && self.subject.is_empty() {
            sink(metric.name, point);
        } else {
            self.name.clear();
            self.name.extend([prefix, &self.subject, metric.name]);
            sink(&self.name, point);
        }
    }

    /// The prefix that keeps a figure apart from the training's.
    fn prefix(&self, metric: &Metric<'_>) -> &'static str {
        match metric.phase {
            _ if metric.names_phase || matches!(metric.role, Role::Optimizer | Role::Setting) => "",
            None | Some(Phase::Train) => "",
            Some(_) if metric.is_phase_doubtful && !self.has_training_loss => Phase::Unknown.prefix(),
            Some(phase) => phase.prefix(),
        }
    }

    /// Passes on the points that wait, at `step` if that is known.
    pub(super) fn release(&mut self, step: Option<u64>, sink: &mut impl Sink) {
        for (name, point) in self.waiting.drain(..) {
            sink(&name, Point { step: point.step.and(step).or(point.step), ..point });
        }
    }
}
