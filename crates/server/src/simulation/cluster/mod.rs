//! A model of a Slurm cluster, behind the real Slurm executor. That calls the model's `sbatch`, `squeue`, `sacct` and
//! `scancel` with its real arguments, and reads what they print.
//!
//! Submits fail or lose their answer. Jobs show up late, wait, are preempted, requeued, timed out or cancelled from
//! outside, and lose their node. The controller goes away, and forgets jobs that have ended and some that have not.

mod controller;
mod jobs;
mod login_node;

use std::collections::BTreeMap;

pub(super) use login_node::TrackerTask;
use trainyard_agent::executor::slurm::{CommandError, SlurmProgram};
use trainyard_model::AttemptId;
use trainyard_model::job::ExternalCause;
use trainyard_model::sync::Assignment;

use super::machine::{MachineStep, SimMachine};
use super::timeline::{self, Step, one_in};

pub(super) const MAX_PENDING: usize = 2;

pub(super) struct SimCluster {
    /// Jobs that the controller has forgotten stay here, for accounting.
    jobs: BTreeMap<u32, BatchJob>,
    has_accounting: bool,
    is_reachable: bool,
    /// The answers that the agent has yet to take, by the numbers of its calls.
    answers: BTreeMap<u32, Result<String, CommandError>>,
    calls_made: u32,
}

#[expect(clippy::struct_excessive_bools, reason = "these are independent")]
struct BatchJob {
    attempt: AttemptId,
    name: String,
    state: BatchState,
    /// `squeue` shows the job.
    is_listed: bool,
    is_chosen_for_preemption: bool,
    /// Slurm will start the job again when its processes are gone, although it was told not to.
    is_to_be_requeued: bool,
    /// `squeue` says `COMPLETING`, and not the final state, while the job's processes are being ended.
    shows_completing: bool,
    supervisor: Option<BatchSupervisor>,
    /// Only the latest [`ClusterStep::Advance`] counts, and this is its number.
    turn: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BatchState {
    Pending,
    Running,
    Completed,
    Failed,
    EndedBySlurm(ExternalCause),
}

struct BatchSupervisor {
    phase: BatchPhase,
    is_told_to_stop: bool,
    assignment: Option<Assignment>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum BatchPhase {
    Launched,
    HasHeartbeatFile,
    Claimed,
    Running,
    WindingDown,
    Exited,
    Recorded,
}

/// What happens in a cluster in its own time. Jobs go by Slurm's ids.
#[derive(Clone, Debug)]
pub(super) enum ClusterStep {
    /// A command reaches the controller, even if the agent of this run has died meanwhile.
    Execute {
        run: u32,
        call: u32,
        program: SlurmProgram,
        arguments: Vec<String>,
    },
    Advance {
        job: u32,
        turn: u32,
    },
    JobFault(u32),
    Kill(u32),
    Show(u32),
    Forget(u32),
    ControllerReturns,
}

impl SimCluster {
    pub(super) fn new() -> Self {
        Self {
            jobs: BTreeMap::new(),
            has_accounting: !one_in(3),
            is_reachable: true,
            answers: BTreeMap::new(),
            calls_made: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.jobs.values().all(|job| job.state != BatchState::Pending && job.supervisor.is_none())
    }

    /// Whether a supervisor has claimed the attempt and is still alive.
    fn has_heartbeat(&self, attempt: AttemptId) -> bool {
        self.jobs.values().any(|job| job.attempt == attempt && job.has_claimed())
    }
}

impl BatchJob {
    fn has_claimed(&self) -> bool {
        self.supervisor.as_ref().is_some_and(|supervisor| supervisor.phase >= BatchPhase::Claimed)
    }
}

impl SimMachine {
    pub(super) fn take_cluster_step(&mut self, step: ClusterStep) {
        match step {
            ClusterStep::Execute { run, call, program, arguments } => {
                let answer = self.execute(program, &arguments);
                self.cluster()
                    .answers
                    .insert(call, answer.map_err(|message| CommandError::Failed { program, message }));
                timeline::soon(Step::PollTracker { node: self.number, run });
            }
            ClusterStep::Advance { job, turn } => {
                if self.batch_job(job).turn == turn {
                    self.advance_batch_job(job);
                }
            }
            ClusterStep::JobFault(job) => self.cause_job_fault(job),
            ClusterStep::Kill(job) => self.kill_batch_job(job),
            ClusterStep::Show(job) => self.batch_job(job).is_listed = true,
            ClusterStep::Forget(job) => self.batch_job(job).is_listed = false,
            ClusterStep::ControllerReturns => self.cluster().is_reachable = true,
        }
    }

    pub(super) fn lose_controller(&mut self) {
        self.cluster().is_reachable = false;
        self.in_cluster_after(timeline::up_to_seconds(90), ClusterStep::ControllerReturns);
    }

    fn cluster(&mut self) -> &mut SimCluster {
        self.cluster.as_mut().expect("only a login node has cluster steps")
    }

    fn batch_job(&mut self, id: u32) -> &mut BatchJob {
        self.cluster().jobs.get_mut(&id).expect("the executor names only ids that Slurm has given out")
    }

    fn in_cluster_after(&self, pause: std::time::Duration, step: ClusterStep) {
        timeline::after(pause, Step::Machine(self.number, MachineStep::Cluster(step)));
    }
}
