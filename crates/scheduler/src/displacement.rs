//! Which jobs of a node make way for a waiting one, and when each is stopped.
//!
//! The choice is of the fewest jobs, and among equally few of those that cost least: the work that they would lose, the
//! cards that they would free in vain, and a part of the time for which the waiting job would wait.

use std::cmp::Reverse;

use trainyard_model::{Amounts, Duration, JobId, Timestamp};

use crate::capacity::{Capacity, ResourceClaim};
use crate::node::Allocation;
use crate::rank::Rank;

/// A minute of lost work weighs as much as this many minutes of waiting.
const LOSS_PER_WAIT: u64 = 30;
/// A card that is freed and not needed may stand idle, and weighs as much as this much lost work.
const SURPLUS_GPU: Duration = Duration::from_secs(10 * 60);
/// A job that is still there this long after its grace is stuck, and no plan counts on its cards.
const LONGEST_LEAVING: Duration = Duration::from_secs(10 * 60);
/// After a displacement, a job is left this long to get to a checkpoint, besides twice the work that it has lost. So
/// even one that never saves gets longer each time, and comes to its end.
const RESPITE: Duration = Duration::from_secs(10 * 60);

/// The room that is being made for a waiting job. No later job may take it.
#[derive(Clone, Debug)]
pub(crate) struct Displacement {
    pub(crate) rank: Rank,
    pub(crate) owner: usize,
    pub(crate) node: usize,
    /// All that the job will have.
    pub(crate) claim: ResourceClaim,
    /// The part of that which the victims will not bring, and so has to be kept meanwhile.
    pub(crate) hold: ResourceClaim,
    pub(crate) victims: Vec<Victim>,
    /// The wait for checkpoints ends then.
    pub(crate) deadline: Timestamp,
    /// Some job has been stopped for this already, which would be in vain if the job went elsewhere.
    pub(crate) has_begun: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Victim {
    pub(crate) job: JobId,
    /// The index among the node's allocations.
    pub(crate) position: usize,
    pub(crate) departure: Departure,
    /// Its GPUs, where a job without any counts as one.
    weight: u64,
    priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Departure {
    /// The job is being stopped already.
    Leaving,
    /// It will end by itself sooner than it could repeat what it would lose.
    Ends(Timestamp),
    AfterSave {
        due: Timestamp,
        latest: Timestamp,
    },
    /// It has just saved, and will do so again at that time.
    Saved(Option<Timestamp>),
    /// It saves on its stop signal, which it gets when the others have been stopped.
    OnSignal,
    /// It is stopped when the others have been, and loses this much.
    Abrupt(Duration),
}

/// The lowest is best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    stops: usize,
    weighted_ms: u64,
    highest_priority: Option<i32>,
}

impl Allocation {
    pub(crate) fn is_leaving(&self, now: Timestamp) -> bool {
        self.work
            .stop_requested_at
            .is_some_and(|at| now < at + self.scheduling.grace.unwrap_or_default() + LONGEST_LEAVING)
    }

    /// Returns until when a job that has been displaced before is not displaced again for its priority.
    pub(crate) fn respite_end(&self, checkpoint_wait: Duration) -> Option<Timestamp> {
        let lost =
            self.work.lost_to_preemption.filter(|_| self.work.saves.last.is_none() && self.yields_to().is_none())?;
        Some(self.since + RESPITE.min(checkpoint_wait) + lost + lost)
    }

    fn departure(&self, now: Timestamp, deadline: Timestamp) -> Departure {
        if self.is_leaving(now) {
            return Departure::Leaving;
        }
        if self.scheduling.saves_on_stop {
            return Departure::OnSignal;
        }
        let saves = &self.work.saves;
        let runtime = now.since(self.since);
        if let Some(save) = saves.awaited(runtime, runtime + deadline.since(now)) {
            let in_time = |after_start: Duration| now + after_start.saturating_sub(runtime);
            return Departure::AfterSave { due: in_time(save.due), latest: in_time(save.latest) };
        }
        if saves.is_fresh(runtime) {
            return Departure::Saved(saves.next_due().map(|due| self.since + due));
        }
        let unsaved = saves.unsaved(runtime);
        match self.until {
            Some(end) if now < end && end <= deadline.min(now + unsaved) => Departure::Ends(end),
            _ => Departure::Abrupt(unsaved),
        }
    }
}

impl Victim {
    pub(crate) fn new(allocation: &Allocation, position: usize, now: Timestamp, deadline: Timestamp) -> Option<Self> {
        Some(Self {
            job: allocation.job?,
            position,
            departure: allocation.departure(now, deadline),
            weight: allocation.scheduling.needs.amounts.gpus.max(1).into(),
            priority: allocation.scheduling.priority,
        })
    }

