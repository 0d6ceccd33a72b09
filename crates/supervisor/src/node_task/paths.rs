//! What a node task's process has to know about its node.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use trainyard_model::spec::Table;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodePaths {
    pub logs: PathBuf,
    pub outputs: PathBuf,
    pub cache: PathBuf,
    /// The agent's environment variables for running podman.
    pub tools: Table,
    /// The output folders of the attempts that were on the node at `seen_at`.
    pub busy: Vec<PathBuf>,
    pub seen_at: SystemTime,
}
