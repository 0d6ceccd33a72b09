//! What the lines of one format have shown so far: which figures count, and whether the lines report on the training.

use super::layout::{Column, Layout};
use super::report::Report;
use super::role::{Counted, LossKind, Phase, Place, Role, Wording};
use super::tokens::Figure;

/// The first lines of a format are kept until it proves to be a report.
const MAX_HELD_LINES: usize = 3;
const LINES_PER_CHOICE: u32 = 8;
/// A counter with no name must rise this many times for each time that it falls. The ranks of a launcher do not.
const RISES_PER_FALL: u32 = 8;
/// A rising number above this is a time in seconds.
const MAX_BARE_COUNTER: f64 = 1e9;

/// How one column has moved from line to line.
#[derive(Clone, Copy, Debug, Default)]
struct Trend {
    first: f64,
    last: f64,
    rises: u32,
    falls: u32,
    holds: u32,
}

impl Trend {
    fn add(&mut self, value: f64) {
        let count = match value {
            _ if value > self.last => &mut self.rises,
            _ if value < self.last => &mut self.falls,
            _ => &mut self.holds,
        };
        *count = count.saturating_add(1);
        self.last = value;
    }

    fn has_varied(self) -> bool {
        self.rises > 0 || self.falls > 0
    }

    /// Whether this column mostly stands still or jumps about, while `other` rises.
    fn is_outrun_by(self, other: Self) -> bool {
        let is_slower = self.holds > 0 && other.rises > self.rises.saturating_mul(2);
        let is_erratic =
            self.falls > 1 && self.rises < self.falls.saturating_mul(2) && other.falls == 0 && other.rises > 0;
        is_slower || is_erratic
    }

    fn keeps_rising(self, least: u32) -> bool {
        self.rises >= least.max(self.falls.saturating_mul(RISES_PER_FALL))
    }
}

/// The indices of the columns that count.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counters {
    pub(super) step: Option<usize>,
    pub(super) total_steps: Option<usize>,
    pub(super) epoch: Option<usize>,
    pub(super) total_epochs: Option<usize>,
    /// The first value of the epoch's column.
    pub(super) first_epoch: f64,
}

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
        self.is_report = false;
        self.held.clear();
    }

    /// Learns from one more line. With `is_bar`, a progress bar counts the steps, so no column does.
    pub(super) fn learn(&mut self, figures: &[Figure], is_bar: bool) {
        let values = self.layout.columns.iter().map(|column| figures[column.figure].value);
        if self.trends.is_empty() {
            self.trends.extend(values.map(|value| Trend { first: value, last: value, ..Trend::default() }));
        } else {
            for (trend, value) in self.trends.iter_mut().zip(values) {
                trend.add(value);
            }
        }
        self.lines = self.lines.saturating_add(1);
        // A plainly named step does not lose its claim, so it is looked at again only now and then.
        let is_plain =
            |column: &Column| column.role.is_metric() || matches!(column.role, Role::Counter(_, Wording::Plain));
        if self.lines <= LINES_PER_CHOICE
            || self.lines.is_multiple_of(LINES_PER_CHOICE)
            || !self.layout.columns.iter().all(is_plain)
        {
            self.choose_counters(figures, is_bar);
        }
    }

    fn choose_counters(&mut self, figures: &[Figure], is_bar: bool) {
        let mut step = if is_bar { None } else { self.find_step(figures) };
        let mut epoch = self.find_named_epoch().or_else(|| self.find_bare_epoch(figures, step, is_bar));
        if epoch.is_none() && step.is_some_and(|step| self.looks_like_epoch(step, figures)) {
            epoch = step.take();
        }
        let first_epoch = epoch.map_or(0.0, |epoch| self.trends[epoch].first);
        let total_steps = self.find_total(Counted::Steps, step);
        let total_epochs = self.find_total(Counted::Epochs, epoch);
        self.counters = Counters { step, total_steps, epoch, total_epochs, first_epoch };
    }

    pub(crate) fn report<'a>(&'a self, figures: &'a [Figure]) -> Report<'a> {
        Report::new(self.template, &self.layout, figures, self.counters)
    }

    /// Keeps a line that is not known to be a report yet.
    pub(crate) fn hold(&mut self, figures: &[Figure], note: Note) {
        if self.held.len() < MAX_HELD_LINES && self.has(Role::is_result) && !self.layout.has_settings {
            self.held.push((figures.to_vec(), note));
        }
    }

    pub(crate) fn take_held(&mut self) -> Vec<(Vec<Figure>, Note)> {
        std::mem::take(&mut self.held)
    }

    fn columns(&self) -> impl DoubleEndedIterator<Item = (usize, &Column, Trend)> {
        self.layout.columns.iter().zip(&self.trends).enumerate().map(|(index, (column, trend))| (index, column, *trend))
    }

    fn has(&self, is_wanted: impl Fn(Role) -> bool) -> bool {
        self.layout.columns.iter().any(|column| is_wanted(column.role))
    }

    fn has_known_result(&self) -> bool {
        self.has(|role| matches!(role, Role::Loss(_) | Role::Score))
    }

    /// Whether some measurement differs from line to line.
    fn has_varying_result(&self, figures: &[Figure]) -> bool {
        self.columns().any(|(_, column, trend)| {
            let is_measured = column.role != Role::Other || !figures[column.figure].is_whole;
            column.role.is_result() && is_measured && trend.has_varied()
        })
    }
}

