//! The host's side of trainyard: the processes that wire server, agent and supervisor together, and the care of a host.
//!
//! The daemon is the server and one agent in one process. They exchange the same messages as they do over a network,
//! and share nothing else but the location of the logs.
//!
//! This crate needs Linux, and a client-only build leaves it out. Its errors are only shown, so they are `anyhow`'s;
//! one that the user fixes by changing a flag or the config holds a [`trainyard_sdk::Error`].

pub mod agent;
pub mod backup;
pub mod control;
mod db_snapshot;
pub mod doctor;
mod host_warnings;
mod lock;
mod login_node;
mod network;
pub mod serve;
pub mod service;
mod settings;
mod shared;
mod signals;
mod work_dir;

use std::process::ExitCode;
use std::sync::Arc;

use trainyard_model::spec::ATTACH_SHELL;
use trainyard_sdk::DaemonSupport;
pub use trainyard_supervisor::terminal;
use trainyard_supervisor::{batch, stage};

/// Lets a client of this binary use a queue on its own host.
pub fn support() -> DaemonSupport {
    let program = std::env::current_exe().map_err(Arc::new);
    DaemonSupport { program, checks: settings::SERVER_CHECKS }
}

/// Runs the process that the first argument names, if it is one that only trainyard itself starts.
pub fn run_internal_process() -> Option<ExitCode> {
    let second_argument = || std::env::args_os().nth(2).unwrap_or_default();
    Some(match std::env::args_os().nth(1)?.to_str()? {
        trainyard_supervisor::SUPERVISE_ARGUMENT => trainyard_supervisor::main(),
        trainyard_supervisor::node_task::NODE_TASK_ARGUMENT => trainyard_supervisor::node_task::main(),
        argument @ (stage::RECEIVE | stage::STAGE) => stage::main(argument),
        batch::BATCH_ARGUMENT => batch::main(second_argument().as_ref()),
        batch::tasks::STOP_TASKS_ARGUMENT => batch::tasks::main(),
        ATTACH_SHELL => terminal::main(&second_argument().to_string_lossy()),
        _ => return None,
    })
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Makes all that a long-running process writes its user's alone.
fn make_files_private() {
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
}
