//! The daemon: the server and one agent in one process, and how clients start and stop it.

mod control;
mod flags;
mod lock;
mod serve;

pub(crate) use control::{ensure_running, reload, stop};
pub(crate) use flags::Flags;
pub(crate) use serve::{serve_detached, serve_in_foreground};

/// How often one command starts a daemon that dies before it answers.
pub(crate) const STARTS: u8 = 3;

/// When that job ended, the daemon would be ended with it, and so would every job that the daemon had started.
fn refuse_inside_job() -> anyhow::Result<()> {
    let inside = std::env::var_os(trainyard_model::spec::environment::JOB_ID).is_some();
    anyhow::ensure!(!inside, "a job may not start a daemon; run `trainyard daemon start` outside it");
    Ok(())
}
