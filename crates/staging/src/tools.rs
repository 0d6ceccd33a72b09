//! Running the user's own programs, with their output in the job's log.

use std::io;
use std::process::Command;

use trainyard_project::tools::ToolError;
pub(crate) use trainyard_project::tools::{command, find, output_text};

/// Sends both of the program's streams to our stderr, which is the job's log.
pub(crate) fn run_logged(command: &mut Command) -> io::Result<()> {
    let status = command.stdout(io::stderr()).status().map_err(|error| ToolError::cannot_start(command, error))?;
    if !status.success() {
        return Err(ToolError::failed(command, status.to_string()).into());
    }
    Ok(())
}
