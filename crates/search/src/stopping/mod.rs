//! Deciding which runs of a sweep to stop early.

mod checkpoint;
mod ranking;
mod rule;
mod run;

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::JobId;
use trainyard_model::curve::GoalCurve;
use trainyard_model::metrics::Number;
use trainyard_model::spec::{Direction, RunMark};

use self::checkpoint::{Checkpoint, TOLERANCE};
use self::ranking::Ranking;
use self::run::{Run, Standing};

/// Where a run stands, apart from its curve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunStatus {
    /// Only a run that is training can be stopped.
    Training,
    /// The run is between two attempts, or is winding down by itself.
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
    pub cause: StopCause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StopCause {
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
    training: BTreeSet<JobId>,
    /// The last step of each succeeded run.
    ends: BTreeSet<(u64, JobId)>,
    /// A ranking is built when a run is first judged at its checkpoint, and is kept up to date from then on.
    rankings: BTreeMap<Checkpoint, Ranking>,
}

impl EarlyStopping {
    /// `jobs` is the size of the sweep. No run is stopped before `after`, unless it has diverged.
    pub fn new(direction: Direction, after: Option<RunMark>, jobs: u32) -> Self {
        Self {
            direction,
            after,
            jobs,
            runs: BTreeMap::new(),
            training: BTreeSet::new(),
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
        for checkpoint in self.training.iter().filter_map(|job| self.runs[job].checkpoint) {
            self.rankings.entry(checkpoint).or_insert_with(|| Ranking::new(checkpoint, &self.runs));
        }
        let stops: Vec<Stop> = self.training.iter().filter_map(|&job| self.judge(job)).collect();
        for stop in &stops {
            let mut run = self.runs[&stop.job].clone();
            run.status = RunStatus::Stopped;
            self.replace(stop.job, run);
        }
        stops
    }

    fn replace(&mut self, job: JobId, run: Run) {
        let old = self.runs.get(&job);
        for ranking in self.rankings.values_mut() {
            ranking.replace(job, old, &run);
        }
        if let Some(old) = old {
            self.training.remove(&job);
            self.ends.remove(&(old.step, job));
        }
        match run.status {
            RunStatus::Training => _ = self.training.insert(job),
            RunStatus::Succeeded if run.step > 0 && run.can_win() => _ = self.ends.insert((run.step, job)),
            _ => {}
        }
        self.runs.insert(job, run);
    }

    fn judge(&self, job: JobId) -> Option<Stop> {
        let run = &self.runs[&job];
        let ranking = &self.rankings[&run.checkpoint?];
        if self.is_all_but_done(run) {
            return None;
        }
        let is_due = self.is_due(run);
        let cause = match run.diverged {
            Some(value) if is_due || self.after.is_none() || run.cost().is_some() => StopCause::Diverged(value),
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

    #[expect(clippy::cast_precision_loss, clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    fn is_all_but_done(&self, run: &Run) -> bool {
        let next_end = || {
            let earliest = (run.step as f64 / TOLERANCE).ceil() as u64;
            self.ends.range((earliest, JobId(0))..).next().map(|end| end.0)
        };
        run.length.or_else(next_end).is_some_and(|length| run.share_of(length) >= rule::ALL_BUT_DONE)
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
    fn outranked(&self, run: &Run, ranking: &Ranking) -> Option<StopCause> {
        let cost = run.cost()?;
        let better = ranking.better_than(cost);
        let itself = usize::from(ranking.standing(run) == Standing::Cost(cost));
        let tied = ranking.as_good_as(cost) - better.len() - itself;
        let share = self.progress(run).filter(|&share| share < 1.0);
        if (better.len() as f64 + tied as f64 / 2.0) < rule::places(share, ranking.len(), self.jobs) {
            return None;
        }
        let &(leaders_cost, leader) = better.iter().find(|(_, job)| self.runs[job].can_win())?;
        let may_be_ending = run.length.is_none() && run.share_of(self.runs[&leader].step) >= rule::ALL_BUT_DONE;
        if may_be_ending && run.evaluations() < rule::FIRST_EVALUATIONS {
            return None;
        }
        let count = |runs: usize| u32::try_from(runs).unwrap_or(u32::MAX);
        Some(StopCause::Outranked {
            value: Number(self.direction.cost(cost)),
            rank: count(better.len() + 1),
            of: count(ranking.len()),
            leader,
            leaders_value: Number(self.direction.cost(leaders_cost)),
        })
    }
}