/// Choosing the columns that count.
impl<Note> Format<Note> {
    /// Takes the column with the best claim. Of equals it is the first that has a name, or the last that has none.
    fn find_step(&self, figures: &[Figure]) -> Option<usize> {
        let mut best: Option<(usize, u8, Trend)> = None;
        for (index, column, trend) in self.columns() {
            let figure = figures[column.figure];
            let Some(claim) = self.claim_to_count_steps(index, trend, figure, figures) else { continue };
            let wins = best.is_none_or(|(best, best_claim, best_trend)| {
                // A slower column that comes first counts the epochs. One that comes later may be printed once in each.
                let follows_epoch = best + 1 == index && self.layout.columns[best].role == Role::Bare(Place::SetApart);
                match () {
                    () if best_trend.is_outrun_by(trend) => true,
                    () if trend.is_outrun_by(best_trend) && !follows_epoch => false,
                    () => claim > best_claim || (claim == best_claim && column.role == Role::Bare(Place::SetApart)),
                }
            });
            if wins {
                best = Some((index, claim, trend));
            }
        }
        best.map(|(index, ..)| index)
    }

    fn claim_to_count_steps(&self, index: usize, trend: Trend, figure: Figure, figures: &[Figure]) -> Option<u8> {
        let role = self.layout.columns[index].role;
        if (role.is_metric() && (role != Role::Other || index > 1)) || figure.as_count().is_none() {
            return None;
        }
        let before = &self.layout.columns[..index];
        let follows_counter = before
            .last()
            .is_some_and(|it| matches!(it.role, Role::Counter(Counted::Epochs, _) | Role::Bare(Place::SetApart)));
        let precedes_step = || {
            self.layout.columns[index..]
                .iter()
                .any(|it| matches!(it.role, Role::Counter(Counted::Steps, Wording::Plain)))
        };
        #[expect(clippy::cast_precision_loss)]
        let is_fraction = figure.of.is_some_and(|of| figure.value <= of as f64);
        let is_learned = || {
            let least_rises = if self.has(|role| matches!(role, Role::Loss(_))) { 1 } else { 2 };
            let is_eligible = !self.layout.is_given && figure.value < MAX_BARE_COUNTER && figure.is_whole;
            is_eligible && trend.keeps_rising(least_rises) && self.has_varying_result(figures)
        };
        Some(match role {
            Role::Counter(Counted::Epochs, _) => return None,
            Role::Counter(Counted::Steps, _) if is_fraction => 9,
            Role::Bare(_) if is_fraction && (self.has_known_result() || follows_counter) => {
                if precedes_step() {
                    5
                } else {
                    8
                }
            }
            Role::Counter(Counted::Steps, Wording::Plain | Wording::InSentence) => 7,
            Role::Bare(Place::SetApart) if follows_counter && figure.of.is_none() && self.has_known_result() => 6,
            Role::Counter(Counted::Episodes, Wording::Plain | Wording::InSentence) => 4,
            // Beside a result for each epoch, `steps` may be the length of that epoch.
            Role::Counter(_, Wording::Plural) if trend.falls > 0 && self.has_line_per_epoch() => {
                return None;
            }
            Role::Counter(_, Wording::Plural)
                if self.is_first_line() && self.has_known_result() && !self.sums_up_epoch() =>
            {
                3
            }
            Role::Counter(..) if trend.rises > 0 => 3,
            Role::Bare(Place::SetApart) if is_learned() => 2,
            Role::Bare(Place::Loose) | Role::Other if before.iter().all(|it| !it.role.is_result()) && is_learned() => 1,
            _ => return None,
        })
    }

    fn has_line_per_epoch(&self) -> bool {
        self.columns().any(|(_, it, trend)| matches!(it.role, Role::Counter(Counted::Epochs, _)) && trend.holds == 0)
    }

