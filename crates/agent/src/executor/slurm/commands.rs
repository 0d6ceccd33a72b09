//! The calls that the executor makes to Slurm, with their arguments and the reading of their output.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use super::status::{self, JobRow, SACCT_FORMAT, SQUEUE_FORMAT};

/// What a command has said is cut to this many bytes.
pub(super) const MAX_MESSAGE_BYTES: usize = 500;

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum SlurmProgram {
    Sacct,
    Sbatch,
    Scancel,
    Squeue,
}

/// Each is one line, which users see.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("cannot run {program}: {reason}")]
    CannotRun { program: SlurmProgram, reason: io::Error },
    #[error("{program} timed out after {after:?}")]
    TimedOut { program: SlurmProgram, after: Duration },
    #[error("{program}: {message}")]
    Failed { program: SlurmProgram, message: String },
    #[error("sbatch gave no job id: {output:.MAX_MESSAGE_BYTES$}")]
    NoJobId { output: String },
}

pub trait Commands {
    /// Runs one of Slurm's programs, and returns what it has printed.
    fn run(&self, program: SlurmProgram, arguments: Vec<String>) -> LocalFuture<'_, Result<String, CommandError>>;
}

/// Returns the new job's id.
pub(super) async fn sbatch(slurm: &dyn Commands, mut options: Vec<String>, script: &Path) -> Result<u32, CommandError> {
    options.push(script.to_string_lossy().into_owned());
    let output = slurm.run(SlurmProgram::Sbatch, options).await?;
    // A site's wrapper may print lines of its own, or leave out `--parsable`.
    let job_id = |line: &str| line.trim_start_matches("Submitted batch job").split(';').next()?.trim().parse().ok();
    output.lines().rev().find_map(job_id).ok_or_else(|| CommandError::NoJobId { output: output.trim().to_owned() })
}

/// Lists all of this user's jobs that the controller remembers, in one request.
pub(super) async fn squeue(slurm: &dyn Commands) -> Result<Vec<JobRow>, CommandError> {
    let mut arguments = owned(&["--noheader", "--all", "--states=all"]);
    arguments.push(format!("--user={}", trainyard_supervisor::process::own_uid()));
    arguments.push(format!("--Format={SQUEUE_FORMAT}"));
    Ok(status::parse_rows(&slurm.run(SlurmProgram::Squeue, arguments).await?))
}

/// Ids are used again, so each may have several rows.
pub(super) async fn sacct(slurm: &dyn Commands, job_ids: &[u32]) -> Result<Vec<JobRow>, CommandError> {
    let mut arguments =
        owned(&["--noheader", "--parsable2", "--allocations", "--duplicates", "--format", SACCT_FORMAT]);
    arguments.push(format!("--jobs={}", owned(job_ids).join(",")));
    Ok(status::parse_rows(&slurm.run(SlurmProgram::Sacct, arguments).await?))
}

/// Has the supervisors stop their jobs, each by its own signal and grace.
pub(super) async fn signal_supervisors(slurm: &dyn Commands, job_ids: &[u32]) -> Result<(), CommandError> {
    let arguments = [owned(&["--batch", "--signal=TERM"]), owned(job_ids)].concat();
    slurm.run(SlurmProgram::Scancel, arguments).await.map(drop)
}

pub(super) async fn scancel(slurm: &dyn Commands, job_ids: &[u32]) -> Result<(), CommandError> {
    slurm.run(SlurmProgram::Scancel, owned(job_ids)).await.map(drop)
}

fn owned(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}
