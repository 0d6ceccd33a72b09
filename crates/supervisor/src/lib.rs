//! Runs one attempt, and holds trainyard's control of processes.
//!
//! A supervisor stands alone: it reads a [`Folder`], runs the job, and leaves the log and an exit record there. It
//! needs no database and no connection, so it outlives the daemon and a replaced binary.

pub mod cdi;
pub mod errand;
mod files;
mod folder;
mod launch;
mod linux;
mod prepare;
mod run;
pub mod slurm;
pub mod terminal;

pub use files::outputs;
pub use files::peers::Peers;
pub use folder::{Claim, Condition, FORMAT, Folder, Preparing, check_format};
pub use launch::recording::{check_paths_for, record_code_for};
pub use launch::trackers::create_event_file;
pub use linux::owner::runs_for_another;
pub use linux::survivors::{clear_preparation, kill_survivors};
pub use linux::{detach, host, lease, limits, process};
pub use prepare::stage;
pub use run::main;
use serde::{Deserialize, Serialize};
pub use slurm::batch;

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
    /// It has been at this for a while, or is no longer.
    SlowStep(Option<trainyard_model::WaitReason>),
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
