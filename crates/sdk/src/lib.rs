//! All that a client of trainyard does besides parsing flags and printing: the commands are built on it, and so can
//! any other front end be.
//!
//! A caller describes its [`Environment`], finds its [`Home`], and opens a [`Connection`], whose methods do the work.
//! Nothing here prints or exits. Remarks and progress go to an [`Observer`], and failures are an [`Error`].
//!
//! It depends on none of the daemon's crates, and builds for macOS too. What only a build with the daemon can do is
//! handed in as [`DaemonSupport`].

pub mod cluster;
pub mod config;
mod connection;
mod data;
mod environment;
mod error;
mod files;
mod home;
mod jobs;
pub mod local;
mod logs;
mod observer;
pub mod read;
mod recipes;
mod stall;
mod submit;
mod target;
mod upload;

pub use connection::Connection;
pub use data::{AddedDataSet, S3Error};
pub use environment::Environment;
pub use error::{Error, Result};
pub use files::{FetchError, FetchOutcome, FetchRequest};
pub use home::{DaemonSupport, Home, HomeError};
pub use jobs::{ArtifactList, Contest};
pub use logs::{LogMode, LogReader, LogSink};
pub use observer::{Observer, Silent, Transfer, TransferKind};
pub use submit::{JobRequest, PreparedSubmit};
pub use target::Target;

/// Makes a runtime with one thread. A pool would take longer to start than a submit takes.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
