use trainyard_model::api::MAX_REQUEST;
use trainyard_model::spec::FieldErrors;

use crate::store;

/// Why a request was not carried out.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Invalid(#[from] FieldErrors),
    #[error("the request is above the limit of {MAX_REQUEST}")]
    TooLarge,
    #[error("{0}")]
    NotFound(String),
    #[error("this daemon serves only its own user and root")]
    Forbidden,
    #[error("the disk that holds {} is full, so the job was not queued; free some room", .0.display())]
    DiskFull(std::path::PathBuf),
    /// Nothing was changed, and a retry may help.
    #[error("{0}")]
    Storage(String),
    #[error("{0}")]
    Config(String),
    #[error("the daemon is stopping")]
    Stopping,
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::Storage(error.to_string())
    }
}
