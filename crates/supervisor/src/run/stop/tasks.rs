//! Stopping the tasks of a Slurm job that has several nodes. `srun` kills its tasks when it gets TERM, and `scancel`
//! signals their loader workers too, so a step of our own makes the ordinary stop on each node.
//!
//! Each node prints a line when its trainers have exited, and ends the rest of its tasks only when its stdin closes.
//! Under `--kill-on-bad-exit`, a launcher that ended sooner would take the ranks that still save with it.

use std::io::{self, Read, Write};
use std::process::{ChildStdin, ChildStdout, Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::Instant;

use trainyard_model::Signal;

use super::survey::{self, SRUN, TASK_MARK};
use super::{FOLLOWER_TIMEOUT, Scope, Stop, TRAINER_POLL, recipients};
use crate::linux::process::{Identity, Process};

/// The argument that makes the binary one node's part of such a stop. The attempt's id and the signal follow it.
pub const ARGUMENT: &str = "stop-tasks";
/// The step books nothing, since the job's own steps may hold all that it has.
const STEP: [&str; 7] =
    ["--overlap", "--ntasks-per-node=1", "--cpus-per-task=1", "--mem=0", "--gres=none", "--mpi=none", "--quiet"];
/// Slurm's other variables would be taken for options of the step.
const OF_ALLOCATION: [&str; 4] = ["SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_WORKING_CLUSTER"];

/// The supervisor's side.
pub(super) struct TaskStop {
    /// The job's own, which end when their tasks have.
    sruns: Vec<Identity>,
    /// The `srun` of our step, and when it was last seen.
    step: Identity,
    seen_at: Instant,
    reports: ChildStdout,
    reports_due: usize,
    go_ahead: Option<ChildStdin>,
}

impl TaskStop {
    /// Gives nothing for a job that has one node or no `srun`.
    pub(super) fn begin(processes: &[Process], signal: Signal) -> Option<Self> {
        let nodes = survey::slurm_nodes().filter(|&nodes| nodes > 1)?;
        let sruns: Vec<_> = processes.iter().filter(|process| process.name == SRUN).collect();
        let attempt = sruns.iter().find_map(|srun| srun.variable(TASK_MARK))?;
        let started = Self::start(&sruns, nodes, &attempt, signal);
        // That is Slurm's output file.
        started.map_err(|error| writeln!(io::stderr(), "trainyard: cannot stop the job's tasks: {error}")).ok()
    }

    fn start(sruns: &[&Process], nodes: usize, attempt: &str, signal: Signal) -> io::Result<Self> {
        let mut srun = Command::new(std::fs::read_link(format!("/proc/{}/exe", sruns[0].identity.pid))?);
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if (name.starts_with("SLURM_") || name.starts_with("SRUN_")) && !OF_ALLOCATION.contains(&name.as_str()) {
                srun.env_remove(name);
            }
        }
        srun.args([format!("--nodes={nodes}"), format!("--ntasks={nodes}")]).args(STEP);
        srun.arg(std::env::current_exe()?).args([ARGUMENT, attempt, &signal.0.to_string()]);
        // The watch reaps it.
        let mut child = srun.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self {
            sruns: sruns.iter().map(|srun| srun.identity.clone()).collect(),
            step: Process::read(child.id().cast_signed())?.identity,
            seen_at: Instant::now(),
            reports: child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?,
            reports_due: nodes,
            go_ahead: child.stdin.take(),
        })
    }

    pub(super) fn is_srun_of_job(&self, process: &Process) -> bool {
        self.sruns.contains(&process.identity)
    }

    /// `srun` forks a process that cleans up after it.
    pub(super) fn is_own(&self, process: &Process) -> bool {
        process.identity == self.step || process.parent == self.step.pid
    }

    pub(super) fn advance(&mut self, now: Instant, signal: Signal) {
        let arrived = rustix::io::ioctl_fionread(&self.reports).unwrap_or(0);
        let mut text = String::new();
        if (&mut self.reports).take(arrived).read_to_string(&mut text).is_ok() {
            self.reports_due = self.reports_due.saturating_sub(text.matches('\n').count());
        }
        if self.reports_due == 0 {
            self.go_ahead = None;
        }
        if self.step.is_alive() {
            self.seen_at = now;
            // Slurm may never have started it.
            if !self.sruns.iter().any(Identity::is_alive) && self.reports_due > 0 {
                self.step.signal(Signal::KILL);
            }
            return;
        }
        // Slurm starts no step in a job that it is ending itself. The tasks then have its TERM, and may be saving.
        let is_fatal = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT].contains(&signal.0);
        if now >= self.seen_at + FOLLOWER_TIMEOUT && (self.reports_due == 0 || !is_fatal) {
            for srun in self.sruns.drain(..) {
                srun.signal(signal);
            }
        }
    }
}

/// One node's side.
pub fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(2);
    let (Some(attempt), Some(Ok(signal))) = (arguments.next(), arguments.next().map(|it| it.parse::<Signal>())) else {
        return ExitCode::FAILURE;
    };
    let scope = Scope::Tasks(attempt);
    let all = scope.processes();
    let members: Vec<_> = all.iter().map(|process| survey::describe(process, &all, signal)).collect();
    let mut saving = None;
    if !recipients::plan(&members).trainers.is_empty() {
        let stop = saving.insert(Stop::begin(scope.clone(), signal));
        while stop.has_trainers(Instant::now()) {
            sleep(TRAINER_POLL);
        }
    }
    // If the supervisor is gone, there is nothing to wait for.
    let _ = writeln!(io::stdout()).and_then(|()| io::stdin().read_to_end(&mut Vec::new()));

    let mut stop = saving.unwrap_or_else(|| Stop::begin(scope.clone(), signal));
    while !scope.processes().is_empty() {
        sleep(stop.next_look().saturating_duration_since(Instant::now()));
        stop.advance(Instant::now());
    }
    ExitCode::SUCCESS
}
