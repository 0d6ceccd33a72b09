//! Deciding which runs of a sweep to stop early.
//!
//! This is successive halving made continuous. A run is ranked by its best value so far among all runs that have come
//! as far, after each of its own reports and each of theirs. [`rule`] says how high it must rank. It is only ever
//! stopped for a leader that was strictly better at the same point and can still win, so the best run always goes on.
//!
//! A stop is final. Pausing a run to promote it later needs a script that resumes exactly, which an unchanged one may
//! not do, and each resume costs a start and the steps since a checkpoint. It would gain little, as the bar that a run
//! has missed seldom falls again.

mod checkpoint;
mod ranking;
mod rule;
mod run;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::JobId;
use trainyard_model::curve::GoalCurve;
use trainyard_model::metrics::Number;
use trainyard_model::spec::{Direction, RunMark};

use self::checkpoint::{Axis, Checkpoint, TOLERANCE};
use self::ranking::Leaderboard;
pub use self::rule::ALL_BUT_DONE;
use self::rule::Challenger;
use self::run::Run;

/// Where a run stands, apart from its curve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunStatus {
    /// Only a run that is training can be stopped.
    Training,
    /// The run is between two attempts, has no value of this one yet, or is about to end by itself.
    Waiting,
    Succeeded,
    /// The run has been stopped early, or is being stopped.
    Stopped,
    /// The run has failed or was cancelled, so it cannot win.
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub job: JobId,
    /// The step at which the run was judged.
    pub step: u64,
    /// The same as a share of its length, from 0 to 1, if the runs were compared so.
    pub share: Option<f64>,
    pub cause: Defeat,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Defeat {
    Diverged(Number),
    /// The values are each run's best up to that point.
    Outranked {
        value: Number,
        rank: u32,
        of: u32,
        leader: JobId,
        leaders_value: Number,
    },
}

/// The runs of one sweep.
pub struct EarlyStopping {
    direction: Direction,
    after: Option<RunMark>,
    jobs: u32,
    runs: BTreeMap<JobId, Run>,
    /// The runs that are training, by the checkpoint at which they are judged.
    training: BTreeMap<Checkpoint, BTreeSet<JobId>>,
    /// The last step of each succeeded run.
    ends: BTreeSet<(u64, JobId)>,
    /// A ranking is built when a run is first judged at its checkpoint, and is kept up to date from then on.
    rankings: BTreeMap<Checkpoint, Leaderboard>,
}

impl EarlyStopping {
    /// `jobs` is the size of the sweep. No run is stopped before `after`, unless it has diverged from a finite value.
    pub fn new(direction: Direction, after: Option<RunMark>, jobs: u32) -> Self {
        Self {
            direction,
            after,
            jobs,
            runs: BTreeMap::new(),
            training: BTreeMap::new(),
            ends: BTreeSet::new(),
            rankings: BTreeMap::new(),
        }
    }

    /// Takes in all that is known of a run, in place of what was known before.
    pub fn record(&mut self, job: JobId, curve: &GoalCurve, status: RunStatus) {
        self.replace(job, Run::new(curve, status, self.direction));
    }

    /// Returns the runs to stop now, which count as stopped from here on.
    pub fn decide(&mut self) -> Vec<Stop> {
        let mut stops = Vec::new();
        for (&checkpoint, jobs) in &self.training {
            let ranking = self.rankings.entry(checkpoint).or_insert_with(|| Leaderboard::new(checkpoint, &self.runs));
            if ranking.is_stale {
                ranking.refresh(&self.runs);
                let ranking = &self.rankings[&checkpoint];
                stops.extend(jobs.iter().filter_map(|&job| self.judge(job, ranking)));
            }
        }
        stops.sort_unstable_by_key(|stop| stop.job);
        for stop in &stops {
            let mut run = self.runs[&stop.job].clone();
            run.status = RunStatus::Stopped;
            self.replace(stop.job, run);
        }
        stops
    }

