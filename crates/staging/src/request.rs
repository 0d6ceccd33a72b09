//! The input of a staging process.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use trainyard_model::spec::{Spec, Table};

use crate::cache::Cache;
use crate::podman::Podman;
use crate::work::WorkFolder;

/// What is to be staged, for whom, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagingRequest {
    pub owner: String,
    pub spec: Spec,
    pub cache: Cache,
    pub work: WorkFolder,
    /// The working folder of a job that is not frozen.
    pub cwd: PathBuf,
    /// The environment for git and the installers: the job's own, on top of the agent's network settings.
    pub env: Table,
    pub podman: Podman,
}
