//! Counting epochs from 1, whether the run counts from 0, from 1 or in fractions, or differently in different lines.

use crate::formats::dialects::EpochCounting;
use crate::formats::{Count, PrintedEpoch};

const MAX_STYLES: usize = 8;
/// The epoch before the current one is taken for a rank that lags, until it has been printed this often in a row.
const REPEATS_TO_GO_BACK: u8 = 3;

/// What kind of line an epoch stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EpochSource {
    Training,
    /// An evaluation may be of an earlier epoch's model.
    Evaluation,
    /// Any other line may be a setting or a remark.
    Mention,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Epochs {
    current: Option<u64>,
    total: Option<u64>,
    kind: EpochKind,
    /// The bits of the last fractional epoch.
    pub(super) printed_fraction: u64,
    /// For each style of print, the 1 that it lacks if it counts from 0.
    bases: Vec<(u64, u64)>,
    last_base: u64,
    /// How many times the whole epoch has changed.
    pub(super) changes: u64,
    first: Option<u64>,
    /// The epochs of earlier folds or stages.
    earlier: u64,
    lagging_prints: u8,
    /// The run prints each epoch only after its figures.
    pub(super) are_printed_late: bool,
    /// In such a run, the current epoch has been printed.
    is_closed: bool,
    /// The epoch in the last line with figures, if that may have been a heading.
    pub(super) last_heading: Option<PrintedEpoch>,
    /// A number of epochs among the settings. It is not shown, since it may be of anything, but can settle a doubt.
    pub(super) stated: Option<u64>,
    /// A total from a bar over the epochs, or from a line of its own.
    pub(super) other_total: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum EpochKind {
    /// The epochs are only counted by a bar, if at all.
    #[default]
    Unprinted,
    Whole,
    /// The number is that of the epochs that are done, as `0.25` is.
    Fractional,
}

impl Epochs {
    /// Returns false if the line lags behind the run, as that of a slower rank does.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub(super) fn see(&mut self, printed: PrintedEpoch, counting: EpochCounting, source: EpochSource) -> bool {
        let value = printed.figure.value.ceil() as u64;
        if !printed.figure.is_whole || counting == EpochCounting::Fractional || self.kind == EpochKind::Fractional {
            if source != EpochSource::Mention {
                self.kind = EpochKind::Fractional;
                self.printed_fraction = printed.figure.value.to_bits();
                self.current = Some(value.max(1));
                self.first = self.first.or(self.current);
                self.total = printed.figure.of.or(self.total);
            }
            return true;
        }
        let printed_before = self.current.filter(|_| self.kind == EpochKind::Whole);
        let base = self.base(printed, value, counting, printed_before);
        let epoch = value + base;
        if value == 0 && source != EpochSource::Mention {
            self.remember(printed.style, base);
        }
        let is_accepted = match (printed_before, source) {
            (None, EpochSource::Mention) => value <= 1 && !printed.is_doubtful,
            (Some(current), EpochSource::Mention) => (current..=current + 1).contains(&epoch),
            (Some(current), EpochSource::Evaluation) => epoch >= current,
            (Some(current), EpochSource::Training) if epoch + 1 == current && Some(current) != self.total() => {
                self.lagging_prints += 1;
                if self.lagging_prints < REPEATS_TO_GO_BACK {
                    return false;
                }
                true
            }
            _ => true,
        };
        if is_accepted {
            self.kind = EpochKind::Whole;
            self.remember(printed.style, base);
            self.go_to(epoch);
            if let Some(total) = printed.figure.of {
                self.total =
                    Some(total.saturating_add(u64::from(base == 1 && self.is_last_number(total, value, counting))));
            }
        }
        true
    }

    /// The training reports. A first `Epoch 7` right before that was the heading of a resumed run, and no setting.
    pub(super) fn confirm_heading(&mut self) {
        if let Some(heading) = self.last_heading.take().filter(|_| self.current.is_none()) {
            self.see(heading, EpochCounting::Unknown, EpochSource::Training);
        }
    }

    /// The epoch that has just been printed is over, and its figures came before.
    pub(super) fn close(&mut self) {
        self.is_closed = self.whole().is_some();
        self.are_printed_late |= self.is_closed;
    }

    /// The training reports. If its epoch was closed, the next has begun. Returns whether it has.
    pub(super) fn begin_next(&mut self) -> bool {
        let Some(closed) = self.current.filter(|_| self.is_closed && !self.is_last()) else { return false };
        self.go_to(closed.saturating_add(1));
        true
    }

    /// What was taken for the epoch was none.
    pub(super) fn forget(&mut self) {
        *self = Self { changes: self.changes, stated: self.stated, ..Self::default() };
    }

    /// A number without a name counts the epochs. It is taken as it is, unless that is 0.
    pub(super) fn see_bare(&mut self, count: Count) {
        self.total = count.of;
        self.go_to(count.at.max(1));
    }

    /// A bar over the epochs counts those that are done. Printed epochs are preferred to it.
    pub(super) fn see_bar(&mut self, done: Count) {
        self.other_total = done.of;
        if self.kind == EpochKind::Unprinted {
            self.go_to(done.at.saturating_add(1).min(done.of.unwrap_or(u64::MAX)));
        }
    }

    /// 1 if this style of print counts from 0, and 0 otherwise.
    fn base(&self, printed: PrintedEpoch, value: u64, counting: EpochCounting, current: Option<u64>) -> u64 {
        if value == 0 || counting == EpochCounting::FromZeroToLast {
            return 1;
        }
        if let Some(&(_, base)) = self.bases.iter().find(|(style, _)| *style == printed.style) {
            return base;
        }
        let has_total_one_short = printed.figure.of.is_some_and(|of| self.stated == of.checked_add(1));
        match current {
            _ if has_total_one_short || printed.first == 0.0 => 1,
            Some(current) if value == current || value == 1 => 0,
            Some(current) if value + 1 == current => 1,
            Some(_) => self.last_base,
            None => u64::from(printed.first > 1.0 && counting == EpochCounting::UsuallyFromZero),
        }
    }

    fn remember(&mut self, style: u64, base: u64) {
        self.last_base = base;
        if let Some(known) = self.bases.iter_mut().find(|(known, _)| *known == style) {
            known.1 = base;
            return;
        }
        if self.bases.len() == MAX_STYLES {
            self.bases.remove(0);
        }
        self.bases.push((style, base));
    }

    /// Whether the total in a count from 0 is the number of the last epoch, as in `0/299`, and not that of all.
    fn is_last_number(&self, total: u64, value: u64, counting: EpochCounting) -> bool {
        let is_one_short_of_round = (total % 10 == 9 || total % 25 == 24) && self.stated != Some(total);
        counting == EpochCounting::FromZeroToLast
            || value >= total
            || self.stated == total.checked_add(1)
            || is_one_short_of_round
    }

    fn go_to(&mut self, epoch: u64) {
        self.lagging_prints = 0;
        if self.current == Some(epoch) {
            return;
        }
        if let Some(last) = self.current.filter(|&last| epoch < last) {
            self.earlier = self.earlier.saturating_add(last);
        }
        self.is_closed = false;
        self.current = Some(epoch);
        self.first = self.first.or(self.current);
        self.changes += 1;
    }

    pub(super) fn current(&self) -> Option<u64> {
        self.current
    }

    /// The current epoch, unless the run prints fractions.
    pub(super) fn whole(&self) -> Option<u64> {
        self.current.filter(|_| self.kind != EpochKind::Fractional)
    }

    /// The current epoch, counted through all folds and stages.
    pub(super) fn position(&self) -> Option<u64> {
        self.whole().map(|epoch| epoch.saturating_add(self.earlier))
    }

    pub(super) fn total(&self) -> Option<u64> {
        self.total.or(self.other_total).filter(|&total| Some(total) >= self.current && total > 0)
    }

    pub(super) fn is_last(&self) -> bool {
        self.current.is_some() && self.current == self.total()
    }

    /// Whether the run began at a later epoch than the first, and has reached the last.
    pub(super) fn resumed_to_the_end(&self) -> bool {
        self.first > Some(1) && self.is_last()
    }
}