    fn replace(&mut self, job: JobId, run: Run) {
        let old = self.runs.get(&job);
        let old_end = old.and_then(Run::end);
        for (&checkpoint, ranking) in &mut self.rankings {
            ranking.replace(job, old, &run);
            let has_new_length = checkpoint.axis == Axis::Step && old_end.or(run.end()).is_some();
            ranking.is_stale |= has_new_length || run.judged_at() == Some(checkpoint);
        }
        if let Some(checkpoint) = old.and_then(Run::judged_at) {
            self.training.entry(checkpoint).or_default().remove(&job);
        }
        if let Some(checkpoint) = run.judged_at() {
            self.training.entry(checkpoint).or_default().insert(job);
        }
        self.training.retain(|_, jobs| !jobs.is_empty());
        if let Some(end) = old_end {
            self.ends.remove(&(end, job));
        }
        self.ends.extend(run.end().map(|end| (end, job)));
        self.runs.insert(job, run);
    }

    fn judge(&self, job: JobId, ranking: &Leaderboard) -> Option<Stop> {
        let run = &self.runs[&job];
        if self.is_all_but_done(run) {
            return None;
        }
        let is_due = self.is_due(run);
        let cause = match run.diverged {
            Some(value) if is_due || self.after.is_none() || run.cost.is_some() => Defeat::Diverged(value),
            None if is_due => self.outranked(run, ranking)?,
            _ => return None,
        };
        Some(Stop { job, step: run.step, share: run.length.map(|length| run.share_of(length)), cause })
    }

    /// The run's share of its own length, or else of the longest succeeded run's.
    fn progress(&self, run: &Run) -> Option<f64> {
        let length = run.length.or(self.ends.last().map(|end| end.0))?;
        Some(run.share_of(length))
    }

    /// The same, unless the sweep's runs differ in length. A long run that is held against short ones at the same step
    /// looks worse than it is, since they have already lowered their learning rates.
    fn reliable_progress(&self, run: &Run) -> Option<f64> {
        let share = self.progress(run)?;
        if run.length.is_some() {
            return Some(share);
        }
        let (_, shortest) = self.ends.first()?;
        let &(longest, _) = self.ends.last()?;
        let are_alike = self.runs[shortest].share_of(longest) >= ALL_BUT_DONE;
        (are_alike && share < 1.0).then_some(share)
    }

    #[expect(clippy::cast_precision_loss, clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    fn is_all_but_done(&self, run: &Run) -> bool {
        let next_end = || {
            let earliest = (run.step as f64 / TOLERANCE).ceil() as u64;
            self.ends.range((earliest, JobId(0))..).next().map(|end| end.0)
        };
        run.length.or_else(next_end).is_some_and(|length| run.share_of(length) >= ALL_BUT_DONE)
    }

    /// A script may print its goal only once, at its end.
    fn will_report_again(&self, run: &Run) -> bool {
        run.length.is_some() || self.ends.last().is_some_and(|(_, longest)| self.runs[longest].evaluations() > 1)
    }

    fn is_due(&self, run: &Run) -> bool {
        match (self.after, self.progress(run)) {
            (Some(RunMark::Step(step)), _) => run.step >= step,
            (Some(RunMark::Percent(percent)), share) => share.is_some_and(|share| share >= percent / 100.0),
            (None, Some(share)) => share >= rule::FIRST_SHARE,
            (None, None) => true,
        }
    }

    #[expect(clippy::cast_precision_loss)]
    fn outranked(&self, run: &Run, ranking: &Leaderboard) -> Option<Defeat> {
        let cost = run.cost?;
        let better = ranking.better_than(cost);
        let leader = ranking.leader.filter(|_| better > 0)?;
        let leaders_cost = self.runs[&leader].cost_level_with(run).filter(|&leaders_cost| leaders_cost < cost)?;
        let challenger = Challenger {
            ahead: better as f64 + ranking.tied_with(run) as f64 / 2.0,
            ranked: ranking.len() as f64,
            gap: cost - leaders_cost,
            trend: run.trend,
        };
        let has_enough_values = run.evaluations() >= rule::FIRST_EVALUATIONS;
        let has_lost = match self.reliable_progress(run) {
            Some(share) => {
                (has_enough_values || self.will_report_again(run)) && challenger.has_lost_at(share, self.jobs)
            }
            None => has_enough_values && challenger.has_clearly_lost(),
        };
        let count = |runs: usize| u32::try_from(runs).unwrap_or(u32::MAX);
        has_lost.then(|| Defeat::Outranked {
            value: Number(self.direction.cost(cost)),
            rank: count(better + 1),
            of: count(ranking.len()),
            leader,
            leaders_value: Number(self.direction.cost(leaders_cost)),
        })
    }
}
