//! A queue on the client's own host, as seen from outside: the files by which its daemon is found, and starting it.
//!
//! The `daemon` crate writes what these modules read.

mod flags;
pub mod lock;
pub mod login_node;
pub mod shared;
mod start;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use flags::SavedFlags;
pub use start::{DaemonStart, refuse_inside_job};
use trainyard_model::Backend;

/// How often one call starts a daemon that dies before it answers.
pub(crate) const MAX_DAEMON_STARTS: u8 = 3;

/// Why a queue on this host cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("a job may not start a daemon; run `trainyard daemon start` outside it")]
    InsideJob,
    #[error(
        "the config has [{table}]: run `trainyard daemon start {flag}`, or `{flag}=false` to run jobs on this host"
    )]
    ExecutorUndecided { table: &'static str, flag: &'static str },
    #[error("your {backend} queue is on {host}: `ssh {host}`, and run trainyard there")]
    OnOtherLoginNode { backend: Backend, host: String },
    #[error(
        "your {backend} queue is on {host}: `ssh {host}`, and run trainyard there. To move it here, stop its daemon and \
         delete {}",
        marker.display()
    )]
    StateUsedByOtherLoginNode { backend: Backend, host: String, marker: PathBuf },
    #[error("this host's shared daemon is not running; root starts it with `trainyard daemon start`")]
    SharedIsDown,
    #[error(
        "the server of this queue is not running; start `trainyard server` again, or make this host a queue of its own \
         with `trainyard daemon start`"
    )]
    ServerIsDown,
    #[error("the server does not answer yet; its log says what it waits for")]
    ServerNotReady,
    #[error("the daemon does not answer; see {}", log.display())]
    NoAnswer { log: PathBuf },
    #[error("cannot lock the state folder")]
    CannotLockState(#[source] io::Error),
    #[error("cannot start the daemon")]
    CannotSpawn(#[source] io::Error),
    #[error(transparent)]
    NoProgram(Arc<io::Error>),
    /// The text is what the daemon has written before it exited.
    #[error("cannot start the daemon: {0}")]
    FailedToStart(String),
}
