//! The order of the runs at one checkpoint.

use std::cmp::Ordering;

use trainyard_model::JobId;

use super::checkpoint::{Axis, Checkpoint};
use super::run::{Run, Standing};

type Entry = (f64, JobId);

fn compare(a: &Entry, b: &Entry) -> Ordering {
    a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))
}

pub(super) struct Ranking {
    axis: Axis,
    position: f64,
    /// The runs that have a cost here, the lowest first.
    entries: Vec<Entry>,
    /// How many runs were stopped before they got here.
    beaten: usize,
}

impl Ranking {
    pub(super) fn new<'a>(checkpoint: Checkpoint, runs: impl IntoIterator<Item = (&'a JobId, &'a Run)>) -> Self {
        let mut ranking =
            Self { axis: checkpoint.axis, position: checkpoint.position(), entries: Vec::new(), beaten: 0 };
        for (&job, run) in runs {
            match ranking.standing(run) {
                Standing::Absent => {}
                Standing::Beaten => ranking.beaten += 1,
                Standing::Cost(cost) => ranking.entries.push((cost, job)),
            }
        }
        ranking.entries.sort_unstable_by(compare);
        ranking
    }

    pub(super) fn standing(&self, run: &Run) -> Standing {
        run.standing(self.axis, self.position)
    }

    pub(super) fn replace(&mut self, job: JobId, old: Option<&Run>, new: &Run) {
        let old = old.map_or(Standing::Absent, |run| self.standing(run));
        let new = self.standing(new);
        if old == new {
            return;
        }
        match old {
            Standing::Absent => {}
            Standing::Beaten => self.beaten -= 1,
            Standing::Cost(cost) => _ = self.entries.remove(self.index_of((cost, job))),
        }
        match new {
            Standing::Absent => {}
            Standing::Beaten => self.beaten += 1,
            Standing::Cost(cost) => self.entries.insert(self.index_of((cost, job)), (cost, job)),
        }
    }

    fn index_of(&self, entry: Entry) -> usize {
        self.entries.partition_point(|other| compare(other, &entry).is_lt())
    }

    /// The runs whose cost is below `cost`, the lowest first.
    pub(super) fn better_than(&self, cost: f64) -> &[Entry] {
        &self.entries[..self.entries.partition_point(|entry| entry.0 < cost)]
    }

    /// How many runs have a cost of at most `cost`.
    pub(super) fn as_good_as(&self, cost: f64) -> usize {
        self.entries.partition_point(|entry| entry.0 <= cost)
    }

    /// How many runs got here or were stopped on the way.
    pub(super) fn len(&self) -> usize {
        self.entries.len() + self.beaten
    }
}
