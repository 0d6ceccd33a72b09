//! Deciding which of a log's counters is the training's. All are followed, and compete: the one with the best evidence
//! leads, until it stands still while another goes on.

use std::cmp::Ordering;

use super::Spot;
use super::counter::{Counter, Evidence, Move, Shape, Sighting};
use super::epochs::Epochs;
use crate::formats::Count;

const MAX_COUNTERS: usize = 8;
/// A counter replaces a leader with equal evidence once it has moved this often while that has stood still.
const MOVES_TO_OVERTAKE: u8 = 2;
/// A leader is stale once this many epochs have begun without it.
const EPOCHS_TO_BE_STALE: u64 = 2;
/// It is also stale after this many losses without a step. Several ranks may print one each.
const LOSSES_TO_BE_STALE: u32 = 9;

/// What a sighting has turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StepVerdict {
    /// It is the run's step, at this position.
    Current(u64, Move),
    /// It repeats an earlier step.
    Echo,
    /// It counts the batches of an evaluation.
    Evaluation,
    Epochs,
    /// It counts something else.
    Unrelated,
}

#[derive(Clone, Copy, Debug)]
struct Candidate {
    counter: Counter,
    /// Its moves since the leader's last.
    lead: u8,
    /// [`Steps::signs_of_training`] when its pass began.
    signs_before: u64,
    /// A bar's seconds so far.
    seconds: Option<u64>,
    /// The total of another counter that counts the same.
    lent_total: Option<u64>,
    /// [`Steps::signs_of_training`] when it was last seen.
    signs_at_last: u64,
    /// An evaluation's result has come right after it.
    precedes_results: bool,
    /// It has first come when the run had gone through several epochs without it.
    is_latecomer: bool,
    /// Its count at the last evaluation.
    evaluated_at: Option<u64>,
    /// Its count at the first evaluation after a step.
    first_evaluated: Option<Count>,
    is_leader: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Steps {
    /// The counter that was seen last comes last.
    candidates: Vec<Candidate>,
    /// How many losses and new epochs the run has printed.
    signs_of_training: u64,
    /// The losses that have had no step since the leader's last.
    losses_without_step: u32,
    /// The leader has not been seen since the last of those.
    is_leader_silent: bool,
}

impl Steps {
    fn leader(&self) -> Option<&Candidate> {
        self.candidates.iter().rfind(|candidate| candidate.is_leader)
    }

    /// The leading counter, unless the run has gone on without it.
    pub(super) fn current(&self, epochs: &Epochs) -> Option<&Counter> {
        self.leader().map(|leader| &leader.counter).filter(|counter| !self.is_stale(counter, epochs))
    }

    /// Where the leader was last seen, however long ago that is.
    pub(super) fn last_position(&self) -> Option<u64> {
        self.leader().map(|leader| leader.counter.position())
    }

    pub(super) fn lent_total(&self) -> Option<u64> {
        self.leader()?.lent_total
    }

    fn is_stale(&self, leader: &Counter, epochs: &Epochs) -> bool {
        // Output that was buffered comes all at once, while the bar that it belongs to stands still.
        let may_be_buffered = leader.shape == Shape::Bar && leader.evidence >= Evidence::Training;
        // A long bar that has ended with nothing to confirm it may have been anything.
        let is_unconfirmed = leader.evidence == Evidence::Guess && leader.shape == Shape::Bar && !leader.is_open;
        // So may a count without a loss that ended before the first epoch.
        let is_from_setup = leader.evidence < Evidence::Training && leader.epoch_changes == 0 && epochs.changes > 0;
        is_unconfirmed
            || is_from_setup
            || epochs.changes - leader.epoch_changes >= EPOCHS_TO_BE_STALE
            || (self.losses_without_step >= LOSSES_TO_BE_STALE && !may_be_buffered)
    }

    /// Whether so many losses have come at this step that it cannot be theirs.
    pub(super) fn is_crowded(&self) -> bool {
        self.losses_without_step >= LOSSES_TO_BE_STALE && self.leader().is_some()
    }

    /// Whether the leader has started again, or is a bar that was first evaluated at its end, as an epoch's is.
    pub(super) fn may_have_more_passes(&self) -> bool {
        self.leader().is_some_and(|Candidate { counter, first_evaluated, .. }| {
            counter.restarts > 0 || (counter.shape == Shape::Bar && first_evaluated.is_some_and(Count::is_complete))
        })
    }

    /// Whether `count` may be the leader's next.
    pub(super) fn may_continue(&self, count: Count) -> bool {
        self.leader()
            .is_none_or(|it| it.counter.count.of == count.of && (count.of.is_some() || count.at >= it.counter.count.at))
    }

