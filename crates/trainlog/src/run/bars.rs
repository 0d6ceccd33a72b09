//! Taking in progress bars. A label may say what a bar is for. Otherwise its place, its length and its figures must.

use super::counter::{Evidence, Move, Shape, Sighting};
use super::divergence::LossSource;
use super::epochs::EpochSource;
use super::evaluation::Batch;
use super::points::PointPlace;
use super::steps::StepVerdict;
use super::{Origin, Run, Spot, Stage};
use crate::formats::{Contents, Phase, Report};
use crate::records::{Bar, BarPurpose};
use crate::sink::Sink;

/// A bar without a label that takes this many seconds is the job's main work, until something says otherwise.
const LONG_BAR_SECONDS: u64 = 600;

/// One frame of a bar.
#[derive(Clone, Copy)]
pub(crate) struct BarFrame<'a> {
    pub(crate) bar: &'a Bar<'a>,
    pub(crate) purpose: BarPurpose,
    /// The figures in its label and postfix.
    pub(crate) shown: Report<'a>,
    pub(crate) origin: Origin,
}

impl Run {
    pub(crate) fn read_bar(&mut self, frame: &BarFrame<'_>, sink: &mut impl Sink) {
        let contents = frame.shown.layout.contents;
        let phase = match contents.only_evaluation() {
            _ if frame.purpose != BarPurpose::Unknown => None,
            Some(phase) => self.is_beside_leader(frame.bar).then_some(phase),
            None => self.announced_evaluation(frame, contents),
        };
        match (frame.purpose, phase) {
            _ if self.has_given_total(frame.bar) => self.read_step_bar(frame, contents, sink),
            (BarPurpose::Other, _) if !contents.has_loss => {}
            (BarPurpose::Epochs, _) => self.read_epoch_bar(frame, contents, sink),
            (BarPurpose::Evaluation(phase), _) | (_, Some(phase)) => self.read_evaluation_bar(frame, phase, sink),
            _ => self.read_step_bar(frame, contents, sink),
        }
    }

    /// The evaluation whose heading the bar stands under, unless the bar is known to be the training's.
    fn announced_evaluation(&mut self, frame: &BarFrame<'_>, contents: Contents) -> Option<Phase> {
        let phase = self.headings.current().filter(|_| self.stage != Stage::Setup && !contents.says_training)?;
        let count = frame.bar.count;
        let Some(leader) = self.counter().filter(|leader| leader.count.of == count.of) else {
            return (!self.headings.has_result()).then_some(phase);
        };
        // A bar with the training's total is the evaluation's only if it is the first thing under the heading.
        let is_first = !self.headings.has_result() && !self.batches.is_under_way();
        let follows_pass = leader.count.is_complete() && count.at < leader.count.at && frame.shown.epoch().is_none();
        let goes_on = self.headings.has_twin_bar && !self.batches.has_passed(count);
        self.headings.has_twin_bar = goes_on || (is_first && follows_pass);
        self.headings.has_twin_bar.then_some(phase)
    }

    fn has_given_total(&self, bar: &Bar<'_>) -> bool {
        self.given_total.is_some() && self.given_total == bar.count.of
    }

    fn is_beside_leader(&self, bar: &Bar<'_>) -> bool {
        self.counter().is_some_and(|leader| leader.count.of != bar.count.of)
    }

