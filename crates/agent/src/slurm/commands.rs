//! Calling Slurm's commands. An error is what the command has said, in one line.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use trainyard_model::spec::{Table, environment};
use trainyard_sbatch::CLUSTER_VARIABLES;

use super::status::{self, Row, SACCT_FORMAT, SQUEUE_FORMAT};

/// Slurm's own timeouts are shorter, but `sbatch` tries again by itself.
const DEADLINE: Duration = Duration::from_mins(1);
const MAX_MESSAGE: usize = 500;
/// A user's settings could hide our jobs from us, or change what is printed.
const SETTINGS: [&str; 6] = ["SBATCH_", "SQUEUE_", "SACCT_", "SCANCEL_", "SLURM_", environment::TOKEN];

/// What `sbatch`, or a site's wrapper or plugin, may need besides the cluster's variables.
const OF_LOGIN: [&str; 5] = ["HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "KRB5CCNAME"];

/// All that `sbatch` is given, since it passes its whole environment on to the batch script.
pub(super) fn sbatch_environment() -> Table {
    let names = CLUSTER_VARIABLES.into_iter().chain(OF_LOGIN);
    names.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect()
}

/// Gives the job's id.
pub(super) async fn sbatch(options: &[String], script: &Path) -> Result<u32, String> {
    let output =
        call("sbatch", |command| command.env_clear().envs(sbatch_environment()).args(options).arg(script)).await?;
    // A site's wrapper may print lines of its own, or leave out `--parsable`.
    let id = |line: &str| line.trim_start_matches("Submitted batch job").split(';').next()?.trim().parse().ok();
    output.lines().rev().find_map(id).ok_or_else(|| format!("sbatch gave no job id: {:.MAX_MESSAGE$}", output.trim()))
}

pub(super) async fn test_sbatch(options: &[String], cluster: &Table) -> Result<(), String> {
    let mut variables = sbatch_environment();
    variables.extend(cluster.clone());
    let trial = ["--test-only", "--wrap=true"];
    call("sbatch", |command| command.env_clear().envs(variables).args(options).args(trial)).await.map(drop)
}

/// All of this user's jobs that the controller remembers, in one request. `cluster` goes over this process's variables.
pub(super) async fn squeue(cluster: &Table) -> Result<Vec<Row>, String> {
    let (user, format) =
        (format!("--user={}", trainyard_supervisor::process::own_uid()), format!("--Format={SQUEUE_FORMAT}"));
    let output =
        call("squeue", |command| command.envs(cluster).args(["--noheader", "--all", "--states=all", &user, &format]));
    Ok(status::rows(&output.await?))
}

/// Ids are used again, so each may have several rows.
pub(super) async fn sacct(ids: &[u32]) -> Result<Vec<Row>, String> {
    let jobs = format!("--jobs={}", ids.iter().map(u32::to_string).collect::<Vec<_>>().join(","));
    let options = ["--noheader", "--parsable2", "--allocations", "--duplicates", "--format", SACCT_FORMAT, &jobs];
    Ok(status::rows(&call("sacct", |command| command.args(options)).await?))
}

/// Has the supervisors stop their jobs, each by its own signal and grace.
pub(super) async fn ask_to_stop(ids: &[u32]) -> Result<(), String> {
    let ids = ids.iter().map(u32::to_string);
    call("scancel", |command| command.args(["--batch", "--signal=TERM"]).args(ids)).await.map(drop)
}

pub(super) async fn scancel(ids: &[u32]) -> Result<(), String> {
    call("scancel", |command| command.args(ids.iter().map(u32::to_string))).await.map(drop)
}

async fn call(program: &str, arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<String, String> {
    let mut command = Command::new(program);
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if SETTINGS.iter().any(|start| name.starts_with(start)) && !CLUSTER_VARIABLES.contains(&name.as_str()) {
            command.env_remove(name);
        }
    }
    command.env("SLURM_TIME_FORMAT", "%s").env("LC_ALL", "C").current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(DEADLINE, arguments(&mut command).output())
        .await
        .map_err(|_| format!("{program} timed out after {DEADLINE:?}"))?
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr).replace(&format!("{program}: "), "");
    let mut lines: Vec<_> = said.lines().map(|line| line.trim().trim_start_matches("error: ")).collect();
    lines.retain(|line| !line.is_empty() && !line.contains("--help"));
    lines.dedup();
    let message = if lines.is_empty() { output.status.to_string() } else { lines.join("; ") };
    Err(format!("{program}: {}", &message[..message.floor_char_boundary(MAX_MESSAGE)]))
}
