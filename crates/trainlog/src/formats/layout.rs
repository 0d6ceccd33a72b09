//! The layout of a format: which of its figures are what.

use std::ops::Range;

use super::contents::Contents;
use super::dialects::Dialect;
use super::role::{LossKind, Phase, Role};
use super::tokens::mix;
use super::vocabulary::Meaning;

/// Further figures of a line are dropped.
pub(super) const MAX_COLUMNS: usize = 128;

/// One figure of a format.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    /// Its index among the line's figures.
    pub(super) figure: usize,
    /// The index of a figure in brackets after it, as in `loss 0.31 (0.35)`.
    pub(super) bracketed: Option<usize>,
    /// Its name, in [`Layout::names`].
    pub(super) name: Range<usize>,
    pub(super) name_hash: u64,
    /// For a loss, the hash of the words that say which one it is. `avg_ctc_loss` and `train_ctc_loss` have the same.
    pub(super) stem_hash: u64,
    pub(super) role: Role,
    pub(super) phase: Option<Phase>,
    /// Set if the name itself says the phase. Otherwise another word in the line does.
    pub(super) names_phase: bool,
    /// The phase is only that of the name before, and the figure may as well be the training's loss.
    pub(super) is_phase_doubtful: bool,
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the line")]
pub(crate) struct Layout {
    pub(super) columns: Vec<Column>,
    pub(super) names: String,
    /// The last phase that the line names.
    pub(crate) phase: Option<Phase>,
    pub(crate) dialect: Dialect,
    pub(crate) contents: Contents,
    /// A word before the results that may say what they are of: a class, a data set, or `EMA` for averaged weights.
    pub(crate) subject: String,
    /// The line is several reports with no newline between them, each of this many tokens.
    pub(super) period: Option<usize>,
    /// The line is short and announces something, as `Evaluating…` does.
    pub(crate) may_be_heading: bool,
    /// The line says that something is done or finished.
    pub(crate) says_ended: bool,
    /// No words follow the line's last figure.
    pub(super) ends_in_figure: bool,
    /// The line has several settings or texts, as a print of the config does.
    pub(super) has_settings: bool,
    /// The line is about one of many classes, files or the like.
    pub(super) is_about_item: bool,
    /// The line has a lower-case `epoch: 1`, or `1 epoch`, as a print of the settings may.
    pub(super) may_state_epoch: bool,
    /// The line says that its figures are averaged, so those in brackets are the means.
    pub(super) is_averaged: bool,
    /// The names are the user's own, from a file or a pattern.
    pub(super) is_given: bool,
}

impl Layout {
    /// Empties the layout, and keeps its buffers.
    pub(super) fn clear(&mut self) {
        let mut columns = std::mem::take(&mut self.columns);
        let mut names = std::mem::take(&mut self.names);
        columns.clear();
        names.clear();
        *self = Self { columns, names, ..Self::default() };
    }

    /// Works out what follows from the columns, once they are all there.
    pub(super) fn complete(&mut self) {
        for column in &mut self.columns {
            let name = &self.names[column.name.clone()];
            column.name_hash = mix(0, name.as_bytes());
            if matches!(column.role, Role::Loss(kind) if kind > LossKind::Mean) {
                let says_how = Meaning::PHASE | Meaning::TOTAL | Meaning::COUNTER | Meaning::LOSS;
                let stem = name.split(['_', '/']).filter(|word| !says_how.contains(Meaning::of(word)));
                column.stem_hash = stem.fold(0, |hash, word| mix(hash, word.as_bytes()));
            }
        }
        self.contents = Contents::of(self);
    }

    pub(super) fn has(&self, is_wanted: impl Fn(Role) -> bool) -> bool {
        self.columns.iter().any(|column| is_wanted(column.role))
    }

    pub(super) fn has_known_result(&self) -> bool {
        self.has(|role| matches!(role, Role::Loss(_) | Role::Score))
    }

    pub(super) fn name(&self, column: &Column) -> &str {
        &self.names[column.name.clone()]
    }

    /// Lays out a row of a file, or the matches of the user's patterns. These names keep their case.
    pub(super) fn give_names<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        self.clear();
        self.is_given = true;
        for (figure, name) in names.enumerate() {
            self.dialect = Dialect::marked_by(name).unwrap_or(self.dialect);
            let meaning = Meaning::of(name);
            if meaning == Meaning::NOISE {
                continue;
            }
            let phase = Phase::named_by(meaning);
            let role = Role::of_counter(name, Meaning::empty());
            let role = role.unwrap_or_else(|| Role::of_metric(meaning, phase, name));
            let start = self.names.len();
            self.names.push_str(name);
            let name = start..self.names.len();
            self.columns.push(Column {
                figure,
                bracketed: None,
                name,
                name_hash: 0,
                stem_hash: 0,
                role,
                phase,
                names_phase: true,
                is_phase_doubtful: false,
            });
        }
    }
}
