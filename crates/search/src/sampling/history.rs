//! Puts the earlier trials in order, from the best to the worst.

use foldhash::HashMap;

use super::space::{Point, Space};
use super::{Outcome, Trial};

/// The most values that one draw reads. Beyond it, the best jobs and the latest ones stand for all.
const MAX_VALUES: usize = 80_000;
/// A stopped job that came at least this share as far as another is compared with it by cost. Jobs that lose at the same
/// check still end some steps apart.
const SAME_STAGE: f64 = 0.85;

/// What the jobs with the same values have shown.
#[derive(Default)]
pub(super) struct Record {
    /// The index of the last of these jobs.
    pub(super) latest: usize,
    pub(super) is_running: bool,
    pub(super) has_cost: bool,
    pub(super) has_finished: bool,
    ended: u32,
    sum_of_ranks: f64,
}

impl Record {
    pub(super) fn has_ended(&self) -> bool {
        self.ended > 0
    }

    /// The mean rank of the jobs that have ended, so that one lucky seed does not make a trial the best.
    pub(super) fn mean_rank(&self) -> f64 {
        self.sum_of_ranks / f64::from(self.ended)
    }
}

pub(super) fn read(space: &Space<'_>, earlier: &[Trial<'_>]) -> HashMap<Point, Record> {
    let max_jobs = MAX_VALUES / space.axes.len().max(1);
    let best_jobs = if earlier.len() > max_jobs { max_jobs / 4 } else { 0 };
    let first_recent = earlier.len().saturating_sub(max_jobs - best_jobs);
    let ranks = ranks(earlier);
    let mut records = HashMap::<Point, Record>::default();
    records.reserve(earlier.len().min(max_jobs));
    for (index, (trial, rank)) in earlier.iter().zip(ranks).enumerate() {
        if index < first_recent && rank.is_none_or(|rank| rank >= best_jobs) {
            continue;
        }
        let Some(point) = space.read(trial.values) else { continue };
        let record = records.entry(point).or_default();
        record.latest = index;
        record.is_running |= trial.outcome == Outcome::Running;
        record.has_finished |= matches!(trial.outcome, Outcome::Finished { .. });
        record.has_cost |= matches!(trial.outcome, Outcome::Finished { .. } | Outcome::Stopped { .. });
        if let Some(rank) = rank {
            record.ended += 1;
            record.sum_of_ranks += rank as f64;
        }
    }
    records
}

struct Ended {
    index: usize,
    reached: f64,
    cost: f64,
}

/// The rank of each job that has ended, from 0: finished jobs, then stopped ones by how far they came, then failed ones.
/// A cost from early in a run says little beside a later one, so costs only order the jobs of one stage.
fn ranks(earlier: &[Trial<'_>]) -> Vec<Option<usize>> {
    let mut finished = Vec::new();
    let mut stopped = Vec::new();
    let mut failed = Vec::new();
    for (index, trial) in earlier.iter().enumerate() {
        match trial.outcome {
            Outcome::Finished { cost } => finished.push(Ended { index, reached: 1.0, cost }),
            Outcome::Stopped { cost, reached } => stopped.push(Ended { index, reached, cost }),
            Outcome::Failed => failed.push(index),
            Outcome::Running | Outcome::Unknown => {}
        }
    }
    sort_by_cost(&mut finished);
    sort_by_stage(&mut stopped);
    let mut ranks = vec![None; earlier.len()];
    for (rank, job) in finished.iter().chain(&stopped).enumerate() {
        ranks[job.index] = Some(rank);
    }
    for index in failed {
        ranks[index] = Some(finished.len() + stopped.len());
    }
    ranks
}

fn sort_by_cost(jobs: &mut [Ended]) {
    jobs.sort_unstable_by(|a, b| a.cost.total_cmp(&b.cost).then(a.index.cmp(&b.index)));
}

fn sort_by_stage(mut jobs: &mut [Ended]) {
    jobs.sort_unstable_by(|a, b| b.reached.total_cmp(&a.reached));
    while let [furthest, others @ ..] = &*jobs {
        let peers = others.iter().take_while(|job| job.reached >= furthest.reached * SAME_STAGE).count();
        let (stage, rest) = jobs.split_at_mut(1 + peers);
        sort_by_cost(stage);
        jobs = rest;
    }
}
