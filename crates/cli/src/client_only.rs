//! What stands in for `host/` in a build without the daemon's side.

use std::process::ExitCode;

use anyhow::{Result, bail};
use trainyard_sdk::DaemonSupport;

use crate::commands::HostCommand;
use crate::exit::UsageError;

pub(crate) fn daemon_support() -> Option<DaemonSupport> {
    None
}

pub(crate) fn run_internal_process() -> Option<ExitCode> {
    None
}

#[expect(clippy::needless_pass_by_value, reason = "it has the signature of the one that it stands in for")]
pub(crate) fn execute(command: HostCommand) -> Result<ExitCode> {
    bail!(UsageError(format!(
        "this trainyard is only a client, and `trainyard {command}` needs the full build, which is for Linux; run it on \
         a host of the queue"
    )))
}
