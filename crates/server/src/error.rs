//! Why a request was not carried out. The API gives each variant its HTTP status.

use std::io;
use std::sync::Arc;

use trainyard_model::access::{Caller, Role};
use trainyard_model::job::Job;
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, NodeName, Size};

use crate::store;

/// It is cloned for every request of a batch that fails, so its sources are shared.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Invalid(#[from] FieldErrors),
    #[error("the request is above the limit of {0}")]
    TooLarge(Size),
    #[error("the request's body came too slowly")]
    TooSlow,
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("job {job} belongs to {owner}")]
    NotOwner { job: JobId, owner: String },
    #[error("{0}")]
    Conflict(String),
    #[error("the server lacks some of the files, or has just pruned them; run the command again")]
    Incomplete,
    #[error("{0}")]
    Incompatible(String),
    #[error("you have {0} connections open, which is the limit")]
    TooManyConnections(usize),
    #[error("the disk that holds {0} is full, so the job was not queued; free some room")]
    DiskFull(String),
    /// The database has refused. Nothing was changed, and a retry may help.
    #[error("{0}")]
    Storage(String),
    #[error("the server cannot {action}: {source}")]
    Disk { action: &'static str, source: Arc<io::Error> },
    #[error("cannot write the answer: {0}")]
    Encoding(#[source] Arc<serde_json::Error>),
    #[error(transparent)]
    Prometheus(Arc<prometheus::Error>),
    #[error("{0}")]
    NoRandomness(getrandom::Error),
    #[error("the change was saved, but then {0}")]
    Saved(#[source] Box<Error>),
    #[error("{0}; running jobs go on, and the server resumes by itself when it is back")]
    DatabaseAway(String),
    #[error("{0}")]
    NodeAway(String),
    #[error("{node} broke off its answer: {source}")]
    NodeBrokeOff { node: NodeName, source: Arc<io::Error> },
    #[error("{0}")]
    Config(String),
    #[error("the daemon is stopping")]
    Stopping,
}

impl Error {
    pub(crate) fn not_owner(job: &Job) -> Self {
        Self::NotOwner { job: job.id, owner: job.owner.clone() }
    }

    /// The problem may quote a line of the config, so only an admin gets it.
    pub(crate) fn in_config(problem: String, caller: &Caller) -> Self {
        Self::Config(if caller.role == Role::Admin { problem } else { "the server's config has an error".to_owned() })
    }

    /// Returns whether this may have interrupted a command, so that its whole batch has to be rolled back.
    pub(crate) fn requires_rollback(&self) -> bool {
        matches!(self, Self::Storage(_) | Self::DatabaseAway(_) | Self::NoRandomness(_))
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Unreachable(_) | store::Error::InDoubt(_) => Self::DatabaseAway(error.to_string()),
            _ => Self::Storage(error.to_string()),
        }
    }
}

impl From<prometheus::Error> for Error {
    fn from(error: prometheus::Error) -> Self {
        Self::Prometheus(error.into())
    }
}
