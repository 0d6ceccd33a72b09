//! Nodes and GPUs, as clients see and change them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ExecutorInfo;
use crate::access::HistoryEntry;
use crate::card::Card;
use crate::node::{Overrides, Settings};
use crate::redact::Redacted;
use crate::{JobId, Label, NodeName, Size, Timestamp, Warning};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub name: NodeName,
    pub state: NodeState,
    /// Whether its agent is in touch, whatever its state.
    pub connected: bool,
    pub last_seen: Timestamp,
    pub labels: BTreeSet<Label>,
    pub gpus: usize,
    pub free_gpus: usize,
    pub cpus: u32,
    pub free_cpus: u32,
    pub memory: Size,
    /// What no job has booked.
    pub free_memory: Size,
    pub jobs: Vec<JobId>,
    pub max_parallel: usize,
    #[serde(flatten)]
    pub executor: ExecutorInfo,
    pub host: String,
    pub filesystem: Option<String>,
    pub version: String,
    /// From its agent's flags and config.
    pub configured: Settings,
    /// From `node set`.
    pub overrides: Overrides,
    pub warnings: Vec<Warning>,
    pub history: Vec<HistoryEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NodeState {
    Ready,
    Unreachable,
    /// Drained, with jobs that still run.
    Draining,
    Drained,
    Stopped,
    Removed,
}

/// What an admin does to a node.
#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NodeChange {
    Drain,
    Resume,
    Stop,
    Remove,
    Set(NodeUpdate),
}

impl NodeChange {
    /// The command's name, and the end of its route.
    pub fn verb(&self) -> &'static str {
        self.into()
    }
}

/// The body of `POST /v1/nodes/{name}/set`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct NodeUpdate {
    #[serde(flatten)]
    pub overrides: Overrides,
    /// First forget what was set before.
    #[serde(default)]
    pub reset: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GpuStatus {
    pub node: NodeName,
    pub node_state: NodeState,
    #[serde(flatten)]
    pub card: Card,
    /// Whether a job could have the whole of it now.
    pub free: bool,
    /// In bytes: the largest `vram` that would fit now.
    pub memory_free: u64,
    /// The first of `jobs`.
    pub job: Option<JobId>,
    pub jobs: Vec<GpuJob>,
    /// The job that is first in line, if the card is kept for it.
    pub kept_for: Option<JobId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Tenant")]
pub struct GpuJob {
    pub id: JobId,
    pub name: Redacted<String>,
    pub owner: String,
    pub vram: Option<Size>,
}
