//! Which runs of a sweep its report shows, and in what order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trainyard_model::api::{Score, SweepRun};
use trainyard_model::curve::GoalCurve;
use trainyard_model::job::{Failure, Job, Standing, State, StateName, StopReason};
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Direction, Spec};
use trainyard_model::{JobId, json_size};

use super::params;

const MAX_CURVES: usize = 200;
/// The runs end before the one that would take their JSON beyond this.
const MAX_RUNS_BYTES: usize = 1 << 20;

/// What a job's record and its node say of its run.
pub(super) struct RunFacts {
    pub(super) curve: GoalCurve,
    pub(super) fraction: Option<f64>,
    pub(super) gpu_time_s: f64,
}

/// The order of the runs, which is also their claim to a place in the report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// The job has succeeded, or still may.
    Ranked(Standing),
    /// The job has a value, but was stopped.
    Stopped(Standing),
    Active(JobId),
    GoneWrong(JobId),
    Ended(JobId),
    Unstarted(JobId),
}

pub(super) struct ShownRuns {
    limit: usize,
    outline: Arc<Spec>,
    param_names: BTreeSet<String>,
    redactor: Redactor,
    /// Without this, no metric is shown, and none shows in the order.
    ranked_by: Option<Direction>,
    runs: BTreeMap<Place, SweepRun>,
}

impl ShownRuns {
    pub(super) fn new(limit: u32, outline: Arc<Spec>, redactor: Redactor, ranked_by: Option<Direction>) -> Self {
        let param_names = params::names(&outline.sweep);
        Self { limit: limit as usize, outline, param_names, redactor, ranked_by, runs: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, job: &Job, mut facts: RunFacts) {
        if self.ranked_by.is_none() {
            facts.curve = GoalCurve::default();
        }
        let place = self.place_of(job, &facts.curve);
        if self.runs.len() >= self.limit {
            match self.runs.last_entry() {
                Some(last) if place < *last.key() => drop(last.remove()),
                _ => return,
            }
        }
        self.runs.insert(place, self.render(job, facts));
    }

    fn place_of(&self, job: &Job, curve: &GoalCurve) -> Place {
        let state = job.state().name();
        if state == StateName::Failed || self.has_diverged(job, curve) {
            return Place::GoneWrong(job.id);
        }
        match self.ranked_by.and_then(|direction| Standing::of(job.id, curve, direction)) {
            Some(standing) if may_win(job) => Place::Ranked(standing),
            Some(standing) => Place::Stopped(standing),
            None if StateName::ACTIVE.contains(&state) => Place::Active(job.id),
            None if state.is_finished() && !job.attempts().is_empty() => Place::Ended(job.id),
            None => Place::Unstarted(job.id),
        }
    }

    fn has_diverged(&self, job: &Job, curve: &GoalCurve) -> bool {
        self.ranked_by.is_some() && (curve.has_diverged() || job.has_ended_with_nan_loss())
    }

    fn render(&self, job: &Job, RunFacts { curve, fraction, gpu_time_s }: RunFacts) -> SweepRun {
        let mut params = self.outline.sweep.values(job.position());
        params.extend(job.drawn.clone());
        params.extend(job.stepped_down.clone());
        params.retain(|name, _| self.param_names.contains(name));
        let failure = match job.state() {
            State::Failed { failure, .. } => {
                Some(self.redactor.redact(Failure::new(failure.kind.clone(), &failure.summary, failure.phase)))
            }
            _ => None,
        };
        let score =
            self.ranked_by.zip(curve.last()).map(|(direction, last)| Score { last, best: curve.best(direction) });
        let run = SweepRun {
            id: job.id,
            state: job.state().name(),
            diverged: self.has_diverged(job, &curve),
            rank: None,
            params: self.redactor.params(params),
            score,
            curve: score.is_some().then_some(curve),
            fraction,
            gpu_time_s,
            stopped_early: job.early_stop().cloned().map(|why| self.redactor.redact(why)),
            failure,
        };
        run.brief()
    }

    /// Returns the runs, and how many of their curves are left out.
    pub(super) fn finish(self) -> (Vec<SweepRun>, u32) {
        let mut shown = Vec::new();
        let mut bytes = 0;
        let mut more_curves = 0;
        for (rank, (place, mut run)) in (1..).zip(self.runs) {
            run.rank = matches!(place, Place::Ranked(_)).then_some(rank);
            let dropped_curve = run.curve.take_if(|_| shown.len() >= MAX_CURVES);
            bytes += json_size(&run);
            if bytes > MAX_RUNS_BYTES {
                break;
            }
            more_curves += u32::from(dropped_curve.is_some());
            shown.push(run);
        }
        if self.ranked_by.is_none() {
            shown.sort_by_key(|run| run.id);
        }
        (shown, more_curves)
    }
}

fn may_win(job: &Job) -> bool {
    match job.state() {
        State::Queued { .. } | State::Preparing | State::Pending | State::Running | State::Succeeded { .. } => true,
        State::Stopping { requests } => {
            !requests.contains(StopReason::Cancel)
                && !requests.contains(StopReason::EarlyStop)
                && !requests.has_divergence()
        }
        State::Failed { .. } | State::Cancelled { .. } | State::StoppedEarly { .. } => false,
    }
}
