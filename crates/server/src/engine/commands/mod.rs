//! The commands of the [`Engine`](super::Engine), one to a file.
//!
//! A command must refuse before it changes anything. Once it has begun, only an error of the store may interrupt it,
//! and that rolls back its whole batch.

mod change_jobs;
mod change_node;
mod clear_nodes;
mod dependencies;
mod edit;
mod report;
mod rerun;
mod restore;
mod resume;
mod schedule;
mod submit;
mod tune;

pub(super) use clear_nodes::leaving_warning;
pub use restore::{Destination, Restored};
