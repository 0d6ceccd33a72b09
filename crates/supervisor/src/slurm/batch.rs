//! A supervisor as the batch script of a Slurm job. No agent hears from it: everything goes through the folder.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use trainyard_model::Backend;
use trainyard_model::job::{Ending, ExternalJob};
use trainyard_model::spec::{Spec, Table, environment};
use trainyard_model::sync::Assignment;

use super::shared_folder::{FileLengths, HEARTBEAT_INTERVAL, SharedFolder};
pub use super::tasks;
use super::tasks::{SrunTasks, TASK_MARK};
use super::timing::{SLURM_TIMEOUT, Timing};
use crate::launch::command;
use crate::linux::{host, limits};
use crate::notice::{AgentSocket, DeclineReason};
use crate::run::allocation::ExternalAllocation;
use crate::run::attempt::ClaimedAttempt;
use crate::run::setup::SupervisorProcess;

/// The argument that makes the binary such a supervisor. The folder's path follows it.
pub const BATCH_ARGUMENT: &str = "supervise-batch";

const SQUEUE_TIMEOUT: Duration = Duration::from_secs(10);
const SIGNAL_LAG: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
enum BatchError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Something on the compute node keeps the attempt from claiming its start marker.
    #[error("{0}")]
    CannotClaim(String),
}

/// Exits as the job did, for Slurm's own records and mail.
pub fn main(path: &Path) -> ExitCode {
    match supervise(path) {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(Ending::Exited(exit))) => u8::try_from(exit.status.code()).map_or(ExitCode::FAILURE, Into::into),
        Ok(Some(_)) => ExitCode::FAILURE,
        Err(error) => {
            // This goes to Slurm's output file, and there is no other place to say that it cannot be written.
            let _ = writeln!(io::stderr(), "trainyard: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns `None` if there was nothing for this supervisor to run.
fn supervise(path: &Path) -> Result<Option<Ending>, BatchError> {
    // The cgroups are Slurm's.
    let host = SupervisorProcess { cgroup: None, ..SupervisorProcess::set_up()? };
    SigSet::all().thread_block().map_err(io::Error::from)?;
    let shared = SharedFolder::open(path)?;
    let Some(heartbeat_file) = shared.create_heartbeat_file()? else { return Ok(None) };
    let folder = &shared.0;

    let mut assignment = folder.assignment()?;
    assignment.local.mask = allocation_variables(&assignment);
    assignment.local.machine.host = host::name()?;
    assignment.local.machine.driver = host::nvidia_driver();
    if let Some(origin) = &mut assignment.origin {
        limits::keep_own_memlock(&mut origin.limits);
    }
    let allocation = own_allocation(&assignment.spec)?;
    let attempt = match ClaimedAttempt::claim(folder, assignment, &host, &AgentSocket::ABSENT, Some(allocation)) {
        Ok(Some(attempt)) => attempt,
        Ok(None) => {
            // The agent then hands the attempt back, and the job prepares again.
            shared.bar_start()?;
            return Ok(None);
        }
        Err(DeclineReason::Node(problem) | DeclineReason::Gpu(.., problem)) => {
            return Err(BatchError::CannotClaim(problem));
        }
    };

    let ending = thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        let shared = &shared;
        // The thread starts only once the job has been forked, which takes a process with one thread.
        let start_heartbeat = || {
            let beat = move || beat_until(shared, &heartbeat_file, &ended);
            // Without a heartbeat the job runs all the same, and the agent goes by what Slurm says.
            let _ = thread::Builder::new().spawn_scoped(scope, beat);
        };
        attempt.run(folder, &AgentSocket::ABSENT, &host, start_heartbeat)
    })?;
    // The controller may have forgotten the job by the time that an agent asks.
    if matches!(ending, Ending::Exited(_)) && is_chosen_for_preemption().unwrap_or(false) {
        // If this fails, the agent still asks Slurm.
        let _ = shared.record_preemption();
    }
    shared.record_completion()?;
    Ok(Some(ending))
}

fn own_allocation(spec: &Spec) -> io::Result<ExternalAllocation> {
    let variable = |name| std::env::var(name).ok();
    let job = ExternalJob {
        backend: Backend::Slurm,
        job_id: variable("SLURM_JOB_ID").and_then(|id| id.parse().ok()),
        host: Some(variable("SLURMD_NODENAME").map_or_else(host::name, Ok)?),
        gpus: variable(environment::VISIBLE_DEVICES).or_else(|| variable(environment::ROCR_DEVICES)),
    };
    Ok(ExternalAllocation {
        job,
        time_limit: Timing::of(spec).stop,
        warning: SLURM_TIMEOUT,
        signal_lag: SIGNAL_LAG,
        tasks: &SrunTasks,
    })
}

/// Slurm gives notice of a preemption only to a job's steps, and a trainer may answer it by saving and exiting 0.
fn is_chosen_for_preemption() -> io::Result<bool> {
    let Ok(job_id) = std::env::var("SLURM_JOB_ID") else { return Ok(false) };
    let mut squeue = Command::new("squeue")
        .args([&format!("--jobs={job_id}"), "--noheader", "--states=all", "--Format=PreemptTime"])
        .env("SLURM_TIME_FORMAT", "%s")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let deadline = Instant::now() + SQUEUE_TIMEOUT;
    while squeue.try_wait()?.is_none() {
        if Instant::now() > deadline {
            squeue.kill()?;
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(10));
    }
    let mut preempt_time = String::new();
    squeue.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_to_string(&mut preempt_time)?;
    Ok(preempt_time.trim().parse::<u64>().is_ok())
}

/// Returns when the sender of `ended` is dropped.
fn beat_until(folder: &SharedFolder, file: &File, ended: &mpsc::Receiver<()>) {
    let mut flushed = FileLengths::new();
    for count in 0.. {
        // A filesystem that is full or away may be back for the next beat.
        let _ = folder.write_heartbeat(file, count, &mut flushed);
        if ended.recv_timeout(HEARTBEAT_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            break;
        }
    }
}

/// `sbatch` is given next to nothing to pass on, so this process has only the variables that Slurm and the site have
/// set. They override what the job has inherited from the login node, and the job's own `env` overrides them.
fn allocation_variables(assignment: &Assignment) -> Table {
    let spec = &assignment.spec;
    let mut variables = Table::new();
    for (name, value) in std::env::vars_os() {
        let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) else { continue };
        let is_default = name == "TMPDIR" && value == "/tmp";
        let is_the_shells = ["PATH", "OLDPWD", "SHLVL", "_"].contains(&name.as_str());
        if !is_default && !is_the_shells && !spec.env.contains_key(&name) {
            variables.insert(name, value);
        }
    }
    variables.insert("SLURM_SUBMIT_DIR".into(), command::cwd_before_start(assignment).to_string_lossy().into_owned());
    variables.insert(TASK_MARK.into(), assignment.id.to_string());
    if spec.gpus == 0 {
        variables.entry(environment::VISIBLE_DEVICES.into()).or_default();
    }
    variables
}
