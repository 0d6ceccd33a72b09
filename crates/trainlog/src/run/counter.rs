//! One counter of steps: a bar, or a number in some lines. It may start again with each epoch, and several ranks may
//! print it at different speeds.

use std::cmp::Ordering;

use super::epochs::Epochs;
use crate::formats::Count;
use crate::prefix::Speaker;

/// A counter that falls by this many of its strides has started again. Ranks lag less.
const STRIDES_IN_RESTART: u64 = 5;
/// So has one that rises this often below its highest value.
const RISES_TO_FOLLOW: u8 = 4;
/// Another rank speaks for the run once it has been ahead this often without a word from the first.
const PRINTS_TO_CHANGE_SPEAKER: u8 = 64;

/// Why a counter may be the training's, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    None,
    /// It is a bar without a label that takes long, or a number that rises on a line of its own.
    Guess,
    /// It rises in reports that have no loss.
    Reports,
    /// It goes with the loss, or with the epochs, or its label or total says so.
    Training,
    /// Its total is the user's `total_steps`.
    Given,
}

/// A counter as one frame shows it.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the frame")]
pub(super) struct Sighting {
    pub(super) shape: Shape,
    pub(super) count: Count,
    pub(super) speaker: Speaker,
    pub(super) evidence: Evidence,
    pub(super) shows_loss: bool,
    /// A word or a learning rate says that the frame is the training's.
    pub(super) says_training: bool,
    /// The frame has an epoch too.
    pub(super) has_epoch: bool,
    /// A loss on a later line may belong to it: it is an unfinished bar, or a line with no results of its own.
    pub(super) is_open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// This has the hash of the counter's name, if it has one.
    Line(Option<u64>),
    Bar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Move {
    Forward,
    Restart,
    Same,
    /// The frame repeats a step that the run has passed.
    Echo,
}

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the counter")]
pub(super) struct Counter {
    pub(super) shape: Shape,
    pub(super) count: Count,
    pub(super) evidence: Evidence,
    pub(super) has_loss: bool,
    pub(super) is_open: bool,
    /// The counter starts again with each epoch.
    pub(super) is_per_epoch: bool,
    /// Its numbers so far also fit a count through all epochs, so its steps are taken as they are.
    pub(super) may_span_epochs: bool,
    /// It has turned out to count epochs, and no steps.
    pub(super) counts_epochs: bool,
    /// How often it has started again.
    pub(super) restarts: u64,
    /// The steps before the current pass.
    pub(super) offset: u64,
    /// The epoch in which the current pass runs.
    pub(super) epoch: Option<u64>,
    /// [`Epochs::changes`] when it was last seen.
    pub(super) epoch_changes: u64,
    /// The size of its last move forward.
    pub(super) stride: u64,
    /// The run prints each epoch only after its steps.
    has_late_epochs: bool,
    first: u64,
    speaker: Speaker,
    prints_of_others: u8,
    /// The first and the last of the values that have risen below `count`, and how many there were.
    behind: Option<(u64, u64, u8)>,
}

impl Counter {
    pub(super) fn new(seen: &Sighting, epochs: &Epochs) -> Self {
        // A counter that first appears inside an epoch belongs to it. One that appears before any runs through them all.
        let epoch = epochs.whole().filter(|_| seen.evidence != Evidence::Given);
        let may_span_epochs = epoch.is_some() && seen.shape != Shape::Bar && fits_all_epochs(seen.count, epochs);
        Self {
            shape: seen.shape,
            count: seen.count,
            evidence: seen.evidence,
            has_loss: seen.shows_loss,
            is_open: seen.is_open,
            is_per_epoch: epoch.is_some(),
            may_span_epochs,
            counts_epochs: false,
            restarts: 0,
            offset: if may_span_epochs { 0 } else { steps_before(epoch, seen.count) },
            epoch,
            epoch_changes: epochs.changes,
            stride: seen.count.at.min(1000),
            has_late_epochs: epochs.current().is_none(),
            first: seen.count.at,
            speaker: seen.speaker,
            prints_of_others: 0,
            behind: None,
        }
    }

    pub(super) fn is_seen_in(&self, seen: &Sighting) -> bool {
        let Count { at, of } = seen.count;
        // Some lines may give the total and others not.
        let goes_on = matches!(self.shape, Shape::Line(Some(_)))
            && (of.is_none() || self.count.of.is_none())
            && (self.count.at..=self.count.of.unwrap_or(u64::MAX)).contains(&at);
        self.shape == seen.shape && (self.count.of == of || goes_on)
    }

    /// The step, counted through all epochs.
    pub(super) fn position(&self) -> u64 {
        self.offset.saturating_add(self.count.at)
    }

    /// Whether the pass is over, allowing for steps that are never printed.
    pub(super) fn has_finished_pass(&self) -> bool {
        let unprinted = if self.shape == Shape::Bar { self.stride.saturating_mul(2) } else { self.stride };
        self.count.of.is_some_and(|of| self.count.at.saturating_add(unprinted.max(1)) >= of)
    }

