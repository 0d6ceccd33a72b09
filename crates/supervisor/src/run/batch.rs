//! A supervisor as the batch script of a Slurm job. No agent hears from it: all goes through the folder.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use trainyard_model::job::{Ending, ExternalJob};
use trainyard_model::spec::{Table, environment};
use trainyard_model::sync::Assignment;

use super::attempt::Attempt;
use super::stop::TASK_MARK;
pub use super::stop::tasks;
use super::{Agent, Host};
use crate::launch::command;
use crate::linux::{host, limits};
use crate::{Folder, Hindrance};

/// The argument that makes the binary such a supervisor. The folder's path follows it.
pub const ARGUMENT: &str = "supervise-batch";
/// How often it gives a sign of life, and sends on what the log has gained.
pub const PULSE: Duration = Duration::from_secs(2);
const SQUEUE_TIMEOUT: Duration = Duration::from_secs(10);

/// Exits as the job did, for Slurm's own records and mail.
pub fn main(path: &Path) -> ExitCode {
    match supervise(path) {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(Ending::Exited(exit))) => u8::try_from(exit.status.code()).map_or(ExitCode::FAILURE, Into::into),
        Ok(Some(_)) => ExitCode::FAILURE,
        Err(error) => {
            let _ = writeln!(io::stderr(), "trainyard: {error}");
            ExitCode::FAILURE
        }
    }
}

fn supervise(path: &Path) -> io::Result<Option<Ending>> {
    // The cgroups are Slurm's.
    let host = Host { cgroup: None, ..Host::settle_in()? };
    SigSet::all().thread_block()?;
    let folder = Folder::open(path)?;
    let Some(pulse) = folder.enter()? else { return Ok(None) };
    let mut assignment = folder.assignment()?;
    assignment.local.mask = allocation(&assignment);
    if let Some(origin) = &mut assignment.origin {
        limits::keep_own_memlock(&mut origin.limits);
    }

    let variable = |name| std::env::var(name).ok();
    let slurm = ExternalJob {
        job_id: variable("SLURM_JOB_ID").and_then(|id| id.parse().ok()),
        host: Some(variable("SLURMD_NODENAME").map_or_else(host::name, Ok)?),
        gpus: variable(environment::VISIBLE_DEVICES).or_else(|| variable(environment::ROCR_DEVICES)),
    };
    let machine = &mut assignment.local.machine;
    (machine.host, machine.driver) = (host::name()?, host::nvidia_driver());
    let attempt = Attempt::claim(&folder, assignment, &host, &Agent::ABSENT, Some(slurm))
        .map_err(|(Hindrance::Node(problem) | Hindrance::Gpu(.., problem))| io::Error::other(problem))?;
    // The agent then hands it back, and it prepares again.
    let Some(attempt) = attempt else { return folder.bar().map(|_| None) };
    let ending = std::thread::scope(|scope| {
        let ((_alive, gone), folder) = (mpsc::channel::<()>(), &folder);
        // Only once the job has been forked, which takes a process with one thread.
        let start_pulse = || drop(std::thread::Builder::new().spawn_scoped(scope, move || beat(folder, &pulse, &gone)));
        attempt.run(folder, &Agent::ABSENT, &host, start_pulse)
    })?;
    // The controller may have forgotten this by the time that an agent asks. If it is silent now, that is all there is.
    if matches!(ending, Ending::Exited(_)) && is_chosen_for_preemption().unwrap_or(false) {
        let _ = folder.note_preemption();
    }
    folder.leave().map(|()| Some(ending))
}

/// Slurm gives notice of that only to a job's steps, and a trainer may answer it by saving and exiting 0.
fn is_chosen_for_preemption() -> io::Result<bool> {
    let job = format!("--jobs={}", std::env::var("SLURM_JOB_ID").map_err(io::Error::other)?);
    let mut squeue = Command::new("squeue");
    squeue.args([&job, "--noheader", "--states=all", "--Format=PreemptTime"]).env("SLURM_TIME_FORMAT", "%s");
    let mut squeue = squeue.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let deadline = Instant::now() + SQUEUE_TIMEOUT;
    while squeue.try_wait()?.is_none() {
        if Instant::now() > deadline {
            return squeue.kill().map(|()| false);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut answer = String::new();
    squeue.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_to_string(&mut answer)?;
    Ok(answer.trim().parse::<u64>().is_ok())
}

fn beat(folder: &Folder, pulse: &File, gone: &mpsc::Receiver<()>) {
    let mut sent = std::collections::BTreeMap::new();
    for count in 0.. {
        // A full or absent filesystem may pass.
        let _ = folder.beat(pulse, count, &mut sent);
        if gone.recv_timeout(PULSE) != Err(RecvTimeoutError::Timeout) {
            break;
        }
    }
}

/// `sbatch` is given next to nothing to pass on, so this process has only what Slurm and the site have set. That goes
/// over what the job has inherited from the login node, and under its own `env`.
fn allocation(assignment: &Assignment) -> Table {
    let spec = &assignment.spec;
    let is_wanted = |(name, value): &(String, String)| {
        let is_default = name == "TMPDIR" && value == "/tmp";
        !is_default && !["PATH", "OLDPWD", "SHLVL", "_"].contains(&name.as_str()) && !spec.env.contains_key(name)
    };
    let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut variables: Table = all.filter(is_wanted).collect();
    variables.insert("SLURM_SUBMIT_DIR".into(), command::cwd_before_start(assignment).to_string_lossy().into_owned());
    variables.insert(TASK_MARK.into(), assignment.id.to_string());
    if spec.gpus == 0 {
        variables.entry(environment::VISIBLE_DEVICES.into()).or_default();
    }
    variables
}
