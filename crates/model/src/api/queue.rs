//! The queue as a whole, and what people do to jobs in it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BestJob;
use crate::job::StateName;
use crate::redact::Redacted;
use crate::spec::{Edit, Goal};
use crate::{JobId, NodeName, Selector, Timestamp, WaitReason, Warning};

/// A sweep with more jobs than this is one line of `ls`.
pub const FOLD_ABOVE: u32 = 20;

/// What a user does to some jobs.
#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum JobChange {
    Cancel,
    Hold,
    Release,
    Requeue,
    Edit(Edit),
}

impl JobChange {
    /// The word for a job that has been changed, like `cancelled`.
    pub fn participle(&self) -> &'static str {
        match self {
            Self::Cancel => "cancelled",
            Self::Hold => "held",
            Self::Release => "released",
            Self::Requeue => "requeued",
            Self::Edit(_) => "edited",
        }
    }

    /// Whether asking for the change twice does the same as asking once.
    pub fn is_idempotent(&self) -> bool {
        match self {
            Self::Cancel | Self::Hold | Self::Release => true,
            Self::Requeue => false,
            Self::Edit(edit) => edit.added_time().is_none(),
        }
    }

    /// The command's name, and the end of its route.
    pub fn verb(&self) -> &'static str {
        self.into()
    }
}

/// The body of `POST /v1/jobs/cancel` and its like. Only an edit has further keys.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangeRequest {
    pub jobs: Vec<Selector>,
    #[serde(flatten)]
    pub edit: Edit,
}

/// What a change made of one job.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    pub id: JobId,
    pub state: StateName,
    /// False if it was so already, or is past such a change.
    pub changed: bool,
}

/// The answer of `POST /v1/sweeps`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewSweep {
    pub name: Redacted<String>,
    pub items: Vec<SweepMember>,
    /// Always null: the list is whole.
    pub next: Option<u64>,
    pub warnings: Vec<Redacted<Warning>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SweepMember {
    pub id: JobId,
}

/// A sweep in one line. The store keeps one for each sweep of more than [`FOLD_ABOVE`] jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SweepSummary {
    pub first: JobId,
    pub last: JobId,
    pub name: Redacted<String>,
    pub owner: String,
    pub submitted_at: Timestamp,
    /// How many of its jobs are in each state.
    pub states: BTreeMap<StateName, u32>,
    /// Of its first queued job.
    pub waiting: Option<Redacted<WaitReason>>,
    pub goal: Option<Goal>,
    /// Once all its jobs have ended, this is its winner. It is null for a caller who may not read its metrics.
    pub best: Option<BestJob>,
}

/// The answer of `GET /v1/jobs/{id}/why`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    pub id: JobId,
    pub state: StateName,
    pub waiting: Option<Redacted<WaitReason>>,
    /// For a job that runs: for whom it is to be stopped, and when.
    pub making_way: Option<Redacted<Warning>>,
    /// From 1, among the jobs that could have one of its nodes. Absent while it waits for something else.
    pub place: Option<usize>,
    pub estimated_start: Option<Timestamp>,
    /// The nearest to running it first.
    pub nodes: Vec<NodeReason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeReason {
    pub node: NodeName,
    #[serde(flatten)]
    pub reason: WaitReason,
}

/// A part of a card counts as that part of a GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct OwnerUsage {
    pub owner: String,
    /// With each hour counting half as much after a week. Of equal priorities, the lowest goes first.
    pub recent_gpu_hours: f64,
    pub gpu_hours: f64,
    /// This and the next three add up to `gpu_hours`. An attempt counts as useful until it has ended.
    pub useful_gpu_hours: f64,
    /// Work that a stop has lost, and that was done again.
    pub repeated_gpu_hours: f64,
    pub failed_gpu_hours: f64,
    /// The cards were booked, and did nothing.
    pub idle_gpu_hours: f64,
    /// What counts against `gpus_per_user` now.
    pub gpus: u32,
    pub gpu_limit: Option<u32>,
    pub running: usize,
    pub waiting: usize,
}
