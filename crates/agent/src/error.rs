//! The errors that end an agent.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// The pause before anything that failed is tried again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    /// `key` is the config's key for the work folder.
    #[error("cannot use {}: {reason}; {key} moves it", path.display())]
    WorkDir { path: PathBuf, key: &'static str, reason: WorkDirError },
    #[error(transparent)]
    Startup(io::Error),
    #[error("{0}")]
    NoRandomness(getrandom::Error),
    /// The server will never take this node.
    #[error(transparent)]
    Rejected(Box<trainyard_client::Error>),
}

#[derive(Debug, thiserror::Error)]
pub enum WorkDirError {
    #[error("another agent is running there")]
    InUse,
    #[error("{0}")]
    NoRandomness(getrandom::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}
