//! The GPU time that a sweep has spent, and an estimate of what its early stops have saved. Times are in seconds.
#![expect(clippy::cast_precision_loss, reason = "steps and counts are far below 2^53")]

use std::time::Duration;

use trainyard_model::Timestamp;
use trainyard_model::job::{AttemptPart, StateName};

use super::runs::RunFacts;
use crate::store::JobEntry;

/// Counts as a budget does.
pub(super) fn spent_by(JobEntry { job, scheduling }: &JobEntry, now: Timestamp) -> f64 {
    let spent_in = |part: &AttemptPart| {
        let runtime = part.runtime().or_else(|| Some(now.since(part.start()?.at))).unwrap_or_default();
        Duration::from(runtime) * part.charged_gpus(scheduling.needs.amounts.gpus).into()
    };
    job.lead_parts().map(spent_in).sum::<Duration>().as_secs_f64()
}

#[derive(Default)]
pub(super) struct GpuTime {
    spent: f64,
    stopped: Vec<StoppedRun>,
    succeeded: u32,
    spent_by_succeeded: f64,
    /// The most time that a run which has succeeded took.
    slowest: Option<f64>,
}

struct StoppedRun {
    spent: f64,
    /// The share of the run that was done, which is above 0.
    reached: Option<f64>,
}

impl GpuTime {
    pub(super) fn add(&mut self, state: StateName, RunFacts { curve, fraction, gpu_time_s: spent }: &RunFacts) {
        self.spent += spent;
        if state == StateName::Succeeded {
            self.succeeded += 1;
            self.spent_by_succeeded += spent;
            self.slowest = greater(self.slowest, Some(*spent));
        }
        // A job that the budget has left unstarted has spent nothing, and is no saving.
        if state == StateName::StoppedEarly && *spent > 0.0 {
            let length = curve.length.filter(|&length| length > 0);
            let by_curve = curve.step().zip(length).map(|(step, length)| step as f64 / length as f64);
            // The run has gone on after the goal's last point, as its progress may show.
            let reached = greater(by_curve, *fraction).filter(|&share| share > 0.0);
            self.stopped.push(StoppedRun { spent: *spent, reached: reached.map(|share| share.min(1.0)) });
        }
    }

    pub(super) fn spent(&self) -> f64 {
        self.spent
    }

    /// Returns `None` if the rest of no stopped run can be known.
    pub(super) fn saved(&self) -> Option<f64> {
        self.stopped.iter().filter_map(|run| self.rest_of(run)).reduce(|sum, rest| sum + rest)
    }

    fn rest_of(&self, run: &StoppedRun) -> Option<f64> {
        let Some(reached) = run.reached else {
            let mean = (self.succeeded > 0).then(|| self.spent_by_succeeded / f64::from(self.succeeded))?;
            return Some((mean - run.spent).max(0.0));
        };
        let at_own_pace = run.spent / reached;
        // A script's start-up slows the pace of a short stretch many times over. In a whole run it counts only once.
        let whole = self.slowest.map_or(at_own_pace, |slowest| slowest.min(at_own_pace));
        Some((whole - run.spent).max(0.0))
    }
}

fn greater(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use StateName::{Failed, StoppedEarly, Succeeded};
    use trainyard_model::curve::{GoalCurve, GoalPoint};
    use trainyard_model::metrics::Number;

    use super::*;

    /// A run is its state, its GPU time, its last step and its length.
    fn saved(runs: &[(StateName, f64, u64, Option<u64>)]) -> Option<f64> {
        let mut gpu_time = GpuTime::default();
        for &(state, gpu_time_s, step, length) in runs {
            let curve = GoalCurve { points: vec![GoalPoint(step, Number(1.0))], length };
            gpu_time.add(state, &RunFacts { curve, fraction: None, gpu_time_s });
        }
        gpu_time.saved()
    }

    #[test]
    fn a_stopped_run_saves_its_rest_at_its_own_pace() {
        let stopped = (StoppedEarly, 10.0, 25, Some(100));
        assert_eq!(saved(&[stopped, stopped, (Failed, 1.0, 1, Some(100))]), Some(60.0));
        assert_eq!(saved(&[stopped, (Succeeded, 500.0, 100, Some(100))]), Some(30.0));
    }

    #[test]
    fn a_slow_start_is_not_taken_for_the_pace_of_the_whole_run() {
        assert_eq!(saved(&[(StoppedEarly, 35.0, 25, Some(100)), (Succeeded, 50.0, 100, Some(100))]), Some(15.0));
        // A smaller batch makes more steps of the same work.
        assert_eq!(saved(&[(StoppedEarly, 35.0, 100, Some(400)), (Succeeded, 50.0, 100, Some(100))]), Some(15.0));
    }

    #[test]
    fn a_run_of_unknown_length_is_held_against_those_that_have_succeeded() {
        let stopped = (StoppedEarly, 10.0, 25, None);
        assert_eq!(saved(&[stopped]), None);
        assert_eq!(saved(&[stopped, (Succeeded, 30.0, 90, None), (Succeeded, 50.0, 90, None)]), Some(30.0));
        assert_eq!(saved(&[stopped, (Succeeded, 4.0, 90, None)]), Some(0.0));
    }

    #[test]
    fn a_job_that_never_started_saves_nothing() {
        assert_eq!(saved(&[(StoppedEarly, 0.0, 0, None), (Succeeded, 30.0, 90, None)]), None);
    }
}
