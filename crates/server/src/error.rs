use trainyard_model::access::{Caller, Role};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, Size};

use crate::store;

/// Why a request was not carried out.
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
    /// A retry may help. Nothing was changed.
    #[error("{0}")]
    Storage(String),
    #[error("the change was saved, but then {0}")]
    Saved(String),
    #[error("{0}; running jobs go on, and the server resumes by itself when it is back")]
    DatabaseAway(String),
    #[error("{0}")]
    NodeAway(String),
    #[error("{0}")]
    Config(String),
    #[error("the daemon is stopping")]
    Stopping,
}

impl Error {
    pub(crate) fn not_yours(job: JobId, owner: &str) -> Self {
        Self::Forbidden(format!("job {job} belongs to {owner}"))
    }

    /// The problem may quote a line of the config, so only an admin gets it.
    pub(crate) fn in_config(problem: String, caller: &Caller) -> Self {
        Self::Config(if caller.role == Role::Admin { problem } else { "the server's config has an error".to_owned() })
    }

    /// Whether it may have come in the middle of a change, so that its whole batch has to be rolled back.
    pub(crate) fn is_the_stores(&self) -> bool {
        matches!(self, Self::Storage(_) | Self::DatabaseAway(_))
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
