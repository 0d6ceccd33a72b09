//! How a sweep stands, as every view of it shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Score, SweepSummary};
use crate::curve::GoalCurve;
use crate::job::{Failure, Standing, StateName};
use crate::metrics::Number;
use crate::redact::Redacted;
use crate::spec::{RunMark, Sampler, Table};
use crate::{Duration, EarlyStop, JobId, Timestamp, Warning};

/// The most runs in a [`SweepReport`].
pub const MAX_SWEEP_RUNS: u32 = 500;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SweepQuery {
    /// Give at most this many runs. The counts and the times are always of all.
    pub limit: Option<u32>,
}

/// The answer of `GET /v1/sweeps/{id}`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SweepReport {
    #[serde(flatten)]
    pub summary: SweepSummary,
    /// Set once all of its jobs have ended.
    pub finished_at: Option<Timestamp>,
    /// Whether it has a goal, and the caller may read its metrics.
    pub ranked: bool,
    /// What differs between its jobs.
    pub params: Vec<SweptParam>,
    /// How many parameters were left out.
    pub more_params: usize,
    pub trials: Option<u32>,
    pub sampler: Option<Sampler>,
    pub seed: Option<u64>,
    pub early_stop: bool,
    pub early_stop_after: Option<RunMark>,
    pub budget: Option<Duration>,
    /// The GPU time of all its jobs so far.
    pub gpu_time_s: f64,
    /// An estimate of the GPU time that the runs which were stopped early would still have taken.
    pub saved_gpu_time_s: Option<f64>,
    pub goal_missing: Option<GoalMissing>,
    /// The ranked runs come first. A sweep that is not ranked has its runs by id.
    pub runs: Vec<SweepRun>,
    /// How many runs were left out.
    pub more_runs: u32,
    /// How many of `runs` lack the curve that they have.
    pub more_curves: u32,
}

/// Of the jobs that have succeeded, the one with the best value of the goal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BestJob {
    pub id: JobId,
    pub value: Number,
}

impl From<Standing> for BestJob {
    fn from(standing: Standing) -> Self {
        Self { id: standing.job, value: standing.value }
    }
}

/// The jobs whose goal has not appeared.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GoalMissing {
    pub jobs: u32,
    /// The first of them, with its warning.
    pub job: JobId,
    pub warning: Redacted<Warning>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SweptParam {
    pub name: String,
    /// Its distribution or its list of values, for people.
    pub values: String,
    /// Null if its values are categories.
    pub range: Option<ParamRange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParamRange {
    pub low: f64,
    pub high: f64,
    pub log: bool,
}

/// One job of a sweep.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SweepRun {
    pub id: JobId,
    pub state: StateName,
    /// Its last value of the goal is not finite, or it has ended with such a loss.
    pub diverged: bool,
    /// From 1, by its best value. Only a job that has succeeded or still may, and that has not diverged, has one.
    pub rank: Option<u32>,
    /// Its values of the sweep's `params`. Those of a search are absent until they are drawn.
    pub params: Redacted<Table>,
    pub score: Option<Score>,
    pub curve: Option<GoalCurve>,
    /// How much of the run is done, from 0 to 1.
    pub fraction: Option<f64>,
    pub gpu_time_s: f64,
    pub stopped_early: Option<Redacted<EarlyStop>>,
    /// Without its remedy and its log.
    pub failure: Option<Redacted<Failure>>,
}

impl SweepRun {
    /// Whether the run has failed, or the last value of its goal is not finite.
    pub fn has_gone_wrong(&self) -> bool {
        self.state == StateName::Failed || self.diverged
    }
}