    /// `is_nested` is set for a bar that is drawn below another.
    pub(super) fn see(&mut self, seen: &Sighting, is_nested: bool, epochs: &Epochs) -> StepVerdict {
        let movement = self.follow(seen, epochs);
        let Some((this, others)) = self.candidates.split_last_mut() else { return StepVerdict::Unrelated };
        if seen.shape == Shape::Bar && !is_nested {
            // The bar has taken the place of any other on the screen.
            for other in others.iter_mut().filter(|other| other.counter.shape == Shape::Bar) {
                other.counter.is_open = false;
            }
        }
        this.signs_at_last = self.signs_of_training;
        if movement == Move::Restart {
            // A count that comes again after a loss or a new epoch is the loop over an epoch's batches.
            let may_be_loop = seen.shape == Shape::Bar || seen.evidence >= Evidence::Reports;
            if may_be_loop && self.signs_of_training > this.signs_before && !this.precedes_results {
                this.counter.evidence = this.counter.evidence.max(Evidence::Training);
            }
            this.signs_before = self.signs_of_training;
        }
        match movement {
            _ if this.counter.counts_epochs => StepVerdict::Epochs,
            Move::Echo => StepVerdict::Echo,
            _ if this.is_leader => self.lead(movement),
            _ => self.challenge(seen, movement, epochs),
        }
    }

    /// Moves the counter of `seen`, and puts it last.
    fn follow(&mut self, seen: &Sighting, epochs: &Epochs) -> Move {
        let is_same = |it: &Candidate| it.counter.is_seen_in(seen);
        let has_same_total = |it: &Candidate| is_same(it) && it.counter.count.of == seen.count.of;
        let found = self.candidates.iter().rposition(has_same_total);
        let Some(at) = found.or_else(|| self.candidates.iter().rposition(is_same)) else {
            if self.candidates.len() == MAX_COUNTERS {
                self.candidates.remove(usize::from(self.candidates[0].is_leader));
            }
            let counter = Counter::new(seen, epochs);
            let signs_before = self.signs_of_training;
            self.candidates.push(Candidate {
                counter,
                lead: 0,
                signs_before,
                seconds: None,
                lent_total: None,
                signs_at_last: signs_before,
                precedes_results: false,
                evaluated_at: None,
                first_evaluated: None,
                is_latecomer: epochs.changes > EPOCHS_TO_BE_STALE,
                is_leader: false,
            });
            return Move::Forward;
        };
        let movement = self.candidates[at].counter.advance(seen, epochs);
        self.candidates[at..].rotate_left(1);
        movement
    }

    /// The last candidate leads, and has been seen.
    fn lead(&mut self, movement: Move) -> StepVerdict {
        let Some((this, others)) = self.candidates.split_last_mut() else { return StepVerdict::Unrelated };
        this.is_leader = true;
        for other in others {
            other.is_leader = false;
            // A bar that moves in step with a line counts the same, and has the total.
            let bar = &mut other.counter;
            if bar.shape == Shape::Bar && this.counter.shape != Shape::Bar && other.lead > 0 && !bar.counts_epochs {
                let is_in_step = bar.count.at >= 2 && bar.count.at.abs_diff(this.counter.count.at) <= bar.stride.max(1);
                if is_in_step {
                    bar.evidence = bar.evidence.max(this.counter.evidence);
                    bar.has_loss |= this.counter.has_loss;
                    this.lent_total = bar.count.of;
                }
            }
            if movement != Move::Same {
                other.lead = 0;
            }
        }
        if movement != Move::Same {
            self.losses_without_step = 0;
        }
        self.is_leader_silent = false;
        StepVerdict::Current(this.counter.position(), movement)
    }

    /// The last candidate has been seen, and does not lead.
    fn challenge(&mut self, seen: &Sighting, movement: Move, epochs: &Epochs) -> StepVerdict {
        let leader = self.current(epochs).copied();
        let Some(this) = self.candidates.last_mut() else { return StepVerdict::Unrelated };
        this.lead = this.lead.saturating_add(u8::from(movement != Move::Same));
        let Candidate { counter, lead, is_latecomer, .. } = *this;
        let Some(leader) = leader else {
            let least = if is_latecomer { Evidence::Training } else { Evidence::Guess };
            return if counter.evidence >= least { self.take_over() } else { StepVerdict::Unrelated };
        };
        if counter.evidence <= leader.evidence
            && let Some(verdict) = self.agree(seen)
        {
            return verdict;
        }
        if leader.evidence >= Evidence::Training
            && counter.evidence != Evidence::Given
            && is_evaluation(seen, &leader, epochs)
        {
            return StepVerdict::Evaluation;
        }
        let has_ended = leader.has_finished_pass() || (leader.shape == Shape::Bar && !leader.is_open);
        let wins = match counter.evidence.cmp(&leader.evidence) {
            Ordering::Less => false,
            Ordering::Greater => true,
            _ if leader.has_loss && !counter.has_loss && !seen.says_training => false,
            _ if counter.shape == Shape::Bar && leader.shape == Shape::Bar => {
                has_ended || (counter.has_loss && !leader.has_loss)
            }
            Ordering::Equal => {
                lead >= MOVES_TO_OVERTAKE || (has_ended && (counter.shape == leader.shape || !leader.has_loss))
            }
        };
        if wins { self.take_over() } else { StepVerdict::Unrelated }
    }

