//! Stopping the tasks that a job has started with `srun`.
//!
//! On one node they are found in `/proc` and stopped with the job's other processes. On several, `srun` kills its tasks
//! when it gets TERM, and `scancel` signals their loader workers too, so a step of our own makes the ordinary stop on
//! each node. Each node prints a line when its trainers have exited, and ends the rest of its tasks only when its stdin
//! closes. Under `--kill-on-bad-exit`, a launcher that ended sooner would take the ranks that still save with it.

use std::io::{self, Read, Write};
use std::process::{ChildStdin, ChildStdout, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use trainyard_model::Signal;

use crate::linux::process::{Process, ProcessIdentity};
use crate::run::stop::remote::{RemoteStop, RemoteTasks};
use crate::run::stop::{ProcessScope, stop_tasks};

/// The argument that makes the binary one node's part of such a stop. The attempt's id and the signal follow it.
pub const STOP_TASKS_ARGUMENT: &str = "stop-tasks";
/// The variable with the attempt's id. `srun` passes one of such a name on to its tasks, whatever `--export` says.
pub(super) const TASK_MARK: &str = "SLURM_TRAINYARD_ATTEMPT_ID";

pub(crate) const SRUN: &str = "srun";
/// Our step books nothing, since the job's own steps may hold all that it has.
const STEP_OPTIONS: [&str; 7] =
    ["--overlap", "--ntasks-per-node=1", "--cpus-per-task=1", "--mem=0", "--gres=none", "--mpi=none", "--quiet"];
/// Our step keeps only these of Slurm's variables. The others would be taken for its options.
const ALLOCATION_VARIABLES: [&str; 4] = ["SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_WORKING_CLUSTER"];
/// For this long after our step has ended, the job's own `srun` may end by itself.
const SRUN_EXIT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct SrunTasks;

impl RemoteTasks for SrunTasks {
    fn adopt(&self, descendants: &[Process]) -> Vec<Process> {
        if node_count() != Some(1) {
            return Vec::new();
        }
        let mut adopted = Vec::new();
        for srun in descendants.iter().filter(|process| process.name == SRUN) {
            let Some(attempt) = srun.variable(TASK_MARK) else { continue };
            for mut process in Process::trees(|process| is_task(process, &attempt)) {
                if is_task(&process, &attempt) {
                    process.parent = srun.identity.pid;
                }
                adopted.push(process);
            }
        }
        adopted
    }

    fn begin_stop(&self, processes: &[Process], signal: Signal) -> Option<Box<dyn RemoteStop>> {
        let nodes = node_count().filter(|&nodes| nodes > 1)?;
        let sruns: Vec<_> = processes.iter().filter(|process| process.name == SRUN).collect();
        let attempt = sruns.iter().find_map(|srun| srun.variable(TASK_MARK))?;
        match StopStep::start(&sruns, nodes, &attempt, signal) {
            Ok(step) => Some(Box::new(step)),
            Err(error) => {
                // This goes to Slurm's output file, and there is no other place to say that it cannot be written.
                let _ = writeln!(io::stderr(), "trainyard: cannot stop the job's tasks: {error}");
                None
            }
        }
    }
}

/// Returns the number of nodes of the allocation in which this process runs.
fn node_count() -> Option<usize> {
    std::env::var("SLURM_JOB_NUM_NODES").ok()?.parse().ok()
}

fn is_task(process: &Process, attempt: &str) -> bool {
    // One host may be several of Slurm's nodes.
    const NODE: &str = "SLURMD_NODENAME";
    Process::read(process.parent).is_ok_and(|parent| parent.name == "slurmstepd")
        && process.variable(TASK_MARK).as_deref() == Some(attempt)
        && process.variable(NODE) == std::env::var(NODE).ok()
}

/// The supervisor's side of the step that stops the tasks on every node.
struct StopStep {
    /// The job's own `srun` processes, which end when their tasks have.
    job_sruns: Vec<ProcessIdentity>,
    own_srun: ProcessIdentity,
    own_srun_seen_at: Instant,
    /// Each node prints a line here when its trainers have exited.
    reports: ChildStdout,
    reports_due: usize,
    /// Closing this lets the nodes end the rest of their tasks.
    go_ahead: Option<ChildStdin>,
}

impl StopStep {
    fn start(job_sruns: &[&Process], nodes: usize, attempt: &str, signal: Signal) -> io::Result<Self> {
        let mut srun = Command::new(std::fs::read_link(format!("/proc/{}/exe", job_sruns[0].identity.pid))?);
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            let is_slurms = name.starts_with("SLURM_") || name.starts_with("SRUN_");
            if is_slurms && !ALLOCATION_VARIABLES.contains(&name.as_str()) {
                srun.env_remove(name);
            }
        }
        srun.args([format!("--nodes={nodes}"), format!("--ntasks={nodes}")]).args(STEP_OPTIONS);
        srun.arg(std::env::current_exe()?).args([STOP_TASKS_ARGUMENT, attempt, &signal.0.to_string()]);
        // The supervisor reaps this child with all its others.
        let mut child = srun.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self {
            job_sruns: job_sruns.iter().map(|srun| srun.identity.clone()).collect(),
            own_srun: Process::read(child.id().cast_signed())?.identity,
            own_srun_seen_at: Instant::now(),
            reports: child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?,
            reports_due: nodes,
            go_ahead: child.stdin.take(),
        })
    }

    fn read_reports(&mut self) {
        let arrived = rustix::io::ioctl_fionread(&self.reports).unwrap_or(0);
        let mut text = String::new();
        if (&mut self.reports).take(arrived).read_to_string(&mut text).is_ok() {
            self.reports_due = self.reports_due.saturating_sub(text.matches('\n').count());
        }
    }
}

impl RemoteStop for StopStep {
    fn stands_for_tasks(&self, process: &Process) -> bool {
        self.job_sruns.contains(&process.identity)
    }

    fn is_own(&self, process: &Process) -> bool {
        // `srun` forks a process that cleans up after it.
        process.identity == self.own_srun || process.parent == self.own_srun.pid
    }

    fn advance(&mut self, now: Instant, signal: Signal) {
        self.read_reports();
        if self.reports_due == 0 {
            self.go_ahead = None;
        }
        if self.own_srun.is_alive() {
            self.own_srun_seen_at = now;
            // Slurm may never have started our step.
            if !self.job_sruns.iter().any(ProcessIdentity::is_alive) && self.reports_due > 0 {
                self.own_srun.signal(Signal::KILL);
            }
            return;
        }
        // Slurm starts no step in a job that it is ending itself. The tasks then have its TERM, and may be saving.
        let would_kill_tasks = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT].contains(&signal.0);
        if now >= self.own_srun_seen_at + SRUN_EXIT_TIMEOUT && (self.reports_due == 0 || !would_kill_tasks) {
            for srun in self.job_sruns.drain(..) {
                srun.signal(signal);
            }
        }
    }
}

/// One node's side of the step.
pub fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(2);
    let Some(attempt) = arguments.next() else { return ExitCode::FAILURE };
    let Some(Ok(signal)) = arguments.next().map(|text| text.parse::<Signal>()) else { return ExitCode::FAILURE };
    let scope = ProcessScope::Trees(Arc::new(move |process| is_task(process, &attempt)));
    stop_tasks(&scope, signal, || {
        // If the supervisor is gone, there is nothing to wait for.
        let _ = writeln!(io::stdout()).and_then(|()| io::stdin().read_to_end(&mut Vec::new()));
    });
    ExitCode::SUCCESS
}
