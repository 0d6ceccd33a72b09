//! The order of the runs at one checkpoint.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use trainyard_model::JobId;

use super::checkpoint::{Axis, Checkpoint};
use super::run::{Placing, Run};

type Entry = (f64, JobId);

fn compare(a: &Entry, b: &Entry) -> Ordering {
    a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))
}

pub(super) struct Leaderboard {
    axis: Axis,
    position: f64,
    /// The runs that have a cost here, the lowest first.
    entries: Vec<Entry>,
    /// How many runs were stopped before they got here.
    beaten: usize,
    /// The first run that can still win, as of the last [`Self::refresh`].
    pub leader: Option<JobId>,
    /// Whether a run here may be judged otherwise than it last was.
    pub is_stale: bool,
}

impl Leaderboard {
    pub(super) fn new(checkpoint: Checkpoint, runs: &BTreeMap<JobId, Run>) -> Self {
        let mut ranking = Self {
            axis: checkpoint.axis,
            position: checkpoint.position(),
            entries: Vec::new(),
            beaten: 0,
            leader: None,
            is_stale: true,
        };
        for (&job, run) in runs {
            match ranking.standing(run) {
                Placing::Absent => {}
                Placing::Beaten => ranking.beaten += 1,
                Placing::Cost(cost) => ranking.entries.push((cost, job)),
            }
        }
        ranking.entries.sort_unstable_by(compare);
        ranking
    }

    fn standing(&self, run: &Run) -> Placing {
        run.standing(self.axis, self.position)
    }

    pub(super) fn replace(&mut self, job: JobId, old: Option<&Run>, new: &Run) {
        let may_lead_again = new.can_win() && old.is_some_and(|old| !old.can_win());
        let old = old.map_or(Placing::Absent, |run| self.standing(run));
        let new = self.standing(new);
        if old == new {
            self.is_stale |= may_lead_again || self.leader == Some(job);
            return;
        }
        self.is_stale = true;
        match old {
            Placing::Absent => {}
            Placing::Beaten => self.beaten -= 1,
            Placing::Cost(cost) => _ = self.entries.remove(self.index_of((cost, job))),
        }
        match new {
            Placing::Absent => {}
            Placing::Beaten => self.beaten += 1,
            Placing::Cost(cost) => self.entries.insert(self.index_of((cost, job)), (cost, job)),
        }
    }

    pub(super) fn refresh(&mut self, runs: &BTreeMap<JobId, Run>) {
        self.leader = self.entries.iter().map(|entry| entry.1).find(|job| runs[job].can_win());
        self.is_stale = false;
    }

    fn index_of(&self, entry: Entry) -> usize {
        self.entries.partition_point(|other| compare(other, &entry).is_lt())
    }

    /// How many runs have a cost below `cost`.
    pub(super) fn better_than(&self, cost: f64) -> usize {
        self.entries.partition_point(|entry| entry.0 < cost)
    }

    /// How many other runs have exactly the cost that `run` has now.
    pub(super) fn tied_with(&self, run: &Run) -> usize {
        let Some(cost) = run.cost else { return 0 };
        let equal = self.entries.partition_point(|entry| entry.0 <= cost) - self.better_than(cost);
        equal - usize::from(self.standing(run) == Placing::Cost(cost))
    }

    /// How many runs got here or were stopped on the way.
    pub(super) fn len(&self) -> usize {
        self.entries.len() + self.beaten
    }
}
