//! Following one run through its reports: how far it is, which figure is its loss, and where each point lies.
//!
//! [`lines`] and [`bars`] take the reports in. Each question about them has a part that owns its state: [`steps`] and
//! [`epochs`] count, [`phases`] and [`evaluation`] keep the figures of evaluations apart, [`loss`] chooses the loss,
//! [`divergence`] says whether that stays not finite, and [`points`] passes on the series. What they cannot tell stays
//! unknown.

mod bars;
mod counter;
mod divergence;
mod epochs;
mod evaluation;
mod lines;
mod loss;
mod phases;
mod points;
mod progress;
mod steps;

use trainyard_model::Timestamp;
use trainyard_model::job::Divergence;

pub(crate) use self::bars::BarFrame;
use self::counter::{Counter, Evidence, Move, Shape, Sighting};
use self::divergence::{DivergenceWatch, LossPlace, LossSource};
use self::epochs::{EpochSource, Epochs};
use self::evaluation::{Batch, Batches};
use self::loss::TrainingLoss;
use self::phases::Headings;
use self::points::{PointPlace, Points};
use self::steps::{StepVerdict, Steps};
use crate::formats::{Count, Metric, Phase, Report, Role};
use crate::prefix::Speaker;
use crate::sink::Sink;
use crate::timing::{EtaEstimator, PauseTimer};

/// When, where and by whom a record was printed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) time: Timestamp,
    pub(crate) speaker: Speaker,
    pub(crate) spot: Spot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spot {
    /// The record has a line of its own, or is a bar that is drawn there. `is_final` is set if a newline ends it.
    OwnLine { is_final: bool },
    /// It is a bar that is drawn below another.
    Nested,
    /// It was printed behind a bar on the same line, or not to the terminal at all.
    Apart,
    /// It was held until its format proved to be a report. The run was at this position then.
    Earlier(Option<u64>),
}