    pub(super) fn advance(&mut self, seen: &Sighting, epochs: &Epochs) -> Move {
        let at = seen.count.at;
        if self.is_from_other_rank(seen) {
            return if at == self.count.at && !seen.shows_loss { Move::Same } else { Move::Echo };
        }
        // Some bars are drawn once before their label has the epoch.
        if seen.has_epoch && self.has_late_epochs && self.restarts == 0 && self.count.at <= 1 {
            *self = Self { evidence: self.evidence, ..Self::new(&Sighting { count: self.count, ..*seen }, epochs) };
        }
        let is_new_epoch = self.epoch_changes != epochs.changes;
        let movement = match at.cmp(&self.count.at) {
            Ordering::Greater => Move::Forward,
            // A run that prints one line in each epoch shows the same step each time.
            Ordering::Equal if is_new_epoch && self.is_per_epoch && self.is_new_line(seen) => Move::Restart,
            Ordering::Equal => Move::Same,
            Ordering::Less => self.fall(seen, is_new_epoch),
        };
        if self.may_span_epochs {
            self.settle_span(seen.count, movement, epochs);
        }
        match movement {
            Move::Echo => return movement,
            Move::Restart => self.restart(epochs),
            Move::Forward => {
                self.stride = at.abs_diff(self.count.at);
                // A counter that keeps rising across a new epoch is not per epoch after all.
                if is_new_epoch && self.count.at > 0 && self.restarts == 0 && self.is_per_epoch {
                    self.is_per_epoch = false;
                    self.offset = 0;
                }
            }
            Move::Same if at == 0 && !self.has_late_epochs => self.epoch = epochs.whole(),
            Move::Same => {}
        }
        if seen.has_epoch {
            self.epoch = epochs.whole();
        }
        // The epoch of a heading has not reached a bar that is only drawn once more.
        if movement != Move::Same || at == 0 {
            self.epoch_changes = epochs.changes;
            self.behind = None;
        }
        self.count = Count { at, of: seen.count.of.or(self.count.of) };
        self.evidence = self.evidence.max(seen.evidence);
        self.has_loss |= seen.shows_loss;
        self.is_open = seen.is_open;
        movement
    }

    /// A count that goes on in the next epoch spans them all. One that starts again, or outruns its epoch, does not.
    fn settle_span(&mut self, count: Count, movement: Move, epochs: &Epochs) {
        match movement {
            Move::Echo | Move::Same => {}
            Move::Forward if self.epoch_changes != epochs.changes => self.may_span_epochs = false,
            Move::Forward if fits_all_epochs(Count { of: self.count.of, ..count }, epochs) => {}
            Move::Forward | Move::Restart => {
                self.may_span_epochs = false;
                self.offset = steps_before(self.epoch, self.count);
            }
        }
    }

    /// A bar is drawn again after each print, with the same count.
    fn is_new_line(&self, seen: &Sighting) -> bool {
        if seen.count.at == 0 {
            return self.shape != Shape::Bar && seen.shows_loss;
        }
        self.shape != Shape::Bar || !self.is_open || (seen.has_epoch && self.count.is_complete())
    }

    /// Where every rank prints its steps, rank 0 speaks for all, or else the first to do so.
    fn is_from_other_rank(&mut self, seen: &Sighting) -> bool {
        let is_other = seen.speaker != self.speaker && ![seen.speaker, self.speaker].contains(&Speaker::Unknown);
        if is_other && seen.speaker != Speaker::Rank(0) && self.prints_of_others < PRINTS_TO_CHANGE_SPEAKER {
            self.prints_of_others += u8::from(seen.count.at != self.count.at);
            return true;
        }
        self.prints_of_others = 0;
        if seen.speaker != Speaker::Unknown {
            self.speaker = seen.speaker;
        }
        false
    }

    /// A lower value is a new pass, a rank that lags, or a return to a checkpoint.
    fn fall(&mut self, seen: &Sighting, is_new_epoch: bool) -> Move {
        let at = seen.count.at;
        let drop = self.count.at - at;
        let start = self.first.max(self.stride);
        let is_far_back = match (self.shape, self.count.of) {
            (Shape::Bar, Some(of)) => at <= 1 && drop >= of / 2,
            (Shape::Bar, None) => at <= 1,
            (Shape::Line(_), _) => at <= start && drop / STRIDES_IN_RESTART >= self.stride.max(1),
        };
        if (is_new_epoch && (seen.has_epoch || at <= drop)) || (at <= start && self.has_finished_pass()) || is_far_back
        {
            return Move::Restart;
        }
        let (from, rises) = match self.behind {
            Some((from, last, rises)) if at >= last => (from, rises + u8::from(at > last)),
            _ => (at, 1),
        };
        self.behind = Some((from, at, rises));
        match rises {
            ..RISES_TO_FOLLOW => Move::Echo,
            _ if from <= start => Move::Restart,
            _ => Move::Forward,
        }
    }

    fn restart(&mut self, epochs: &Epochs) {
        let epoch = epochs.whole().map(|epoch| epoch.saturating_add(self.has_late_epochs.into()));
        let passes = epoch.zip(self.epoch).map_or(1, |(now, before)| now.saturating_sub(before).max(1));
        self.is_per_epoch |= epochs.current().is_some();
        let steps_of_pass =
            self.count.of.filter(|_| self.is_per_epoch).map_or(self.count.at, |of| of.saturating_mul(passes));
        self.offset = self.offset.saturating_add(steps_of_pass.max(1));
        self.restarts += 1;
        self.epoch = epoch;
    }
}

/// The steps before `epoch`, if `count` is of one epoch.
fn steps_before(epoch: Option<u64>, count: Count) -> u64 {
    epoch.map_or(0, |epoch| (epoch - 1).saturating_mul(count.of.unwrap_or(0)))
}

/// Whether the total of `count` may be that of all epochs, with its step in the share of the current one.
fn fits_all_epochs(count: Count, epochs: &Epochs) -> bool {
    let (Some(of), Some(epoch), Some(total)) = (count.of, epochs.whole(), epochs.total()) else { return false };
    let share = of / total;
    total > 1 && of.is_multiple_of(total) && ((epoch - 1) * share..=epoch * share).contains(&count.at)
}
