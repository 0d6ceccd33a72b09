//! The curves of a sweep with a goal: what they say of each trial's values, and which runs they rule out.

use std::collections::BTreeMap;
use std::sync::Arc;

use trainyard_model::curve::GoalCurve;
use trainyard_model::job::{Batch, Job, State, StopReason};
use trainyard_model::reading::{AttemptReading, grouped};
use trainyard_model::spec::{Goal, Spec};
use trainyard_model::{EarlyStop, EarlyStopKind, JobId};
use trainyard_search::sampling::Outcome;
use trainyard_search::stopping::{ALL_BUT_DONE, Defeat, EarlyStopping, RunStatus, Stop};

pub(super) struct Runs {
    goal: Goal,
    stopping: Option<EarlyStopping>,
    /// The jobs whose active attempt has started. This is kept only for `stopping`.
    live: BTreeMap<JobId, LiveRun>,
    /// The last step of the longest run that has succeeded.
    longest: u64,
}

struct LiveRun {
    status: RunStatus,
    /// The curve of the job's earlier attempts.
    earlier: GoalCurve,
    is_resumed: bool,
    current: Option<Arc<GoalCurve>>,
    /// The run's last evaluation may lie far behind where it is now.
    is_all_but_done: bool,
}

impl Runs {
    pub(super) fn of(spec: &Spec, batch: Batch) -> Option<Self> {
        let goal = spec.goal.clone()?;
        let stopping = spec.early_stop.then(|| EarlyStopping::new(goal.direction, spec.early_stop_after, batch.size()));
        Some(Self { goal, stopping, live: BTreeMap::new(), longest: 0 })
    }

    /// Takes in a job's record, and returns what a search can learn from it.
    pub(super) fn see_job(&mut self, job: &Job) -> Outcome {
        let status = status_of(job);
        let earlier = job.goal_curve(None, self.goal.direction);
        let outcome = self.outcome_of(job, &earlier);
        let Some(stopping) = &mut self.stopping else { return outcome };

        let known = self.live.remove(&job.id);
        if let Some(attempt) = job.active_lead().filter(|attempt| attempt.start().is_some()) {
            let is_all_but_done = known.as_ref().is_some_and(|run| run.is_all_but_done);
            let current = known.and_then(|run| run.current);
            let run = LiveRun { status, earlier, is_resumed: attempt.is_resumed(), current, is_all_but_done };
            run.record(job.id, stopping, &self.goal);
            self.live.insert(job.id, run);
        } else if job.lead_parts().any(|part| part.start().is_some()) {
            stopping.record(job.id, &earlier, status);
        }
        outcome
    }

    /// Returns whether the reading has anything new.
    pub(super) fn see_reading(&mut self, job: JobId, reading: &AttemptReading) -> bool {
        let Some((stopping, run)) = self.stopping.as_mut().zip(self.live.get_mut(&job)) else { return false };
        let Some(curve) = &reading.goal else { return false };
        let is_all_but_done = reading.progress.fraction.is_some_and(|done| done >= ALL_BUT_DONE);
        let is_known = run.current.as_ref().is_some_and(|known| Arc::ptr_eq(known, curve) || known == curve);
        if is_known && is_all_but_done == run.is_all_but_done {
            return false;
        }
        run.current = Some(Arc::clone(curve));
        run.is_all_but_done = is_all_but_done;
        run.record(job, stopping, &self.goal);
        true
    }

    pub(super) fn decide(&mut self) -> Vec<(JobId, EarlyStop)> {
        let stops = self.stopping.as_mut().map(EarlyStopping::decide).unwrap_or_default();
        stops.iter().map(|stop| (stop.job, explain(stop, &self.goal))).collect()
    }

    #[expect(clippy::cast_precision_loss)]
    fn outcome_of(&mut self, job: &Job, curve: &GoalCurve) -> Outcome {
        let step = curve.step().unwrap_or(0);
        let cost = curve.best(self.goal.direction).map(|best| self.goal.direction.cost(best.0));
        match (job.state(), cost) {
            _ if job.finished_at().is_none() => Outcome::Running,
            _ if curve.has_diverged() || job.has_ended_with_nan_loss() => Outcome::Failed,
            (State::Failed { .. }, _) => Outcome::Failed,
            (State::Succeeded { .. }, Some(cost)) => {
                self.longest = self.longest.max(step);
                Outcome::Finished { cost }
            }
            (State::StoppedEarly { .. }, Some(cost)) => {
                let length = curve.length.unwrap_or(self.longest).max(step + 1);
                Outcome::Stopped { cost, reached: step as f64 / length as f64 }
            }
            _ => Outcome::Unknown,
        }
    }
}

impl LiveRun {
    fn record(&self, job: JobId, stopping: &mut EarlyStopping, goal: &Goal) {
        let mut curve = self.earlier.clone();
        if let Some(current) = &self.current {
            curve.extend(current, self.is_resumed, goal.direction);
        }
        // A retry is not judged on the values of the attempt that has failed.
        let has_reported = self.current.as_ref().and_then(|current| current.step()).is_some_and(|step| step > 0);
        let is_spared = self.status == RunStatus::Training && (self.is_all_but_done || !has_reported);
        stopping.record(job, &curve, if is_spared { RunStatus::Waiting } else { self.status });
    }
}

fn status_of(job: &Job) -> RunStatus {
    match job.state() {
        State::Running => RunStatus::Training,
        State::Stopping { requests } if requests.contains(StopReason::Cancel) => RunStatus::Withdrawn,
        State::Stopping { requests } if requests.contains(StopReason::EarlyStop) => RunStatus::Stopped,
        State::Stopping { requests } if requests.has_divergence() => RunStatus::Withdrawn,
        State::Queued { .. } | State::Preparing | State::Pending | State::Stopping { .. } => RunStatus::Waiting,
        State::Succeeded { .. } if job.has_ended_with_nan_loss() => RunStatus::Withdrawn,
        State::Succeeded { .. } => RunStatus::Succeeded,
        State::StoppedEarly { .. } => RunStatus::Stopped,
        State::Failed { .. } | State::Cancelled { .. } => RunStatus::Withdrawn,
    }
}

fn explain(stop: &Stop, Goal { metric, .. }: &Goal) -> EarlyStop {
    let point = match stop.share {
        Some(share) => format!("{:.0}% of its run", share * 100.0),
        None => format!("step {}", grouped(stop.step)),
    };
    match stop.cause {
        Defeat::Diverged(value) => EarlyStop::new(EarlyStopKind::Diverged, format!("{metric} was {value} at {point}")),
        Defeat::Outranked { value, rank, of, leader, leaders_value } => EarlyStop::new(
            EarlyStopKind::Outranked,
            format!(
                "its best {metric} by {point} was {value}, number {rank} of {of}; job {leader} had {leaders_value}"
            ),
        ),
    }
}
