//! What the lines of one format have shown so far: which figures count, and whether the lines report on the training.

use std::cmp::Ordering;

use super::counters::{Counters, History, Trend};
use super::layout::{Column, Layout};
use super::report::Report;
use super::role::{Counted, LossKind, Phase, Place, Role, Wording};
use super::tokens::Figure;

/// The first lines of a format are kept until it proves to be a report.
const MAX_HELD_LINES: usize = 3;
/// The counters are chosen anew after each of so many lines.
const FIRST_LINES: u32 = 4;

/// `Note` is what the caller needs to read a held line later.
#[derive(Clone, Debug)]
pub(crate) struct Format<Note> {
    pub(super) template: u64,
    pub(super) layout: Layout,
    lines: u32,
    trends: Vec<Trend>,
    counters: Counters,
    is_report: bool,
    held: Vec<(Vec<Figure>, Note)>,
}

impl<Note> Default for Format<Note> {
    fn default() -> Self {
        let counters = Counters::default();
        Self {
            template: 0,
            layout: Layout::default(),
            lines: 0,
            trends: Vec::new(),
            counters,
            is_report: false,
            held: Vec::new(),
        }
    }
}

impl<Note> Format<Note> {
    /// Forgets all lines, for a new layout.
    pub(super) fn reset(&mut self, template: u64) {
        self.template = template;
        self.lines = 0;
        self.trends.clear();
        self.counters = Counters::default();
        self.is_report = false;
        self.held.clear();
    }

    /// Learns from one more line. With `is_bar`, a progress bar counts the steps, so no column does.
    pub(super) fn learn(&mut self, figures: &[Figure], is_bar: bool) {
        let values = self.layout.columns.iter().map(|column| figures[column.figure].value);
        self.lines = self.lines.saturating_add(1);
        // A line in which only the step has risen teaches little, and most lines are such.
        let mut has_news = self.lines <= FIRST_LINES;
        if self.lines == 1 {
            self.trends.extend(values.map(Trend::starting_at));
        } else {
            for (index, (trend, value)) in self.trends.iter_mut().zip(values).enumerate() {
                let expected = if Some(index) == self.counters.step { Ordering::Greater } else { Ordering::Equal };
                has_news |= trend.add(value) != expected && !self.layout.columns[index].role.is_metric();
            }
        }
        self.counters.withdraws_epoch = false;
        if has_news && self.layout.has(|role| !role.is_metric() || role == Role::Other) {
            self.counters = self.history(figures).choose_counters(is_bar, self.counters);
        }
    }

    /// The number of tokens in each report, if a line has several.
    pub(crate) fn period(&self) -> Option<usize> {
        self.layout.period
    }

    pub(crate) fn report<'a>(&'a self, figures: &'a [Figure]) -> Report<'a> {
        Report::new(self.template, &self.layout, figures, self.counters)
    }

    /// Keeps a line that is not known to be a report yet.
    pub(crate) fn hold(&mut self, figures: &[Figure], note: Note) {
        if self.held.len() < MAX_HELD_LINES
            && self.layout.has(|role| role.is_result() || role == Role::Best)
            && !self.layout.has_settings
        {
            self.held.push((figures.to_vec(), note));
        }
    }

    pub(crate) fn take_held(&mut self) -> Vec<(Vec<Figure>, Note)> {
        std::mem::take(&mut self.held)
    }

    fn history<'a>(&'a self, figures: &'a [Figure]) -> History<'a> {
        History { layout: &self.layout, trends: &self.trends, figures, is_first_line: self.is_first_line() }
    }
}

/// Telling reports from the other lines, which are full of named numbers too.
impl<Note> Format<Note> {
    /// `has_begun` is set once the run has trained or begun to evaluate.
    ///
    /// A single line with unknown names is taken on trial only while `trial_names` lasts. Text that a model generates has
    /// endless such names, which would leave no room for the real ones.
    pub(crate) fn is_report(&mut self, figures: &[Figure], has_begun: bool, trial_names: &mut usize) -> bool {
        self.is_report = self.is_report
            || self.layout.is_given
            || self.repeats_as_report(figures, has_begun)
            || (!self.layout.has_settings && self.reads_as_report(figures, has_begun));
        if !self.is_report
            && has_begun
            && self.may_be_result(figures)
            && let Some(left) = trial_names.checked_sub(self.trends.len())
        {
            *trial_names = left;
            self.is_report = true;
        }
        self.is_report
    }

    /// Whether the format has had more than one line, or has a counter. Otherwise its line may be the run's last words.
    pub(crate) fn is_routine(&self) -> bool {
        self.counter_columns().next().is_some() || !self.is_first_line()
    }

    fn is_first_line(&self) -> bool {
        self.lines <= 1
    }

    /// `MPJPE: 43.09` may be a result, although nothing is known of its name.
    fn may_be_result(&self, figures: &[Figure]) -> bool {
        let is_result = |column: &Column| {
            let Figure { is_whole, is_precise, .. } = figures[column.figure];
            column.role == Role::Other && (is_precise || (!is_whole && column.phase.is_some_and(Phase::is_evaluation)))
        };
        let is_plain = !self.layout.has_settings && !self.layout.is_about_item;
        is_plain && self.layout.columns.iter().any(is_result)
    }

    /// The next line will show whether a number before the figures is a counter.
    fn may_have_bare_counter(&self) -> bool {
        self.is_first_line() && self.layout.columns.first().is_some_and(|it| it.role == Role::Bare(Place::SetApart))
    }

    fn counter_columns(&self) -> impl Iterator<Item = usize> {
        self.counters.step.into_iter().chain(self.counters.epoch)
    }

    /// A format with a rising counter is a report, whatever its figures are called. So is one whose figures change
    /// while the run trains.
    fn repeats_as_report(&self, figures: &[Figure], has_begun: bool) -> bool {
        if self.counter_columns().next().is_none() {
            let is_expected = has_begun || self.layout.has_known_result();
            let is_plain = !self.layout.is_about_item && !self.layout.has_settings;
            let history = self.history(figures);
            return is_expected && is_plain && history.has_varying_result() && !history.may_prove_counter();
        }
        self.counter_columns().any(|index| {
            let is_named =
                matches!(self.layout.columns[index].role, Role::Counter(_, wording) if wording != Wording::InSentence);
            self.trends[index].rises > 0 && (is_named || self.history(figures).has_varying_result())
        })
    }

    /// Judges a single line by its names, since the second may be an hour away.
    fn reads_as_report(&self, figures: &[Figure], has_begun: bool) -> bool {
        let has_counter = self.counter_columns().next().is_some();
        if !has_counter && (self.layout.is_about_item || (!has_begun && self.may_have_bare_counter())) {
            return false;
        }
        self.layout.columns.iter().any(|column| {
            let Figure { is_whole, is_precise, of, .. } = figures[column.figure];
            let is_decimal = !is_whole || of.is_some();
            let is_evaluated = column.phase.is_some_and(Phase::is_evaluation);
            match column.role {
                Role::Loss(kind) if kind <= LossKind::Mean => has_counter || is_decimal,
                Role::Loss(_) | Role::Score if has_counter => is_decimal || has_begun || self.counters.step.is_some(),
                Role::Loss(_) | Role::Score => is_precise || (is_decimal && has_begun),
                Role::Other => has_counter && (is_precise || (is_evaluated && is_decimal)),
                Role::Optimizer => has_counter && has_begun,
                Role::Counter(Counted::Epochs, Wording::Plain) => of.is_some(),
                Role::Counter(_, Wording::Plain) => of.is_some() && self.layout.ends_in_figure,
                _ => false,
            }
        })
    }
}
