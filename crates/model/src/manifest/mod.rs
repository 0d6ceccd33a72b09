//! The manifest: all that is on record of a run. `trainyard_formats::manifest` assembles it.

mod facts;
mod verify;

use std::path::PathBuf;

pub use facts::{Dependencies, Fact, GpuModel, Image, Lookup, Machine, PhaseName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use verify::{Finding, Verdict, Verification, VerifyOrder};

use crate::api::ExternalJobInfo;
use crate::artifact::Artifact;
use crate::content::{DataName, Digest, Tree};
use crate::job::{Failure, Usage};
use crate::reading::GpuUsage;
use crate::redact::Redacted;
use crate::spec::{Git, Script, Spec, Table};
use crate::{JobId, NodeName, Timestamp, Warning};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    pub format: u32,
    pub job: JobId,
    pub name: Redacted<String>,
    pub owner: String,
    pub rerun_of: Option<JobId>,
    /// The one that this describes: the latest, or 0 before the first.
    pub attempt: u32,
    pub command: Redacted<Vec<String>>,
    pub params: Redacted<Table>,
    pub tags: Redacted<Table>,
    pub code: Code,
    pub dependencies: Option<Dependencies>,
    pub data: Vec<Data>,
    pub image: Option<Image>,
    pub node: Option<NodeName>,
    #[serde(flatten)]
    pub external: ExternalJobInfo,
    pub machine: Option<Machine>,
    pub phases: Vec<TimedPhase>,
    pub outcome: Option<Outcome>,
    pub failed_in: Option<PhaseName>,
    pub failure: Option<Redacted<Failure>>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub warnings: Vec<Redacted<Warning>>,
    pub usage: Option<Usage>,
    pub gpu_usage: Option<GpuUsage>,
    pub output_dir: Option<PathBuf>,
    pub artifacts: Vec<Artifact>,
    /// How many more it wrote.
    pub unlisted_artifacts: u32,
    pub spec: Redacted<Spec>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Code {
    /// Where it ran.
    pub folder: Option<PathBuf>,
    pub snapshot: Option<Tree>,
    /// Its source and config files as they were at its submit.
    #[serde(default)]
    pub record: Option<Tree>,
    /// The first of those that had changed by its start.
    #[serde(default)]
    pub changed: Vec<PathBuf>,
    pub repo: Option<String>,
    pub rev: Option<String>,
    pub git: Option<Git>,
    pub script: Option<Script>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Data {
    pub name: DataName,
    pub sha256: Digest,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TimedPhase {
    pub name: PhaseName,
    pub started_at: Timestamp,
    /// Null while it lasts.
    pub seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed,
    /// By a cancel or an early stop, or with its node.
    Stopped,
}
