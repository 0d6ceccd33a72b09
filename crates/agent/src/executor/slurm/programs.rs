//! Running Slurm's installed programs, with an environment in which they do and print what we expect.

use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::process::Command;
use trainyard_model::spec::{Table, environment};
use trainyard_sbatch::CLUSTER_VARIABLES;

use super::commands::{CommandError, Commands, LocalFuture, MAX_MESSAGE_BYTES, SlurmProgram};

/// Slurm's own timeouts are shorter, but `sbatch` tries again by itself.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(1);
/// Variables that begin like this are removed. They could hide our jobs from us, or change what is printed.
const REMOVED_PREFIXES: [&str; 6] = ["SBATCH_", "SQUEUE_", "SACCT_", "SCANCEL_", "SLURM_", environment::TOKEN];
/// What `sbatch`, or a site's wrapper or plugin, may need besides the cluster's variables.
const SBATCH_LOGIN_VARIABLES: [&str; 5] = ["HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "KRB5CCNAME"];

#[derive(Default)]
pub(super) struct InstalledPrograms {
    /// These override this process's variables.
    pub(super) cluster_variables: Table,
}

/// Returns all the variables that `sbatch` is given, since it passes its whole environment on to the batch script.
pub(super) fn sbatch_environment() -> Table {
    let names = CLUSTER_VARIABLES.into_iter().chain(SBATCH_LOGIN_VARIABLES);
    names.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect()
}

impl InstalledPrograms {
    fn command(&self, program: SlurmProgram) -> Command {
        let mut command = Command::new(program.to_string());
        if program == SlurmProgram::Sbatch {
            command.env_clear().envs(sbatch_environment());
        } else {
            for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
                let is_setting = REMOVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
                if is_setting && !CLUSTER_VARIABLES.contains(&name.as_str()) {
                    command.env_remove(name);
                }
            }
            command.env("SLURM_TIME_FORMAT", "%s").env("LC_ALL", "C");
        }
        command.envs(&self.cluster_variables).current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
        command
    }
}

impl Commands for InstalledPrograms {
    fn run(&self, program: SlurmProgram, arguments: Vec<String>) -> LocalFuture<'_, Result<String, CommandError>> {
        Box::pin(async move {
            let output = tokio::time::timeout(COMMAND_TIMEOUT, self.command(program).args(arguments).output())
                .await
                .map_err(|_| CommandError::TimedOut { program, after: COMMAND_TIMEOUT })?
                .map_err(|reason| CommandError::CannotRun { program, reason })?;
            if output.status.success() {
                Ok(String::from_utf8_lossy(&output.stdout).into_owned())
            } else {
                Err(CommandError::Failed { program, message: failure_message(program, &output) })
            }
        })
    }
}

/// Returns what a program that has failed said, in one line.
fn failure_message(program: SlurmProgram, output: &Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr).replace(&format!("{program}: "), "");
    let mut lines: Vec<_> = stderr.lines().map(|line| line.trim().trim_start_matches("error: ")).collect();
    lines.retain(|line| !line.is_empty() && !line.contains("--help"));
    lines.dedup();
    let mut message = if lines.is_empty() { output.status.to_string() } else { lines.join("; ") };
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
}