impl Origin {
    /// The origin of a row of a file.
    pub(crate) fn at(time: Timestamp) -> Self {
        Self { time, speaker: Speaker::Unknown, spot: Spot::Apart }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Setup,
    Training,
    /// The run's summary has been printed, whose mean over the whole run looks like a loss.
    Summary,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Run {
    /// The `total_steps` of the job's spec.
    given_total: Option<u64>,
    /// A number of steps among the settings. It is not shown, since it may be of anything, but it can pick a bar.
    stated_total: Option<u64>,
    stage: Stage,
    steps: Steps,
    epochs: Epochs,
    loss: TrainingLoss,
    divergence: DivergenceWatch,
    headings: Headings,
    batches: Batches,
    points: Points,
    eta: EtaEstimator,
    advances: PauseTimer,
    /// The last loss had a step or an epoch beside it.
    loss_has_counter: bool,
    /// The loss is printed with its epoch and no step. Its curve stays by epoch when a bar is recognised later.
    is_filed_by_epoch: bool,
    /// The position at which the current epoch began, and how many were done then.
    last_epoch_end: Option<(u64, u64)>,
}

impl Run {
    pub(crate) fn new(given_total: Option<u64>) -> Self {
        Self { given_total, ..Self::default() }
    }

    /// Whether named figures are to be expected: the run has trained, or has announced an evaluation.
    pub(crate) fn expects_figures(&self) -> bool {
        self.stage != Stage::Setup || self.headings.current().is_some()
    }

    /// Where a point without a step of its own lies.
    pub(crate) fn position(&self) -> Option<u64> {
        match self.sure_counter() {
            _ if self.is_filed_by_epoch => self.epochs.position(),
            _ if self.steps.is_crowded() => None,
            Some(counter) => Some(counter.position()),
            None => self.epochs.position(),
        }
    }

    /// Passes on the points that still wait for their step.
    pub(crate) fn finish(&mut self, sink: &mut impl Sink) {
        self.points.release(None, sink);
    }

    fn counter(&self) -> Option<&Counter> {
        self.steps.current(&self.epochs)
    }

    /// A guess is good enough to show, but not to file points by.
    fn sure_counter(&self) -> Option<&Counter> {
        self.counter().filter(|counter| counter.evidence > Evidence::Guess)
    }

    fn begin(&mut self) {
        if self.stage == Stage::Setup {
            self.stage = Stage::Training;
        }
    }

    /// Returns whether a new epoch has begun, or `None` if the line lags behind the run.
    fn see_epoch(&mut self, report: &Report<'_>, source: EpochSource, time: Timestamp) -> Option<bool> {
        let Some(printed) = report.epoch() else { return Some(false) };
        let changes = self.epochs.changes;
        let follows_figures = self.epochs.current().is_none() && self.loss.value().is_some() && !self.loss_has_counter;
        if !self.epochs.see(printed, report.layout.dialect.epochs, source) {
            return None;
        }
        if (follows_figures || self.epochs.are_printed_late) && self.counter().is_none() && closes_epoch(report) {
            self.epochs.close();
        }
        let is_new = self.epochs.changes != changes;
        if is_new {
            self.note_new_epoch(time);
        } else if self.counter().is_none() && source == EpochSource::Training {
            self.note_advance(time);
        }
        Some(is_new)
    }

    fn note_new_epoch(&mut self, time: Timestamp) {
        self.last_epoch_end = self.steps.last_position().zip(self.epochs.whole().map(|now| now - 1));
        self.steps.note_training();
        self.end_evaluation();
        if self.counter().is_none() {
            self.note_advance(time);
        }
    }

    /// An open bar that has counted up to the new epoch counts the epochs. Returns its count.
    fn find_epoch_bar(&mut self) -> Option<Count> {
        let bar = self.steps.find_epoch_bar(self.epochs.whole()?)?;
        self.epochs.see_bar(bar);
        Some(bar)
    }

    fn see_step(&mut self, seen: &Sighting, origin: Origin) -> StepVerdict {
        let verdict = self.steps.see(seen, origin.spot == Spot::Nested, &self.epochs);
        if verdict.has_moved() {
            self.note_advance(origin.time);
        }
        verdict
    }

    fn note_advance(&mut self, time: Timestamp) {
        self.advances.record(time);
        if let Some(done) = self.fraction().filter(|_| !self.is_span_in_doubt()) {
            self.eta.record(time, done);
        }
    }

    /// `has_step` is set if the report has the run's step too.
    fn see_loss(&mut self, report: &Report<'_>, has_step: bool) {
        self.loss.see(report.metrics().filter(|metric| !metric.is_evaluated()));
        self.loss_has_counter = has_step || report.epoch().is_some();
        self.points.has_training_loss = true;
        self.steps.note_training();
        self.is_filed_by_epoch = match self.sure_counter() {
            _ if has_step => false,
            Some(counter) => self.is_filed_by_epoch && !counter.has_loss,
            None => self.epochs.position().is_some(),
        };
    }

    /// Takes a report that [`see_loss`](Self::see_loss) has had. `position` is the report's own, if it has one.
    fn watch_loss(&mut self, report: &Report<'_>, source: LossSource, position: Option<u64>, time: Timestamp) {
        let place = LossPlace { source, position: position.or_else(|| self.position()), time };
        let step = self.sure_counter().filter(|_| !self.is_filed_by_epoch).map(|counter| counter.count.at);
        self.divergence.see(report, place, (self.epochs.current(), step));
    }

    /// Where the loss has ceased to be finite, if it stays so. `other` is the run as another source shows it.
    pub(crate) fn divergence(&self, other: &Self) -> Option<Divergence> {
        self.divergence.divergence(&other.divergence)
    }

    fn end_evaluation(&mut self) {
        self.headings.close();
        self.batches.end();
    }

    /// Sends the results of an evaluation. With `batch`, the report is one of many, and only the last makes points.
    fn send_evaluation(
        &mut self,
        report: &Report<'_>,
        phase: Phase,
        batch: Option<Batch>,
        place: PointPlace,
        sink: &mut impl Sink,
    ) {
        let is_done = batch.is_none_or(|batch| self.batches.begin(report.template, batch));
        self.headings.open(phase);
        if !report.has_results() {
            return;
        }
        if is_done {
            self.headings.note_result();
            if self.epochs.current().is_none()
                && let Some(count) = self.steps.find_bare_epochs()
            {
                self.epochs.see_bare(count);
            }
            self.steps.note_evaluation(self.loss.value().is_some());
        }
        if batch.is_none() {
            return self.points.send_results(report, phase, place, sink);
        }
        for (index, metric) in report.metrics().filter(|metric| metric.role.is_result()).enumerate() {
            let value = self.batches.mean(index, &metric);
            if is_done {
                self.points.send(&Metric { value, ..metric.within(phase) }, place, sink);
            }
        }
    }

    /// The place of a report that has no step of its own.
    fn place(&self, origin: Origin) -> PointPlace {
        let is_under_way =
            |it: &Counter| it.shape == Shape::Bar && it.is_open && it.has_loss && !it.count.is_complete();
        match origin.spot {
            Spot::Earlier(step) => PointPlace::at(step, origin.time),
            Spot::OwnLine { .. } if self.counter().is_some_and(is_under_way) && !self.is_filed_by_epoch => {
                PointPlace { waits_for_bar: true, ..PointPlace::at(self.position(), origin.time) }
            }
            _ => PointPlace::at(self.position(), origin.time),
        }
    }
}

/// Whether a line with an epoch only says that it is over, as `Epoch 3 finished` and `Epoch 3, time 9s` do.
fn closes_epoch(report: &Report<'_>) -> bool {
    !report.has_results() && (report.layout.says_ended || report.metrics().any(|it| it.role == Role::Resource))
}

impl StepVerdict {
    fn has_moved(self) -> bool {
        matches!(self, Self::Current(_, Move::Forward | Move::Restart))
    }
}