    /// A line whose step is the leader's, or just ahead of it, has the same count under another name.
    pub(super) fn agree(&mut self, seen: &Sighting) -> Option<StepVerdict> {
        let Candidate { counter: leader, lent_total, .. } = self.candidates.iter_mut().rfind(|it| it.is_leader)?;
        let Count { at, of } = seen.count;
        let reach = leader.stride.max(1);
        if of.is_some() && leader.count.of.is_none() && at >= 2 && at == leader.count.at {
            *lent_total = of;
        }
        let is_same_figure = seen.shape == leader.shape && seen.count == leader.count && of.is_some();
        if !(matches!(seen.shape, Shape::Line(Some(_))) || is_same_figure) || (of.is_some() && of != leader.count.of) {
            return None;
        }
        if leader.shape == Shape::Bar && at.abs_diff(leader.count.at) <= reach {
            leader.has_loss |= seen.shows_loss;
            return Some(StepVerdict::Current(leader.offset.saturating_add(at), Move::Same));
        }
        if at.checked_sub(leader.count.at).is_some_and(|ahead| ahead <= reach)
            && leader.count.of.is_none_or(|of| at <= of)
        {
            let movement = if at > leader.count.at { Move::Forward } else { Move::Same };
            leader.count.at = at;
            return Some(StepVerdict::Current(leader.position(), movement));
        }
        let is_through_all_epochs = at.checked_sub(leader.position()).is_some_and(|ahead| ahead <= reach);
        is_through_all_epochs.then_some(StepVerdict::Current(at, Move::Same))
    }

    fn take_over(&mut self) -> StepVerdict {
        let before = self.leader().map(|leader| leader.counter).filter(|counter| counter.has_loss);
        if let Some((this, before)) = self.candidates.last_mut().zip(before)
            && this.counter.position() < before.position()
        {
            // The curves go on where they were.
            this.counter.offset = before.position();
        }
        self.lead(Move::Forward)
    }

    /// The run has printed a loss on a line without a step. That belongs to the counter that is open, if there is one.
    ///
    /// `has_moved` is set if the line shows in another way that the run has moved on since the last.
    pub(super) fn credit_loss(&mut self, has_moved: bool, spot: Spot, epochs: &Epochs) {
        let is_at_old_step = std::mem::replace(&mut self.is_leader_silent, true) && has_moved;
        self.losses_without_step =
            self.losses_without_step.saturating_add(if is_at_old_step { LOSSES_TO_BE_STALE } else { 1 });
        if self.current(epochs).is_some_and(|leader| leader.has_loss) {
            return;
        }
        let is_open = |Candidate { counter, .. }: &Candidate| {
            // A loss behind a bar that has just opened belongs to the loop before it. If the bar has made room for the
            // line, it only lags.
            counter.is_open
                && counter.epoch_changes == epochs.changes
                && !counter.counts_epochs
                && (counter.shape != Shape::Bar || counter.count.at > 0 || spot != Spot::Apart)
        };
        let is_sure = |it: &Candidate| {
            it.counter.evidence == Evidence::Given || (it.counter.evidence == Evidence::Training && is_open(it))
        };
        let leader = self.candidates.iter().position(|it| it.is_leader && is_sure(it));
        if let Some(at) = leader.or_else(|| self.candidates.iter().rposition(is_open)) {
            self.promote(at);
        }
    }

    /// The training has said how long it took. A bar that ran as long was its own.
    pub(super) fn credit_duration(&mut self, seconds: f64) {
        #[expect(clippy::cast_precision_loss)]
        let ran_as_long = |it: &Candidate| {
            it.seconds.is_some_and(|own| own > 0 && (own as f64 - seconds).abs() <= 2.0 + seconds / 50.0)
        };
        let has_leader = self.leader().is_some_and(|leader| leader.counter.evidence >= Evidence::Training);
        if !has_leader && let Some(at) = self.candidates.iter().rposition(ran_as_long) {
            self.promote(at);
        }
    }

