//! Telling whose figures a line has when it does not say: the training's, or those of an evaluation under a heading.

use crate::formats::{Phase, Report, Role};

const MAX_TRAINING_FORMATS: usize = 32;
/// So many ranks may each print one result.
const MAX_RANKS: u8 = 8;

/// What a report says about itself.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the report")]
pub(super) struct Contents {
    /// The phase of the first result that is marked as an evaluation's.
    pub(super) evaluation: Option<Phase>,
    pub(super) has_validation: bool,
    /// It has a result that is not marked as an evaluation's.
    pub(super) has_own_result: bool,
    /// One of those is a loss.
    pub(super) has_loss: bool,
    /// A word or a learning rate says that it is the training's.
    pub(super) says_training: bool,
}

impl Contents {
    pub(super) fn of(report: &Report<'_>) -> Self {
        let mut contents = Self { says_training: report.layout.phase == Some(Phase::Train), ..Self::default() };
        let mut has_known_own = false;
        for metric in report.metrics() {
            let evaluation = metric.phase.filter(|phase| phase.is_evaluation());
            match (metric.role, evaluation) {
                (Role::Optimizer, _) => contents.says_training = true,
                (role, _) if !role.is_result() => {}
                (_, Some(phase)) => {
                    contents.evaluation = contents.evaluation.or(evaluation);
                    contents.has_validation |= phase == Phase::Validation;
                }
                (role, None) => {
                    contents.has_own_result = true;
                    has_known_own |= role != Role::Other;
                    contents.has_loss |= matches!(role, Role::Loss(_));
                    contents.says_training |= metric.phase == Some(Phase::Train);
                }
            }
        }
        // A figure with an unknown name does not make a training's report of an evaluation's.
        contents.has_own_result &= has_known_own || contents.evaluation.is_none();
        if !contents.has_own_result {
            contents.evaluation = contents.evaluation.or(report.layout.phase.filter(|phase| phase.is_evaluation()));
        }
        contents
    }

    /// The phase of a report that is only about an evaluation.
    pub(super) fn only_evaluation(self) -> Option<Phase> {
        self.evaluation.filter(|_| !self.has_own_result)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Headings {
    /// The evaluation that the run has announced or is reporting on.
    open: Option<Phase>,
    /// That evaluation has had a result.
    has_result: bool,
    /// The last thing of note was the heading of an epoch, so the next bar is that epoch's.
    pub(super) announces_epoch: bool,
    /// The template of the last line with no counter, and how many of those have come in a row.
    repeated: (u64, u8),
    /// The templates that have reported on the training.
    training_formats: [u64; MAX_TRAINING_FORMATS],
}

impl Headings {
    pub(super) fn open(&mut self, phase: Phase) {
        self.has_result &= self.open.is_some();
        self.open = Some(phase);
    }

    pub(super) fn close(&mut self) {
        self.open = None;
    }

    pub(super) fn current(&self) -> Option<Phase> {
        self.open
    }

    pub(super) fn has_result(&self) -> bool {
        self.has_result
    }

    /// Counts a line with no counter. A format that comes again and again is not that of one evaluation's result.
    pub(super) fn is_outlasted_by(&mut self, template: u64) -> bool {
        let (last, lines) = self.repeated;
        self.repeated = (template, if last == template { lines.saturating_add(1) } else { 1 });
        self.has_result && self.repeated.1 > MAX_RANKS
    }

    pub(super) fn note_result(&mut self) {
        self.has_result = true;
    }

    pub(super) fn note_training(&mut self, template: u64) {
        if !self.is_training_format(template) {
            self.training_formats.rotate_right(1);
            self.training_formats[0] = template;
        }
    }

    pub(super) fn is_training_format(&self, template: u64) -> bool {
        self.training_formats.contains(&template)
    }

    /// The evaluation that an unmarked report belongs to. One print may serve both phases, each under its heading.
    pub(super) fn phase_of(&self, template: u64) -> Option<Phase> {
        self.open.filter(|_| !(self.has_result && self.is_training_format(template)))
    }
}
