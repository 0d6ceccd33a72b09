//! Telling whose figures a line has when it does not say: the training's, or those of an evaluation under a heading.

use crate::formats::Phase;

const MAX_TRAINING_FORMATS: usize = 32;
/// So many ranks may each print one result.
const MAX_RANKS: u8 = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Headings {
    /// The evaluation that the run has announced or is reporting on.
    open: Option<Phase>,
    /// That evaluation has had a result.
    has_result: bool,
    /// That evaluation has a bar which is as long as the training's.
    pub(super) has_twin_bar: bool,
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
        self.has_twin_bar = false;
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
