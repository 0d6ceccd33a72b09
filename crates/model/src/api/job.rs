//! A job and its attempts, as clients see them.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ExternalJobInfo, Score};
use crate::access::HistoryEntry;
use crate::artifact::Artifact;
use crate::card::Gpu;
use crate::hang::Hang;
use crate::job::{Failure, StateName, Usage};
use crate::reading::{GpuUsage, Progress};
use crate::redact::Redacted;
use crate::spec::{Git, Spec, Table};
use crate::{AttemptId, Duration, EarlyStop, JobId, NodeName, Selector, Size, Timestamp, WaitReason, Warning};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobQuery {
    /// Hold the answer this long, or until the job has finished.
    pub wait: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub id: JobId,
    pub name: Redacted<String>,
    pub owner: String,
    /// The ids of all jobs of its sweep, if it is in one.
    pub sweep: Option<Selector>,
    pub command: Redacted<Vec<String>>,
    pub spec: Redacted<Spec>,
    pub state: StateName,
    /// 0 before the first.
    pub attempt: u32,
    #[serde(flatten)]
    pub latest: Run,
    pub waiting: Option<Redacted<WaitReason>>,
    pub failure: Option<Redacted<Failure>>,
    /// Why it has been stopped early, or is being stopped.
    pub stopped_early: Option<Redacted<EarlyStop>>,
    pub warnings: Vec<Redacted<Warning>>,
    pub progress: Progress,
    /// Its values of its sweep's `goal`, once that has been read.
    pub score: Option<Score>,
    /// For a job that had whole cards and used less than half of each.
    pub suggested_vram: Option<Size>,
    pub outputs: Vec<Artifact>,
    /// Its run in MLflow, once there is one.
    pub mlflow: Option<MlflowRun>,
    pub attempts: Vec<Attempt>,
    pub history: Vec<Redacted<HistoryEntry>>,
    pub submitted_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MlflowRun {
    /// Of the tracking server.
    pub url: String,
    pub experiment_id: String,
    pub run_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub attempt: u32,
    pub id: AttemptId,
    #[serde(flatten)]
    pub run: Run,
    /// Its values of the names in `on_oom`.
    pub on_oom: Redacted<Table>,
    pub failure: Option<Redacted<Failure>>,
    pub progress: Progress,
    pub finished_at: Option<Timestamp>,
}

/// The facts of one attempt.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub node: Option<NodeName>,
    pub gpus: Vec<Gpu>,
    #[serde(flatten)]
    pub external: ExternalJobInfo,
    pub port: Option<u16>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub output_dir: Option<PathBuf>,
    pub started_at: Option<Timestamp>,
    /// Known once it has exited, and right even if the wall clock jumped.
    pub runtime_s: Option<f64>,
    /// The time that this attempt and all before it have run. An attempt counts once it has ended.
    pub total_runtime_s: Option<f64>,
    pub resumed_from: Option<PathBuf>,
    /// When it last wrote a whole checkpoint, and the time between two.
    pub saved_at: Option<Timestamp>,
    pub save_interval_s: Option<f64>,
    /// Set if it runs in a copy of its code.
    pub code_dir: Option<PathBuf>,
    /// The first of its recorded files that had changed by its start, and that it reads from the record.
    #[serde(default)]
    pub changed_code: Vec<PathBuf>,
    pub git: Option<Git>,
    /// Known once it has exited.
    pub usage: Option<Usage>,
    pub gpu_usage: Option<GpuUsage>,
    /// Where its processes stand while it is stalled, or stood if it ended in a stall.
    pub hang: Option<Redacted<Hang>>,
}
