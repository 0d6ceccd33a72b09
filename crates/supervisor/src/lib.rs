//! Runs one attempt, and holds every Linux-only call of trainyard.
//!
//! A supervisor stands alone: it reads a [`Folder`], runs the job, and leaves the log and an exit record there. It
//! needs no database and no connection, so it outlives the daemon and a replaced binary.

pub mod batch;
mod cgroup;
mod clearing;
mod command;
mod confine;
mod container;
pub mod detach;
pub mod errand;
mod feed;
mod files;
mod folder;
mod globs;
pub mod host;
mod inventory;
pub mod lease;
pub mod limits;
mod output;
pub mod outputs;
mod owner;
mod paths;
mod prepare;
pub mod process;
mod provenance;
mod run;
mod spawn;
pub mod stage;
mod survivors;
pub mod terminal;
mod trackers;
mod usage;
mod watch;
mod work;

pub use command::check;
pub use folder::{Claim, Condition, Folder, Glimpse, Preparing, Race};
pub use owner::runs_for_another;
pub use paths::{check_paths, check_paths_for};
pub use provenance::script;
pub use run::main;
use serde::{Deserialize, Serialize};
pub use survivors::{clear_preparation, kill_survivors};
pub use trackers::create_event_file;

/// The argument that makes the binary a supervisor. Its stdin is then a socket, on which it waits for a line: a
/// folder's path as a JSON string.
pub const ARGUMENT: &str = "supervise";

/// What `ps` shows. It avoids the binary's name, so that `pkill trainyard` spares the jobs.
pub const PROCESS_NAME: &std::ffi::CStr = c"ty-supervisor";

/// A line of JSON from a supervisor to the agent that started it. The folder stays the authority on start and
/// end. An agent that adopts a supervisor gets no notices, and learns of a time limit or a full disk only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// Something that may pass is in the way, so it left the start marker alone and exits.
    Declined(Hindrance),
    /// There is news of its preparation.
    Preparing,
    Started,
    WindingDown,
    DroppingOutput(bool),
    Ended,
    /// It has done all for its attempt, and would take another.
    Idle,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hindrance {
    /// The card's host-wide lock cannot be had, for this reason.
    Gpu(trainyard_model::GpuUuid, lease::Access, String),
    Node(String),
}
