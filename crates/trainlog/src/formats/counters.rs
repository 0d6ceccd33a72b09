//! Choosing the columns of a format that count: by their names and places at first, and then by how they have moved.

use std::cmp::Ordering;

use super::layout::{Column, Layout};
use super::role::{Counted, LossKind, Phase, Place, Role, Wording};
use super::tokens::Figure;

/// A counter with no name must rise this many times for each time that it falls. The ranks of a launcher do not.
const RISES_PER_FALL: u32 = 8;
/// A rising number above this is a time in seconds.
const MAX_BARE_COUNTER: f64 = 1e9;
/// A counter with no name and a higher total counts steps.
const MAX_BARE_EPOCHS: u64 = 2000;

/// How one column has moved from line to line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trend {
    first: f64,
    last: f64,
    pub(super) rises: u32,
    falls: u32,
    holds: u32,
    has_risen_by_one: bool,
}

impl Trend {
    pub(super) fn starting_at(value: f64) -> Self {
        Self { first: value, last: value, rises: 0, falls: 0, holds: 0, has_risen_by_one: false }
    }

    /// Returns how the value compares with the last.
    pub(super) fn add(&mut self, value: f64) -> Ordering {
        let change = value.partial_cmp(&self.last).unwrap_or(Ordering::Equal);
        let count = match change {
            Ordering::Greater => &mut self.rises,
            Ordering::Less => &mut self.falls,
            Ordering::Equal => &mut self.holds,
        };
        *count = count.saturating_add(1);
        self.has_risen_by_one |= change == Ordering::Greater && value <= self.last + 1.0;
        self.last = value;
        change
    }

    fn has_varied(self) -> bool {
        self.rises > 0 || self.falls > 0
    }

    fn keeps_rising(self, least: u32) -> bool {
        self.rises >= least.max(self.falls.saturating_mul(RISES_PER_FALL))
    }

    /// Whether this column mostly stands still or jumps about, while `other` rises.
    fn is_outrun_by(self, other: Self) -> bool {
        let is_slower = self.holds > 0 && other.rises > self.rises.saturating_mul(2);
        let is_erratic = self.falls > 1 && self.rises < self.falls.saturating_mul(2);
        is_slower || (is_erratic && other.falls == 0 && other.rises > 0)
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
    /// The column that earlier lines were taken to count epochs with has turned out to count steps.
    pub(super) withdraws_epoch: bool,
}

/// Why a column may count steps, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// `Generation 7`, which has risen while some result has varied.
    Rises,
    /// `[7]`, likewise.
    RisesApart,
    /// `steps: 7`.
    Plural,
    Episode,
    /// The fraction in `[1/25] step 7`, which more often counts epochs.
    FractionBeforeName,
    /// The second number in `[1, 700]`.
    AfterEpoch,
    Name,
    Fraction,
    NameAndTotal,
}

/// The lines of a format so far.
pub(super) struct History<'a> {
    pub(super) layout: &'a Layout,
    pub(super) trends: &'a [Trend],
    /// The figures of the last line.
    pub(super) figures: &'a [Figure],
    pub(super) is_first_line: bool,
}

/// One column, with all that is known of it.
#[derive(Clone, Copy)]
struct ColumnHistory {
    index: usize,
    role: Role,
    has_name: bool,
    phase: Option<Phase>,
    figure: Figure,
    trend: Trend,
}

impl ColumnHistory {
    fn is_around(self, epoch: Self) -> bool {
        self.index < epoch.index && self.trend.rises <= epoch.trend.rises && (self.has_name || self.trend.holds > 0)
    }
}

