//! The processes that stay: the server, an agent, and the daemon, which is both. And how clients start and stop it.

mod agent;
pub(crate) mod cluster;
mod control;
mod flags;
pub(crate) mod lock;
mod network;
mod serve;
pub(crate) mod shared;
mod signals;
mod stillness;
pub(crate) mod surroundings;

pub(crate) use agent::{OPEN_OUTPUTS, node_of, run_remote as run_agent};
pub(crate) use control::{ensure_running, is_running, reload, start_on_demand, stop};
pub(crate) use flags::Flags;
pub(crate) use serve::{Plan, serve_detached, serve_in_foreground};
pub(crate) use stillness::{database_of, with_database};
use trainyard_agent::WorkDir;

use crate::home::Home;

/// How often one command starts a daemon that dies before it answers.
pub(crate) const STARTS: u8 = 3;

/// Where the daemon's own agent has its attempts and logs.
pub(crate) fn own_work_dir(home: &Home, for_slurm: bool) -> WorkDir {
    WorkDir::at(&agent::placed_root(home, &home.node, for_slurm).unwrap_or_else(|| home.state.clone()))
}

/// When that job ended, the daemon would be ended with it, and so would every job that the daemon had started.
fn refuse_inside_job() -> anyhow::Result<()> {
    let inside = std::env::var_os(trainyard_model::spec::environment::JOB_ID).is_some();
    anyhow::ensure!(!inside, "a job may not start a daemon; run `trainyard daemon start` outside it");
    Ok(())
}

/// Sets up a process that stays: what it writes is its user's alone, and it logs to stderr.
fn settle_in() {
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
    // Its own complaint about a full disk would be a panic.
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
}
