//! Why a request has failed, and whether sending it again could help.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_model::Size;
use trainyard_model::api::{self, ApiErrorKind, ErrorBody, MAX_REQUEST, VERSION};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was not sent.
    #[error("no daemon is running")]
    NoDaemon,
    /// The request was not sent.
    #[error("cannot reach {url}: {problem}")]
    NoServer { url: String, problem: String },
    #[error("cannot trust {url}: {problem}")]
    Untrusted { url: String, problem: String },
    #[error("the server answered {0}, and not as trainyard does")]
    NotTrainyard(hyper::StatusCode),
    /// The request may or may not have been carried out.
    #[error("the daemon or server stopped answering")]
    Interrupted,
    #[error(transparent)]
    Refused(api::Error),
    #[error("the request, with the command and its environment, is {0}, above the limit of {MAX_REQUEST}")]
    TooLarge(Size),
    #[error("cannot reach the daemon at {}: {problem}", socket.display())]
    Unreachable { socket: PathBuf, problem: io::Error },
    #[error("cannot make the request: {0}")]
    Unsendable(String),
    #[error(
        "the daemon (version {daemon}) and this client (version {VERSION}) do not understand each other: {problem}; \
         upgrade the older one. For your own daemon that is `trainyard daemon stop`, which leaves jobs running"
    )]
    Incompatible { daemon: String, problem: String },
}

impl Error {
    /// Says whether the same request may succeed once a daemon is there.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::NoDaemon | Self::NoServer { .. } | Self::Interrupted => true,
            // A proxy says so of a server that is down.
            Self::NotTrainyard(status) => status.is_server_error(),
            _ => self.kind() == Some(ApiErrorKind::Busy),
        }
    }

    /// Says whether the user fixes this by changing the request.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::TooLarge(_)) || matches!(self.kind(), Some(ApiErrorKind::Invalid | ApiErrorKind::NotFound))
    }

    /// The kind of the server's refusal, if this is one.
    pub fn kind(&self) -> Option<ApiErrorKind> {
        if let Self::Refused(refusal) = self { refusal.known_kind() } else { None }
    }

    pub(crate) fn unsendable(error: impl std::error::Error) -> Self {
        Self::Unsendable(error.to_string())
    }

    pub(crate) fn connecting(socket: &Path, problem: io::Error) -> Self {
        match problem.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => Self::NoDaemon,
            // The daemon's backlog is full, or it died just now.
            io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionReset => Self::Interrupted,
            _ => Self::Unreachable { socket: socket.to_owned(), problem },
        }
    }

    pub(crate) fn refusal(ErrorBody { error }: ErrorBody, daemon: String) -> Self {
        // This client sends only routes and keys that its own version knows.
        let not_understood = matches!(error.known_kind(), Some(ApiErrorKind::NoRoute | ApiErrorKind::Malformed))
            || error.fields.values().any(|problem| problem.starts_with("unknown "));
        match error.known_kind() {
            Some(ApiErrorKind::Stopping) => Self::Interrupted,
            _ if not_understood && daemon != VERSION => Self::Incompatible { daemon, problem: error.summary },
            _ => Self::Refused(error),
        }
    }
}

impl From<hyper::Error> for Error {
    fn from(_: hyper::Error) -> Self {
        Self::Interrupted
    }
}