    fn promote(&mut self, at: usize) {
        let counter = &mut self.candidates[at].counter;
        counter.evidence = counter.evidence.max(Evidence::Training);
        counter.has_loss = true;
        self.candidates[at..].rotate_left(1);
        self.lead(Move::Same);
        self.losses_without_step = 1;
        self.is_leader_silent = true;
    }

    pub(super) fn note_training(&mut self) {
        self.signs_of_training += 1;
    }

    /// An evaluation has had its result. If the run prints a loss elsewhere, the bar just before was the evaluation's.
    pub(super) fn note_evaluation(&mut self, run_has_loss: bool) {
        if let Some(last) = self.candidates.last_mut().filter(|last| last.signs_at_last == self.signs_of_training) {
            last.precedes_results |= run_has_loss;
        }
        if let Some(leader) = self.candidates.iter_mut().rfind(|it| it.is_leader && it.counter.count.at > 0) {
            leader.first_evaluated.get_or_insert(leader.counter.count);
        }
        self.note_training();
    }

    /// A bare `3/100` after each of whose counts the run evaluates counts epochs. Returns its count if that has just shown.
    pub(super) fn find_bare_epochs(&mut self) -> Option<Count> {
        let leader = self.candidates.iter_mut().rfind(|candidate| candidate.is_leader)?;
        let Counter { shape, count, restarts, .. } = leader.counter;
        let follows_last = leader.evaluated_at.replace(count.at).is_some_and(|last| last.saturating_add(1) == count.at);
        if !follows_last || shape != Shape::Line(None) || count.of.is_none() || restarts > 0 {
            return None;
        }
        leader.counter.counts_epochs = true;
        leader.is_leader = false;
        Some(count)
    }

    pub(super) fn counts_epochs(&self, seen: &Sighting) -> bool {
        self.candidates.iter().any(|it| it.counter.counts_epochs && it.counter.is_seen_in(seen))
    }

    /// Records the seconds of the bar that was seen last.
    pub(super) fn note_seconds(&mut self, seconds: Option<u64>) {
        if let Some(last) = self.candidates.last_mut() {
            last.seconds = seconds;
        }
    }

    /// Finds an open bar that has counted up to the `epoch` that has just been printed, so it counts the epochs.
    pub(super) fn find_epoch_bar(&mut self, epoch: u64) -> Option<Count> {
        self.mark_epoch_bar(|bar| {
            epoch >= 2 && (1..=epoch).contains(&bar.count.at) && bar.count.at >= epoch - 1 - epoch / 10
        })
    }

    /// Finds the bar around the training's, which can only be counting epochs.
    pub(super) fn find_outer_bar(&mut self, inner_total: Option<u64>) -> Option<Count> {
        self.mark_epoch_bar(|bar| bar.count.of != inner_total && !bar.has_loss)
    }

    fn mark_epoch_bar(&mut self, is_wanted: impl Fn(&Counter) -> bool) -> Option<Count> {
        let is_candidate = |bar: &Counter| {
            bar.shape == Shape::Bar && bar.is_open && bar.restarts == 0 && bar.evidence != Evidence::Given
        };
        let found = self.candidates.iter_mut().rfind(|it| is_candidate(&it.counter) && is_wanted(&it.counter))?;
        found.counter.counts_epochs = true;
        found.is_leader = false;
        Some(found.counter.count)
    }
}

/// An evaluation often prints just as the training does. It is much shorter, or it comes when the epoch's pass is over.
fn is_evaluation(seen: &Sighting, leader: &Counter, epochs: &Epochs) -> bool {
    let (Some(total), Some(leaders_total)) = (seen.count.of, leader.count.of) else { return false };
    let is_new_epoch = leader.epoch_changes != epochs.changes;
    let is_much_shorter = total < leaders_total - leaders_total / 4;
    let is_alike = (seen.shape == Shape::Bar) == (leader.shape == Shape::Bar) || seen.shape == Shape::Bar;
    let is_in_place = leader.has_finished_pass() || seen.shape == Shape::Bar;
    let is_after_pass = leader.is_per_epoch && leader.has_finished_pass() && !is_new_epoch;
    let is_after_training = is_after_pass && (epochs.is_last() || (total < leaders_total && is_alike));
    let may_be_training =
        seen.says_training || (seen.shows_loss && !leader.has_loss) || (is_new_epoch && seen.has_epoch);
    !may_be_training && total != leaders_total && (is_after_training || (is_much_shorter && is_alike && is_in_place))
}