    fn sums_up_epoch(&self) -> bool {
        self.has(|role| matches!(role, Role::Counter(Counted::Epochs, _)))
            && self.layout.columns.iter().any(|column| column.phase.is_some_and(Phase::is_evaluation))
    }

    /// A total has a name such as `max_steps`, and never changes.
    fn find_total(&self, counted: Counted, taken: Option<usize>) -> Option<usize> {
        let is_total = |role| match role {
            Role::Counter(what, Wording::Total) => what == counted,
            Role::Counter(Counted::Epochs, Wording::Plural) => counted == Counted::Epochs,
            _ => false,
        };
        let mut columns = self.columns().filter(|(index, ..)| Some(*index) != taken);
        columns.find(|(_, column, trend)| is_total(column.role) && !trend.has_varied()).map(|(index, ..)| index)
    }

    fn find_named_epoch(&self) -> Option<usize> {
        let claim = |column: &Column, trend: Trend| match column.role {
            Role::Counter(Counted::Epochs, Wording::Plain | Wording::InSentence) => Some(2),
            Role::Counter(Counted::Epochs, _) if trend.rises > 0 => Some(1),
            Role::Counter(Counted::Epochs, Wording::Plural) if self.has_known_result() && !self.layout.is_given => {
                Some(1)
            }
            _ => None,
        };
        let claims = self.columns().rev().filter_map(|(index, column, trend)| Some((index, claim(column, trend)?)));
        claims.max_by_key(|(_, claim)| *claim).map(|(index, _)| index)
    }

    /// The epoch in `[1/25][5/50]`, `[1, 2000]` and `Train: 1 [5/50]`, or any number that moves slower than the step.
    fn find_bare_epoch(&self, figures: &[Figure], step: Option<usize>, is_bar: bool) -> Option<usize> {
        let end = step.or(is_bar.then_some(self.trends.len()))?;
        let (index, column, trend) = self.columns().take(end).find(|(_, column, trend)| {
            let is_fraction = figures[column.figure].of.is_some();
            column.role == Role::Bare(Place::SetApart)
                || (matches!(column.role, Role::Bare(_)) && (is_fraction || trend.rises > 0))
        })?;
        let is_fraction = figures[column.figure].of.is_some();
        let is_beside_bare_step = step.is_some_and(|step| {
            step == index + 1 && matches!(self.layout.columns[step].role, Role::Bare(Place::SetApart))
        });
        let faster = self.trends.get(step.unwrap_or(index + 1)).map_or(0, |faster| faster.rises);
        let is_slower = trend.holds > 0 && (faster > trend.rises || trend.holds >= trend.rises.saturating_mul(3));
        let is_epoch = (is_beside_bare_step
            && (is_fraction || trend.rises > 0 || trend.first <= 1.0 || column.phase.is_some()))
            || (is_fraction && (is_bar || is_slower))
            || (is_slower && trend.keeps_rising(1));
        is_epoch.then_some(index)
    }

    /// A lone `[3/100]` beside figures of both the training and the validation counts epochs.
    fn looks_like_epoch(&self, step: usize, figures: &[Figure]) -> bool {
        let column = &self.layout.columns[step];
        let trend = self.trends[step];
        let has_phase = |is_wanted: fn(Option<Phase>) -> bool| {
            self.layout.columns.iter().any(|column| column.role.is_result() && is_wanted(column.phase))
        };
        matches!(column.role, Role::Bare(_))
            && figures[column.figure].of.is_some_and(|of| of > 1)
            && trend.first <= 1.0
            && trend.last - trend.first <= f64::from(trend.rises)
            && has_phase(|phase| phase.is_some_and(Phase::is_evaluation))
            && has_phase(|phase| !phase.is_some_and(Phase::is_evaluation))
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
        let is_plain = !self.layout.has_settings && !self.layout.is_about_item && !self.may_have_bare_counter();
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
            let is_expected = has_begun || self.has_known_result();
            let is_plain = !self.layout.is_about_item && !self.layout.has_settings;
            return is_expected && is_plain && self.has_varying_result(figures);
        }
        self.counter_columns().any(|index| {
            let is_named =
                matches!(self.layout.columns[index].role, Role::Counter(_, wording) if wording != Wording::InSentence);
            self.trends[index].rises > 0 && (is_named || self.has_varying_result(figures))
        })
    }

    /// Judges a single line by its names, since the second may be an hour away.
    fn reads_as_report(&self, figures: &[Figure], has_begun: bool) -> bool {
        let has_counter = self.counter_columns().next().is_some();
        if !has_counter && (self.layout.is_about_item || self.may_have_bare_counter()) {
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
