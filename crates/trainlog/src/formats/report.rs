//! One line, read by its format: its counters and its metrics.

use super::counters::Counters;
use super::layout::{Column, Layout};
use super::role::{Counted, Phase, Role, Wording};
use super::tokens::Figure;

/// A counter, with its total where that is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count {
    pub(crate) at: u64,
    pub(crate) of: Option<u64>,
}

impl Count {
    pub(crate) fn is_complete(self) -> bool {
        self.of.is_some_and(|of| self.at >= of)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PrintedStep {
    pub(crate) count: Count,
    /// A hash of the counter's name. It is `None` for a bare number.
    pub(crate) name: Option<u64>,
    /// The phase that the line has named before the counter.
    pub(crate) phase: Option<Phase>,
    /// The counter has a total, or is plainly called a step. Others, such as `episodes_total`, may count anything.
    pub(crate) is_plain: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PrintedEpoch {
    pub(crate) figure: Figure,
    /// This is equal for prints that surely count alike. One script may count from 0 here and from 1 there.
    pub(crate) style: u64,
    /// The first value in this format.
    pub(crate) first: f64,
    /// The epoch is part of a sentence or may be a setting, so it needs the run's support.
    pub(crate) is_doubtful: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Metric<'a> {
    pub(crate) name: &'a str,
    pub(crate) name_hash: u64,
    pub(crate) stem_hash: u64,
    pub(crate) value: f64,
    /// The figure in brackets after the value, which in a loop over batches is the mean so far.
    pub(crate) bracketed: Option<f64>,
    pub(crate) role: Role,
    pub(crate) phase: Option<Phase>,
    pub(crate) names_phase: bool,
    pub(crate) is_phase_doubtful: bool,
}

impl Metric<'_> {
    /// The metric as part of an evaluation, unless it is marked as another's.
    pub(crate) fn within(self, phase: Phase) -> Self {
        if self.is_evaluated() { self } else { Self { phase: Some(phase), ..self } }
    }

    pub(crate) fn is_evaluated(&self) -> bool {
        self.phase.is_some_and(Phase::is_evaluation)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Report<'a> {
    pub(crate) template: u64,
    pub(crate) layout: &'a Layout,
    figures: &'a [Figure],
    counters: Counters,
}

impl<'a> Report<'a> {
    pub(super) fn new(template: u64, layout: &'a Layout, figures: &'a [Figure], counters: Counters) -> Self {
        Self { template, layout, figures, counters }
    }

    /// The names are the user's own, so they stay as they are.
    pub(crate) fn is_given(&self) -> bool {
        self.layout.is_given
    }

    /// The format's earlier lines were wrongly taken to count epochs.
    pub(crate) fn withdraws_epoch(&self) -> bool {
        self.counters.withdraws_epoch
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.layout.columns.is_empty()
    }

    pub(crate) fn has_results(&self) -> bool {
        self.other_columns().any(|(_, column)| column.role.is_result())
    }

    pub(crate) fn step(&self) -> Option<PrintedStep> {
        let column = &self.layout.columns[self.counters.step?];
        let figure = self.figures[column.figure];
        let at = figure.as_count()?;
        let of = figure.of.or_else(|| self.count_in(self.counters.total_steps)).filter(|&of| at <= of && of > 0);
        let name = (!column.name.is_empty()).then_some(column.name_hash);
        let is_plain = figure.of.is_some() || matches!(column.role, Role::Counter(Counted::Steps, Wording::Plain));
        Some(PrintedStep { count: Count { at, of }, name, phase: column.phase, is_plain })
    }

    pub(crate) fn epoch(&self) -> Option<PrintedEpoch> {
        let column = &self.layout.columns[self.counters.epoch?];
        let mut figure = Some(self.figures[column.figure]).filter(|figure| (0.0..1e15).contains(&figure.value))?;
        figure.of = figure.of.or_else(|| self.total_epochs());
        let kind = figure.of.unwrap_or(0).wrapping_mul(2) + u64::from(self.counters.step.is_some());
        Some(PrintedEpoch {
            figure,
            style: column.name_hash ^ kind,
            first: self.counters.first_epoch,
            is_doubtful: column.role != Role::Counter(Counted::Epochs, Wording::Plain)
                || self.layout.may_state_epoch
                || self.layout.has_settings,
        })
    }

    /// The number of epochs, if that has a column of its own.
    pub(crate) fn total_epochs(&self) -> Option<u64> {
        self.count_in(self.counters.total_epochs)
    }

    fn count_in(&self, column: Option<usize>) -> Option<u64> {
        let figure = self.figures[self.layout.columns[column?].figure];
        figure.of.or_else(|| figure.as_count())
    }

    /// A number of steps or epochs that the line states, as a print of the settings does.
    pub(crate) fn stated(&self, counted: Counted) -> Option<u64> {
        let is_stated = |role| matches!(role, Role::Counter(what, Wording::Total | Wording::Plural) if what == counted);
        let column = self.layout.columns.iter().find(|column| is_stated(column.role))?;
        self.figures[column.figure].as_count()
    }

    fn other_columns(&self) -> impl Iterator<Item = (usize, &'a Column)> + use<'a> {
        let Counters { step, epoch, .. } = self.counters;
        self.layout.columns.iter().enumerate().filter(move |(index, _)| Some(*index) != step && Some(*index) != epoch)
    }

    #[expect(clippy::cast_precision_loss)]
    pub(crate) fn metrics(&self) -> impl Iterator<Item = Metric<'a>> + use<'a> {
        let Self { layout, figures, .. } = *self;
        self.other_columns().filter(|(_, column)| column.role.is_metric()).map(move |(_, column)| {
            let figure = figures[column.figure];
            let bracketed = column.bracketed.map(|index| figures[index].value);
            let value = match figure.of {
                // `Accuracy: 98/100 (98%)`.
                Some(of) => bracketed.unwrap_or(figure.value / of as f64),
                None => bracketed.filter(|_| layout.is_averaged).unwrap_or(figure.value),
            };
            let Column { name_hash, stem_hash, role, phase, names_phase, is_phase_doubtful, .. } = *column;
            let name = layout.name(column);
            Metric { name, name_hash, stem_hash, value, bracketed, role, phase, names_phase, is_phase_doubtful }
        })
    }
}
