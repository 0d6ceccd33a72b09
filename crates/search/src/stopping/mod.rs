//! Deciding which runs of a sweep to stop early.

use trainyard_model::JobId;
use trainyard_model::curve::GoalCurve;
use trainyard_model::metrics::Number;
use trainyard_model::spec::{Direction, RunMark};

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
pub struct EarlyStopping {}

impl EarlyStopping {
    /// `jobs` is the size of the sweep. No run is stopped before `after`, unless it has diverged.
    pub fn new(direction: Direction, after: Option<RunMark>, jobs: u32) -> Self {
        let _ = (direction, after, jobs);
        Self {}
    }

    /// Takes in all that is known of a run, in place of what was known before.
    pub fn record(&mut self, job: JobId, curve: &GoalCurve, status: RunStatus) {
        let _ = (job, curve, status);
    }

    /// Returns the runs to stop now, which count as stopped from here on.
    pub fn decide(&mut self) -> Vec<Stop> {
        Vec::new()
    }
}