    /// The time that is waited for, for this job's sake.
    pub(crate) fn awaited_time(&self) -> Option<Timestamp> {
        match self.departure {
            Departure::Ends(at) | Departure::AfterSave { due: at, .. } => Some(at),
            Departure::Leaving | Departure::Saved(_) | Departure::OnSignal | Departure::Abrupt(_) => None,
        }
    }

    fn own_cost(&self, now: Timestamp) -> Cost {
        Cost::of(std::slice::from_ref(self), 1, now)
    }
}

impl Cost {
    pub(crate) fn of(victims: &[Victim], wanted_gpus: u16, now: Timestamp) -> Self {
        let stopped = || victims.iter().filter(|victim| victim.departure != Departure::Leaving);
        let wait = ready_at(victims).map_or(0, |at| at.since(now).as_millis());
        let lost = |victim: &Victim| match victim.departure {
            Departure::Abrupt(unsaved) => (unsaved.as_millis() + wait) * victim.weight,
            _ => 0,
        };
        let surplus = stopped().map(|victim| victim.weight).sum::<u64>().saturating_sub(wanted_gpus.max(1).into());
        let harm = stopped().map(lost).sum::<u64>() + surplus * SURPLUS_GPU.as_millis();
        Self {
            stops: stopped().count(),
            weighted_ms: harm * LOSS_PER_WAIT + wait * u64::from(wanted_gpus.max(1)),
            highest_priority: stopped().map(|victim| victim.priority).max(),
        }
    }
}

/// Returns when the last of the victims will be stopped, unless that is now.
pub(crate) fn ready_at(victims: &[Victim]) -> Option<Timestamp> {
    victims.iter().filter_map(Victim::awaited_time).max()
}

/// Returns those of the `candidates` that have to go for the job to fit, and leaves `capacity` as it is without them.
/// `claims` are those of the node's allocations.
pub(crate) fn choose_victims(
    capacity: &mut Capacity,
    claims: &[ResourceClaim],
    wanted: &Amounts,
    mut candidates: Vec<Victim>,
    now: Timestamp,
) -> Option<Vec<Victim>> {
    for candidate in &candidates {
        capacity.release(&claims[candidate.position]);
    }
    if !capacity.fits(wanted) {
        return None;
    }
    let stays = |capacity: &mut Capacity, victim: &Victim| {
        capacity.book(&claims[victim.position]);
        let still_fits = capacity.fits(wanted);
        if !still_fits {
            capacity.release(&claims[victim.position]);
        }
        still_fits
    };

    // Sparing the small jobs first leaves the fewest.
    candidates.sort_by_key(|it| {
        let Amounts { gpus, vram, .. } = claims[it.position].amounts;
        (it.departure == Departure::Leaving, gpus, vram.is_none(), vram, Reverse(it.own_cost(now)), it.job)
    });
    let (mut spared, mut victims): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|it| stays(capacity, it));

    // A smaller job that costs less may do in the place of a large one.
    spared.sort_by_key(|it| it.own_cost(now));
    for victim in &mut victims {
        let cost = victim.own_cost(now);
        for other in spared.iter_mut().filter(|other| other.own_cost(now) < cost) {
            capacity.release(&claims[other.position]);
            if stays(capacity, victim) {
                std::mem::swap(victim, other);
                break;
            }
            capacity.book(&claims[other.position]);
        }
    }
    Some(victims)
}

impl Displacement {
    pub(crate) fn keeps_the_same_as(&self, other: &Self) -> bool {
        self.rank.job == other.rank.job && self.node == other.node && self.hold.cards == other.hold.cards
    }

    /// Returns the victims whose time has come, with their positions. While the job waits for one victim, the others work on: each until the
    /// last checkpoint that it can write by then, or else to the end of the wait.
    pub(crate) fn due_stops(&mut self) -> Vec<(JobId, usize)> {
        let ready_at = ready_at(&self.victims);
        let mut due = Vec::new();
        for victim in &mut self.victims {
            let is_due = match victim.departure {
                Departure::Saved(next) => ready_at.is_none_or(|ready_at| next.is_none_or(|next| next > ready_at)),
                Departure::OnSignal | Departure::Abrupt(_) => ready_at.is_none(),
                Departure::Leaving | Departure::Ends(_) | Departure::AfterSave { .. } => false,
            };
            if is_due {
                victim.departure = Departure::Leaving;
                self.has_begun = true;
                due.push((victim.job, victim.position));
            }
        }
        due
    }

    /// Returns when the plan has to be looked at again, even if no node reports anything.
    pub(crate) fn expires_at(&self, now: Timestamp) -> Timestamp {
        let expiry = |victim: &Victim| match victim.departure {
            Departure::Ends(at) | Departure::AfterSave { latest: at, .. } => at,
            Departure::Leaving | Departure::Saved(_) | Departure::OnSignal | Departure::Abrupt(_) => {
                now + LONGEST_LEAVING
            }
        };
        self.victims.iter().map(expiry).min().unwrap_or(now + LONGEST_LEAVING)
    }
}
