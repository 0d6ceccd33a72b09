//! The errors of this crate.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_model::api::ApiErrorKind;
use trainyard_model::spec::FieldErrors;

use crate::local::DaemonError;
use crate::{FetchError, HomeError, S3Error};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A message is whole only with its sources, each after a colon.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller has asked for something that cannot be, and has to change the request.
    #[error("{0}")]
    Usage(String),
    #[error("{}: {problem}", file.display())]
    Config { file: PathBuf, problem: String },
    /// The `explanation` has the same problems as `fields`, with their places in a job file if there is one.
    #[error("{explanation}")]
    InvalidJob { fields: FieldErrors, explanation: String },
    #[error(
        "this trainyard is only a client, and needs a server: set TRAINYARD_URL=https://HOST:PORT and TRAINYARD_TOKEN, \
         or url and token in {}",
        config_file.display()
    )]
    NoServerUrl { config_file: PathBuf },

    #[error(transparent)]
    Api(#[from] trainyard_client::Error),
    #[error("{0}; the request may or may not have been carried out")]
    Unconfirmed(trainyard_client::Error),
    #[error("an earlier try got no answer, and may have been carried out")]
    RefusedWhenResent(#[source] trainyard_client::Error),

    #[error(transparent)]
    Home(#[from] HomeError),
    #[error(transparent)]
    Daemon(#[from] DaemonError),
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error(transparent)]
    S3(#[from] Box<S3Error>),

    #[error("cannot find the current folder")]
    NoCurrentFolder(#[source] io::Error),
    #[error("the path {} is not UTF-8", .0.display())]
    PathNotUtf8(PathBuf),
    #[error("cannot give the snapshot its git history")]
    GitHistory(#[source] io::Error),
    #[error("cannot {action} {}", path.display())]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    /// Says whether the user fixes this by changing the request or the config.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Usage(_) | Self::Config { .. } | Self::InvalidJob { .. } | Self::NoServerUrl { .. } => true,
            Self::Api(error) | Self::RefusedWhenResent(error) => error.is_usage(),
            _ => false,
        }
    }

    /// The kind of the server's refusal, if this is one.
    pub fn refusal_kind(&self) -> Option<ApiErrorKind> {
        match self {
            Self::Api(error) | Self::RefusedWhenResent(error) => error.kind(),
            _ => None,
        }
    }

    /// For `map_err`: names what could not be done to which file.
    pub(crate) fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { action, path: path.to_owned(), source }
    }
}

impl From<FieldErrors> for Error {
    fn from(fields: FieldErrors) -> Self {
        Self::InvalidJob { explanation: fields.to_string(), fields }
    }
}