impl History<'_> {
    /// With `is_bar`, a progress bar counts the steps, so no column does. `before` is the last choice.
    pub(super) fn choose_counters(&self, is_bar: bool, before: Counters) -> Counters {
        let restated = self.find_restated_epoch().map(|column| column.index);
        let mut step = if is_bar { None } else { self.find_step(restated) };
        let mut epoch = self.find_named_epoch().or_else(|| self.find_slower_counter(step, is_bar));
        if epoch.is_none() && step.is_some_and(|step| self.looks_like_epoch(step)) {
            epoch = step.take();
        }
        let [step_index, epoch_index] = [step, epoch].map(|column| column.map(|column| column.index));
        Counters {
            step: step_index,
            total_steps: self.find_total(Counted::Steps, step_index),
            epoch: epoch_index,
            total_epochs: restated.or_else(|| self.find_total(Counted::Epochs, epoch_index)),
            first_epoch: epoch.map_or(0.0, |epoch| epoch.trend.first),
            withdraws_epoch: before.epoch.is_some() && before.epoch == step_index,
        }
    }

    /// Whether the first column has only risen so far, and so may yet prove to be a counter.
    pub(super) fn may_prove_counter(&self) -> bool {
        let has_only_risen = |trend: Trend| trend.rises == 1 && trend.falls == 0 && trend.holds == 0;
        self.columns().next().is_some_and(|first| matches!(first.role, Role::Bare(_)) && has_only_risen(first.trend))
    }

    /// Whether some measurement differs from line to line.
    pub(super) fn has_varying_result(&self) -> bool {
        self.columns().any(|column| {
            let is_measured = match column.role {
                Role::Loss(_) | Role::Score => true,
                Role::Other | Role::Best => !column.figure.is_whole,
                _ => false,
            };
            is_measured && column.trend.has_varied()
        })
    }

    fn columns(&self) -> impl DoubleEndedIterator<Item = ColumnHistory> {
        self.layout.columns.iter().zip(self.trends).enumerate().map(|(index, (column, &trend))| ColumnHistory {
            index,
            role: column.role,
            has_name: !column.name.is_empty(),
            phase: column.phase,
            figure: self.figures[column.figure],
            trend,
        })
    }

    /// Takes the column with the best claim. Of equals it is the first that has a name, or the last that has none.
    fn find_step(&self, taken: Option<usize>) -> Option<ColumnHistory> {
        let claims = self
            .columns()
            .filter(|column| Some(column.index) != taken)
            .filter_map(|column| Some((column, self.claim_to_count_steps(column)?)));
        let best = claims.reduce(|(best, best_claim), (next, claim)| {
            // In `[3][50/50]` the second column stands still if it is printed once in each epoch.
            let follows_epoch = best.index + 1 == next.index && best.role == Role::Bare(Place::SetApart);
            let has_better_claim =
                claim > best_claim || (claim == best_claim && next.role == Role::Bare(Place::SetApart));
            let wins = best.trend.is_outrun_by(next.trend)
                || (has_better_claim && (follows_epoch || !next.trend.is_outrun_by(best.trend)));
            if wins { (next, claim) } else { (best, best_claim) }
        });
        best.map(|(column, _)| column)
    }

    fn claim_to_count_steps(&self, column: ColumnHistory) -> Option<Claim> {
        let ColumnHistory { index, role, figure, trend, .. } = column;
        if role.is_metric() && (role != Role::Other || index > 1) {
            return None;
        }
        let at = figure.as_count()?;
        let is_fraction = figure.of.is_some_and(|of| at <= of);
        let (before, after) = self.layout.columns.split_at(index);
        let is_epoch = |it: &Column| matches!(it.role, Role::Counter(Counted::Epochs, _) | Role::Bare(Place::SetApart));
        let follows_epoch = before.last().is_some_and(is_epoch);
        let has_loss = || self.layout.has(|role| matches!(role, Role::Loss(_)));
        let is_length = || trend.falls > 0 || (trend.rises == 0 && trend.holds > 0 && !has_loss());
        let has_result = || self.layout.has_known_result();
        match role {
            Role::Counter(Counted::Epochs, _) => None,
            Role::Counter(Counted::Steps, _) if is_fraction => Some(Claim::NameAndTotal),
            // A file that is rewritten goes through its steps again.
            Role::Counter(Counted::Steps, Wording::Plain) if self.layout.is_given => Some(Claim::Name),
            // Beside a result for each epoch, `steps` may be the length of that epoch.
            Role::Counter(..) if is_length() && self.has_line_per_epoch() => None,
            Role::Counter(Counted::Steps, Wording::Plain | Wording::InSentence) => Some(Claim::Name),
            Role::Counter(Counted::Episodes, Wording::Plain | Wording::InSentence) => Some(Claim::Episode),
            Role::Counter(_, Wording::Plural) if self.is_first_line => {
                (has_result() && !self.sums_up_epoch()).then_some(Claim::Plural)
            }
            Role::Counter(..) => (trend.rises > 0).then_some(Claim::Plural),
            // The last frame of an evaluation's bar may stand before a report of the training.
            Role::Bare(_) if column.phase.is_some_and(Phase::is_evaluation) && self.has_training_result() => None,
            // A task or a stage goes on for many epochs, and is printed before them.
            Role::Bare(_) | Role::Other if self.find_named_epoch().is_some_and(|epoch| column.is_around(epoch)) => None,
            Role::Bare(_) if is_fraction && (has_result() || follows_epoch) => {
                let precedes_name = after.iter().any(|it| it.role == Role::Counter(Counted::Steps, Wording::Plain));
                Some(if precedes_name { Claim::FractionBeforeName } else { Claim::Fraction })
            }
            Role::Bare(Place::SetApart) if follows_epoch && figure.of.is_none() && has_result() => {
                Some(Claim::AfterEpoch)
            }
            Role::Bare(Place::SetApart) => self.has_proved_counter(column).then_some(Claim::RisesApart),
            _ if before.iter().any(|it| it.role.is_result()) => None,
            _ => self.has_proved_counter(column).then_some(Claim::Rises),
        }
    }

    fn has_proved_counter(&self, column: ColumnHistory) -> bool {
        let least_rises = if self.layout.has(|role| matches!(role, Role::Loss(_))) { 1 } else { 2 };
        let is_eligible = !self.layout.is_given && column.figure.is_whole && column.figure.value < MAX_BARE_COUNTER;
        is_eligible && column.trend.keeps_rising(least_rises) && self.has_varying_result()
    }

    fn has_line_per_epoch(&self) -> bool {
        self.columns().any(|it| matches!(it.role, Role::Counter(Counted::Epochs, _)) && it.trend.holds == 0)
    }

    fn sums_up_epoch(&self) -> bool {
        self.layout.has(|role| matches!(role, Role::Counter(Counted::Epochs, _))) && self.has_evaluation()
    }

    fn has_training_result(&self) -> bool {
        self.layout.columns.iter().any(|it| it.role.is_result() && it.phase == Some(Phase::Train))
    }

    fn has_evaluation(&self) -> bool {
        self.layout.columns.iter().any(|it| it.role.is_result() && it.phase.is_some_and(Phase::is_evaluation))
    }

    /// A total has a name such as `max_steps`, and never changes.
    fn find_total(&self, counted: Counted, taken: Option<usize>) -> Option<usize> {
        let is_total = |role| match role {
            Role::Counter(what, Wording::Total) => what == counted,
            Role::Counter(Counted::Epochs, Wording::Plural) => counted == Counted::Epochs,
            _ => false,
        };
        let found = self.columns().find(|it| Some(it.index) != taken && is_total(it.role) && !it.trend.has_varied());
        found.map(|column| column.index)
    }

    fn find_named_epoch(&self) -> Option<ColumnHistory> {
        let is_plain = |it: &ColumnHistory| {
            matches!(it.role, Role::Counter(Counted::Epochs, Wording::Plain | Wording::InSentence))
        };
        let counts_in_plural = |it: &ColumnHistory| match it.role {
            Role::Counter(Counted::Epochs, _) if it.trend.rises > 0 => true,
            Role::Counter(Counted::Epochs, Wording::Plural) => {
                self.is_first_line && self.layout.has_known_result() && !self.layout.is_given
            }
            _ => false,
        };
        self.columns().find(is_plain).or_else(|| self.columns().find(counts_in_plural))
    }

    /// Finds the fraction in `Epoch 7 (7/200)`, which only repeats the epoch and gives its total.
    fn find_restated_epoch(&self) -> Option<ColumnHistory> {
        let fraction = self.columns().find(|it| matches!(it.role, Role::Bare(_)) && it.figure.of.is_some())?;
        let epoch = self.find_named_epoch().filter(|epoch| epoch.figure.of.is_none())?;
        let is_equal = (fraction.trend.first, fraction.trend.last) == (epoch.trend.first, epoch.trend.last);
        // The first step of the first epoch has the same numbers.
        let is_proven = epoch.trend.rises > 0 || !self.layout.has(Role::is_result);
        (is_equal && is_proven && fraction.trend.rises == epoch.trend.rises).then_some(fraction)
    }

    /// Finds the epoch where it is not called so. It stands before the step, and moves slower.
    fn find_slower_counter(&self, step: Option<ColumnHistory>, is_bar: bool) -> Option<ColumnHistory> {
        let end = step.map(|step| step.index).or(is_bar.then_some(self.trends.len()))?;
        self.columns().take(end).find(|column| {
            let ColumnHistory { index, role, figure, trend, .. } = *column;
            let faster = step.map(|step| step.trend).or(self.trends.get(index + 1).copied());
            let is_outrun = faster.is_some_and(|faster| faster.rises > trend.rises);
            let is_slower = trend.holds > 0 && (is_outrun || trend.holds >= trend.rises.saturating_mul(3));
            // `[1/25][5/50]`, `[1, 2000]` and `Train: 1 [5/50]` need no second line.
            let is_paired =
                step.is_some_and(|step| step.index == index + 1 && step.role == Role::Bare(Place::SetApart));
            match role {
                Role::Bare(_) if figure.of.is_some() => is_paired || is_bar || is_slower,
                Role::Bare(Place::SetApart) if is_paired => {
                    trend.rises > 0 || trend.first <= 1.0 || column.phase.is_some()
                }
                Role::Bare(_) => is_slower && trend.keeps_rising(1),
                // In `iteration 3 step 5/50`, the first rises just when the second starts again.
                Role::Counter(Counted::Steps, Wording::Plain) => {
                    is_slower && trend.rises > 0 && step.is_some_and(|step| step.trend.falls == trend.rises)
                }
                _ => false,
            }
        })
    }

    /// A lone `[3]` or `[3/100]` that counts by ones, beside the training's loss and an evaluation, counts epochs.
    /// Boosting rounds look alike, but their losses have names of their own.
    fn looks_like_epoch(&self, column: ColumnHistory) -> bool {
        let ColumnHistory { role, figure, trend, has_name, .. } = column;
        let is_own_loss = |it: &Column| {
            matches!(it.role, Role::Loss(kind) if kind <= LossKind::Mean) && !it.phase.is_some_and(Phase::is_evaluation)
        };
        matches!(role, Role::Bare(_))
            && !has_name
            && figure.of.is_none_or(|of| (2..=MAX_BARE_EPOCHS).contains(&of))
            && (trend.has_risen_by_one || (trend.rises == 0 && trend.first <= 1.0))
            && self.has_evaluation()
            && self.layout.columns.iter().any(is_own_loss)
    }
}
