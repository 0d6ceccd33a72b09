//! Learning a run's own formats.
//!
//! A line with its numbers masked is a *template*, and stands for one print statement. The first line of a template is
//! parsed into a [`Layout`], which names its figures. Later lines only add to what their [`Format`] knows: a column
//! that rises is a counter, and a format that has one is a report, whatever its figures are called.

mod contents;
mod counters;
pub(crate) mod dialects;
mod format;
mod grammar;
mod layout;
mod phrase;
mod report;
mod role;
mod tokens;
mod vocabulary;

pub(crate) use contents::Contents;
pub(crate) use format::Format;
pub(crate) use report::{Count, Metric, PrintedEpoch, PrintedStep, Report};
pub(crate) use role::{Counted, LossKind, Phase, Role};
pub(crate) use tokens::{Figure, ScannedLine, mix};
pub(crate) use vocabulary::Meaning;

/// Beyond this many formats, a new one replaces one that has not been seen lately.
const MAX_FORMATS: usize = 64;
/// A format that has repeated survives this many rounds of replacement.
const ROUNDS_OF_GRACE: u8 = 8;

pub(crate) struct Formats<Note> {
    /// The template of each format, and the rounds of replacement that it will survive.
    index: Vec<(u64, u8)>,
    known: Vec<Format<Note>>,
    /// The place that is next in line for replacement.
    hand: usize,
    /// The format of the last line that had no column. Most lines have none, and teach nothing.
    spare: Format<Note>,
}

impl<Note> Default for Formats<Note> {
    fn default() -> Self {
        Self { index: Vec::new(), known: Vec::new(), hand: 0, spare: Format::default() }
    }
}

impl<Note> Formats<Note> {
    /// Returns the format of `text`, which has learned from it.
    pub(crate) fn of_line(&mut self, text: &str, line: &ScannedLine, is_bar: bool) -> &mut Format<Note> {
        let format =
            self.find(line.template ^ u64::from(is_bar), line.figures.len(), |layout| layout.parse(text, line));
        format.learn(&line.figures, is_bar);
        format
    }

    /// The same for figures that the user has named.
    pub(crate) fn of_names<'a>(
        &mut self,
        names: impl Iterator<Item = &'a str> + Clone,
        figures: &[Figure],
    ) -> &mut Format<Note> {
        let template = names.clone().fold(u64::MAX, |hash, name| mix(hash, name.as_bytes()));
        let format = self.find(template, figures.len(), |layout| layout.give_names(names));
        format.learn(figures, false);
        format
    }

    fn find(&mut self, template: u64, figures: usize, lay_out: impl FnOnce(&mut layout::Layout)) -> &mut Format<Note> {
        // The number of figures is part of the key, so that no collision of hashes can lead to a figure that is not there.
        let template = template << 16 | (figures as u64 & 0xffff);
        if let Some(at) = self.index.iter().position(|(known, _)| *known == template) {
            self.index[at].1 = ROUNDS_OF_GRACE;
            return &mut self.known[at];
        }
        self.spare.reset(template);
        lay_out(&mut self.spare.layout);
        self.spare.layout.complete();
        if self.spare.layout.columns.is_empty() {
            return &mut self.spare;
        }
        let at = self.free_place();
        self.index[at] = (template, 0);
        std::mem::swap(&mut self.known[at], &mut self.spare);
        &mut self.known[at]
    }

    fn free_place(&mut self) -> usize {
        if self.index.len() < MAX_FORMATS {
            self.index.push((0, 0));
            self.known.push(Format::default());
            return self.index.len() - 1;
        }
        loop {
            self.hand = (self.hand + 1) % MAX_FORMATS;
            match &mut self.index[self.hand].1 {
                0 => return self.hand,
                rounds => *rounds -= 1,
            }
        }
    }
}