    /// Reads a bar that may count the training's steps.
    fn read_step_bar(&mut self, frame: &BarFrame<'_>, contents: Contents, sink: &mut impl Sink) {
        let BarFrame { bar, shown, origin, .. } = frame;
        let evidence = self.evidence_for(frame, contents);
        if evidence >= Evidence::Training && shown.epoch().is_none() {
            self.epochs.confirm_heading();
        }
        let Some(is_new_epoch) = self.see_epoch(shown, EpochSource::Training, origin.time) else { return };
        let may_have_outer_bar = origin.spot == Spot::Nested && self.epochs.current().is_none();
        if may_have_outer_bar
            && evidence >= Evidence::Training
            && let Some(outer) = self.steps.find_outer_bar(bar.count.of)
        {
            self.epochs.see_bar(outer);
        }
        let seen = Sighting {
            shape: Shape::Bar,
            count: bar.count,
            speaker: origin.speaker,
            evidence,
            shows_loss: contents.has_loss,
            says_training: contents.says_training,
            has_epoch: shown.epoch().is_some(),
            is_open: origin.spot != Spot::OwnLine { is_final: true }
                || bar.count.of.is_some_and(|of| bar.count.at < of),
        };
        let mut verdict = self.see_step(&seen, *origin);
        if evidence < Evidence::Training {
            self.steps.note_seconds(bar.seconds().0);
        }
        if is_new_epoch && self.find_epoch_bar() == Some(bar.count) {
            verdict = StepVerdict::Epochs;
        }
        match verdict {
            StepVerdict::Current(position, movement) => {
                self.read_training_bar(frame, contents, position, movement, sink);
            }
            StepVerdict::Epochs => self.read_epoch_bar(frame, contents, sink),
            StepVerdict::Evaluation if shown.has_results() => self.read_evaluation_bar(frame, Phase::Unnamed, sink),
            _ => {}
        }
    }

    fn evidence_for(&mut self, frame: &BarFrame<'_>, contents: Contents) -> Evidence {
        let BarFrame { bar, purpose, shown, .. } = frame;
        let is_first_in_epoch = std::mem::take(&mut self.headings.announces_epoch);
        let is_labelled = *purpose == BarPurpose::Training && (bar.count.of.is_some() || bar.count.at > 0);
        let has_stated_total = bar.count.of.is_some() && bar.count.of == self.stated_total;
        let shows_training = contents.has_loss || contents.says_training || shown.epoch().is_some();
        let is_long =
            || matches!(bar.seconds(), (Some(spent), Some(left)) if spent.saturating_add(left) >= LONG_BAR_SECONDS);
        if self.has_given_total(bar) {
            Evidence::Given
        } else if is_labelled || shows_training || has_stated_total || is_first_in_epoch {
            Evidence::Training
        } else if shown.has_results() {
            Evidence::Reports
        } else if bar.label.trim_ascii().is_empty() && is_long() {
            Evidence::Guess
        } else {
            Evidence::None
        }
    }

    fn read_training_bar(
        &mut self,
        frame: &BarFrame<'_>,
        contents: Contents,
        position: u64,
        movement: Move,
        sink: &mut impl Sink,
    ) {
        self.points.release(Some(position), sink);
        self.divergence.see_bar_step(frame.bar.count.at, movement == Move::Restart || self.is_filed_by_epoch);
        if self.sure_counter().is_some() {
            self.begin();
        }
        if movement != Move::Same {
            self.end_evaluation();
        }
        if movement == Move::Restart && frame.bar.count.is_complete() {
            self.points.expect_new_results();
        }
        if contents.has_loss {
            self.see_loss(&frame.shown, true);
            self.watch_loss(&frame.shown, LossSource::Bar, Some(position), frame.origin.time);
        }
        // A later pass begins at the position at which the last has ended, and must not replace its point.
        if frame.bar.count.at > 0 || position == 0 {
            self.points.send_bar(&frame.shown, PointPlace::at(Some(position), frame.origin.time), sink);
        }
    }

    fn read_epoch_bar(&mut self, frame: &BarFrame<'_>, contents: Contents, sink: &mut impl Sink) {
        let changes = self.epochs.changes;
        self.epochs.see_bar(frame.bar.count);
        if self.epochs.changes != changes {
            self.note_new_epoch(frame.origin.time);
        }
        if contents.has_loss {
            self.begin();
            self.see_loss(&frame.shown, false);
            self.watch_loss(&frame.shown, LossSource::Bar, None, frame.origin.time);
        }
        self.points.send_bar(&frame.shown, PointPlace::at(self.position(), frame.origin.time), sink);
    }

    fn read_evaluation_bar(&mut self, frame: &BarFrame<'_>, phase: Phase, sink: &mut impl Sink) {
        self.headings.announces_epoch = false;
        self.points.expect_new_results();
        let place = PointPlace::at(self.position(), frame.origin.time);
        self.send_evaluation(&frame.shown, phase, Some(Batch { count: frame.bar.count, is_on_bar: true }), place, sink);
    }
}
