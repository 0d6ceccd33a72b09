//! How the jobs of a sweep rank by its goal, and which of them is `best@NAME`.

use std::cmp::Ordering;

use super::{AttemptPart, Job, StateName};
use crate::JobId;
use crate::curve::GoalCurve;
use crate::metrics::Number;
use crate::spec::Direction;

/// A job's place by the goal of its sweep. The least is the best, and among equal values that is the lowest id.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub job: JobId,
    /// The best finite value of the goal.
    pub value: Number,
    cost: f64,
}

impl Standing {
    /// A run that has not reported the goal has no standing, and neither has one whose last value is not finite.
    pub fn of(job: JobId, curve: &GoalCurve, direction: Direction) -> Option<Self> {
        let value = curve.best(direction).filter(|_| !curve.has_diverged())?;
        Some(Self::new(job, value, direction))
    }

    pub fn new(job: JobId, value: Number, direction: Direction) -> Self {
        // Adding zero turns -0 into 0, so that the two are equal.
        Self { job, value, cost: direction.cost(value.0) + 0.0 }
    }
}

impl Job {
    /// The job's standing if it can be its sweep's winner, which only a job that has succeeded can. The winner has the
    /// least of these.
    pub fn final_standing(&self, direction: Direction) -> Option<Standing> {
        if self.state.name() != StateName::Succeeded || self.has_ended_with_nan_loss() {
            return None;
        }
        Standing::of(self.id, &self.goal_curve(None, direction), direction)
    }

    /// Such a run has diverged, even if it has not evaluated its goal since.
    pub fn has_ended_with_nan_loss(&self) -> bool {
        let report = self.latest_lead().filter(|_| self.finished_at().is_some()).and_then(AttemptPart::final_report);
        report.and_then(|report| report.reading.progress.loss).is_some_and(|loss| !loss.0.is_finite())
    }
}

impl Ord for Standing {
    fn cmp(&self, other: &Self) -> Ordering {
        self.cost.total_cmp(&other.cost).then(self.job.cmp(&other.job))
    }
}

impl PartialOrd for Standing {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Standing {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Standing {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::curve::GoalPoint;

    fn best(direction: Direction, runs: &[&[f64]]) -> Option<u32> {
        let standings = (1..).zip(runs).filter_map(|(id, values)| {
            let points = values.iter().map(|&value| GoalPoint(0, Number(value))).collect();
            Standing::of(JobId(id), &GoalCurve { points, length: None }, direction)
        });
        standings.min().map(|standing| standing.job.0)
    }

    #[test]
    fn the_best_value_wins_unless_the_run_has_diverged_and_the_lowest_id_breaks_a_tie() {
        let runs: [&[f64]; 5] = [&[0.1, f64::NAN], &[], &[0.5, 0.9], &[f64::INFINITY, 0.2, 0.8], &[0.2]];
        assert_eq!([best(Direction::Lower, &runs), best(Direction::Higher, &runs)], [Some(4), Some(3)]);
        assert_eq!(best(Direction::Lower, &runs[..2]), None);
        assert_eq!(best(Direction::Lower, &[&[0.0], &[-0.0]]), Some(1));
    }
}
