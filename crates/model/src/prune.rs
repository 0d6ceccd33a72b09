//! Pruning: the request, its result, and what the server asks the nodes to delete.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::job::StateName;
use crate::{AttemptId, Duration, JobId, NodeName, Selector, Size, Warning};

/// The config section `[retention]`: what the daemon prunes by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// How long after its end a job is kept.
    pub keep: Option<Duration>,
    /// The most finished jobs to keep.
    pub max_jobs: Option<u32>,
    /// The largest size of each node's cache.
    pub max_cache: Option<Size>,
}

/// The body of `POST /v1/prune`. A job has to meet all that is given, and with nothing given no job is removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PruneRequest {
    pub jobs: Vec<Selector>,
    pub older_than: Option<Duration>,
    pub states: Vec<StateName>,
    /// So many of the latest stay.
    pub keep_last: Option<u32>,
    /// With any of these, the jobs stay on record.
    pub only: Vec<Part>,
    /// Also what finished jobs have used.
    pub cache: bool,
    /// For admins.
    pub all_users: bool,
    pub dry_run: bool,
}

impl PruneRequest {
    pub fn names_jobs(&self) -> bool {
        !self.jobs.is_empty() || self.older_than.is_some() || !self.states.is_empty() || self.keep_last.is_some()
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Part {
    /// With the metrics.
    Logs,
    /// The copy of its code, but not what it wrote there.
    Work,
    /// All of its files.
    Outputs,
}

impl Part {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What has been removed, or would be.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Pruned {
    pub jobs: Vec<JobId>,
    pub freed: Freed,
    pub warnings: Vec<Warning>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Freed {
    pub logs: u64,
    pub outputs: u64,
    pub work: u64,
    /// On the nodes.
    pub cache: u64,
    /// The server's code and data.
    pub store: u64,
}

impl Freed {
    pub fn total(self) -> u64 {
        self.logs + self.outputs + self.work + self.cache + self.store
    }
}

impl std::ops::AddAssign for Freed {
    fn add_assign(&mut self, Self { logs, outputs, work, cache, store }: Self) {
        self.logs += logs;
        self.outputs += outputs;
        self.work += work;
        self.cache += cache;
        self.store += store;
    }
}

/// The files that a pruned job has left on one node. This record stays until the node has deleted them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingDeletion {
    pub job: JobId,
    pub node: NodeName,
    pub owner: String,
    pub attempts: Vec<AttemptId>,
    pub output_dirs: Vec<PathBuf>,
    /// The parts to delete. Empty for the whole job.
    pub only: Vec<Part>,
}

impl PendingDeletion {
    pub fn has(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }
}

/// What a node is to remove. It answers with a [`Pruned`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeletionOrder {
    pub deletions: Vec<PendingDeletion>,
    pub cache: Option<Eviction>,
    pub dry_run: bool,
}

/// Which entries a node evicts from its cache. An entry that no job's folder refers to always goes, and one that an
/// attempt is using always stays.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Eviction {
    /// Whose cache to evict from. By default, everyone's.
    pub owner: Option<String>,
    /// The least recently used go too, until the rest fits into this.
    pub down_to: Option<u64>,
    /// In a dry run, the output folders that count as gone.
    pub gone: Vec<PathBuf>,
}
