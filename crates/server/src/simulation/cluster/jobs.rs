//! The life of a job in the modelled cluster: the steps of its batch supervisor, in the real one's order, and what
//! Slurm may do to it between any two of them.

use std::time::Duration;

use trainyard_model::job::{Ending, ExternalCause, ExternalJob, Start, StopCause};
use trainyard_model::{Backend, BootId};
use trainyard_supervisor::StartRecord;
use trainyard_supervisor::process::ProcessIdentity;

use super::super::machine::{Marker, SimMachine};
use super::super::supervisor::random_exit;
use super::super::timeline::{self, one_in};
use super::super::users::ENDLESS_USER;
use super::{BatchPhase, BatchState, BatchSupervisor, ClusterStep};

/// The batch supervisor's steps.
impl SimMachine {
    /// This takes the place of any step that the job was to make.
    pub(super) fn advance_after(&mut self, id: u32, pause: Duration) {
        let job = self.batch_job(id);
        job.turn += 1;
        let step = ClusterStep::Advance { job: id, turn: job.turn };
        self.in_cluster_after(pause, step);
    }

    pub(super) fn advance_batch_job(&mut self, id: u32) {
        let job = self.batch_job(id);
        if job.state == BatchState::Pending {
            job.state = BatchState::Running;
            job.supervisor =
                Some(BatchSupervisor { phase: BatchPhase::Launched, is_told_to_stop: false, assignment: None });
            self.advance_after(id, timeline::delay());
            return;
        }
        if job.supervisor.is_none() {
            return;
        }
        let Some(phase) = self.take_supervisor_step(id) else {
            self.on_supervisor_gone(id, BatchState::Completed);
            return;
        };
        let supervisor = self.batch_job(id).supervisor.as_mut().unwrap();
        supervisor.phase = phase;
        if phase != BatchPhase::Running || supervisor.is_told_to_stop {
            self.advance_after(id, timeline::delay());
            return;
        }
        let runtime = timeline::up_to_seconds(40);
        if supervisor.assignment.as_ref().is_some_and(|assignment| assignment.owner != ENDLESS_USER) {
            self.advance_after(id, runtime);
        }
        if one_in(2) {
            // Some of these come just as the job ends.
            self.in_cluster_after(if one_in(4) { runtime } else { runtime / 3 }, ClusterStep::JobFault(id));
        }
    }

    /// Returns the supervisor's next phase, or `None` if it exits.
    fn take_supervisor_step(&mut self, id: u32) -> Option<BatchPhase> {
        let cluster = self.cluster.as_mut()?;
        let job = cluster.jobs.get_mut(&id)?;
        let supervisor = job.supervisor.as_mut()?;
        let folder = self.folders.get_mut(&job.attempt).or(self.archive.get_mut(&job.attempt))?;
        let mut checker = self.checker.borrow_mut();
        Some(match supervisor.phase {
            BatchPhase::Launched if folder.shared.has_heartbeat_file => return None,
            BatchPhase::Launched => {
                folder.shared.has_heartbeat_file = true;
                supervisor.assignment = Some(folder.assignment.clone()?);
                BatchPhase::HasHeartbeatFile
            }
            BatchPhase::HasHeartbeatFile if folder.marker != Marker::Absent => return None,
            BatchPhase::HasHeartbeatFile => {
                let identity = ProcessIdentity { boot_id: BootId("compute".into()), pid: 1, start_time: 0 };
                let mut start_record = StartRecord::new(identity, Start::new(timeline::wall(), 0));
                start_record.external = Some(ExternalJob {
                    job_id: Some(id),
                    host: Some("compute".into()),
                    ..ExternalJob::new(Backend::Slurm)
                });
                folder.marker = Marker::Written(start_record.into());
                BatchPhase::Claimed
            }
            BatchPhase::Claimed => {
                checker.on_job_start(self.number, supervisor.assignment.as_ref()?);
                BatchPhase::Running
            }
            BatchPhase::Running => {
                let time_limit = supervisor.assignment.as_ref()?.spec.time_limit;
                let at_limit = time_limit.map(|_| StopCause::External(Backend::Slurm.ending(ExternalCause::Timeout)));
                checker.on_job_exit(job.attempt, random_exit(supervisor.is_told_to_stop, at_limit));
                BatchPhase::WindingDown
            }
            BatchPhase::WindingDown => {
                checker.on_processes_gone(job.attempt);
                BatchPhase::Exited
            }
            BatchPhase::Exited => {
                folder.record = Some(Ending::Exited(checker.exit_of(job.attempt).into()));
                checker.on_record_synced(job.attempt);
                BatchPhase::Recorded
            }
            BatchPhase::Recorded => {
                if job.is_chosen_for_preemption && !cluster.is_reachable {
                    checker.on_cause_obscured(job.attempt);
                }
                folder.shared.is_preempted = job.is_chosen_for_preemption && cluster.is_reachable;
                folder.shared.is_complete = true;
                return None;
            }
        })
    }

    /// `state` becomes the job's, unless Slurm has ended it already.
    fn on_supervisor_gone(&mut self, id: u32, state: BatchState) {
        let job = self.batch_job(id);
        job.supervisor = None;
        if std::mem::take(&mut job.is_to_be_requeued) {
            job.state = BatchState::Pending;
            job.is_chosen_for_preemption = false;
            self.advance_after(id, timeline::up_to_seconds(60));
            return;
        }
        if job.state == BatchState::Running {
            job.state = state;
        }
        let memory = if one_in(3) { timeline::delay() } else { Duration::from_mins(5) };
        self.in_cluster_after(memory, ClusterStep::Forget(id));
    }
}

/// What Slurm, its users and its hardware do to a job.
impl SimMachine {
    pub(super) fn cause_job_fault(&mut self, id: u32) {
        let job = self.batch_job(id);
        match (job.state, fastrand::u8(..10)) {
            (BatchState::Pending, 0..4) | (BatchState::Running, 0) => self.end_by_slurm(id, ExternalCause::Cancelled),
            (BatchState::Pending, 4..6) => self.end_by_slurm(id, ExternalCause::NodeFailure),
            // The controller has lost its state.
            (BatchState::Pending, _) if job.is_listed => {
                job.is_listed = false;
                job.state = BatchState::Failed;
            }
            (BatchState::Running, 1) => self.end_by_slurm(id, ExternalCause::Timeout),
            (BatchState::Running, 2) => self.end_by_slurm(id, ExternalCause::Preempted),
            (BatchState::Running, 3) => {
                job.is_to_be_requeued = true;
                let attempt = job.attempt;
                self.checker.borrow_mut().on_cause_obscured(attempt);
                self.end_by_slurm(id, ExternalCause::Preempted);
            }
            // The job has its `GraceTime`, and gets no signal meanwhile.
            (BatchState::Running, 4 | 5) => {
                job.is_chosen_for_preemption = true;
                let attempt = job.attempt;
                self.checker.borrow_mut().on_external_cause(attempt, ExternalCause::Preempted);
            }
            (BatchState::Running, 6) => {
                self.record_cause(id, ExternalCause::NodeFailure);
                self.kill_batch_job(id);
            }
            // The controller has given up on a node that runs on for a while.
            (BatchState::Running, 7) => {
                job.shows_completing = false;
                self.record_cause(id, ExternalCause::NodeFailure);
                self.in_cluster_after(timeline::up_to_seconds(120), ClusterStep::Kill(id));
            }
            (BatchState::Running, 8) => {
                self.record_cause(id, ExternalCause::OutOfMemory);
                self.kill_batch_job(id);
            }
            (BatchState::Running, _) => self.kill_batch_job(id),
            _ => {}
        }
    }

    /// Ends a job as `scancel` does: with a TERM, and perhaps a KILL before its supervisor is done.
    pub(super) fn end_by_slurm(&mut self, id: u32, cause: ExternalCause) {
        if !matches!(self.batch_job(id).state, BatchState::Pending | BatchState::Running) {
            return;
        }
        self.record_cause(id, cause);
        if self.batch_job(id).supervisor.is_none() {
            self.on_supervisor_gone(id, BatchState::Failed);
            return;
        }
        self.signal_batch_job(id);
        if one_in(5) {
            self.in_cluster_after(timeline::delay(), ClusterStep::Kill(id));
        }
    }

    fn record_cause(&mut self, id: u32, cause: ExternalCause) {
        let job = self.batch_job(id);
        job.state = BatchState::EndedBySlurm(cause);
        job.is_chosen_for_preemption |= cause == ExternalCause::Preempted;
        let attempt = job.attempt;
        let has_begun = job.supervisor.is_some();
        self.checker.borrow_mut().on_external_cause(attempt, cause);
        let reason = match cause {
            ExternalCause::Cancelled => "",
            ExternalCause::Timeout => " DUE TO TIME LIMIT",
            ExternalCause::Preempted => " DUE TO PREEMPTION",
            ExternalCause::NodeFailure => " DUE TO NODE FAILURE",
            ExternalCause::OutOfMemory => return,
        };
        if has_begun && let Some(folder) = self.folders.get_mut(&attempt) {
            folder.shared.output = format!("*** JOB {id} ON compute CANCELLED AT 2027-01-15T08:00:00{reason} ***\n");
        }
    }

    pub(super) fn signal_batch_job(&mut self, id: u32) {
        if let Some(supervisor) = &mut self.batch_job(id).supervisor
            && !supervisor.is_told_to_stop
        {
            supervisor.is_told_to_stop = true;
            self.advance_after(id, timeline::delay());
        }
    }

    /// The job's processes die with their supervisor.
    pub(super) fn kill_batch_job(&mut self, id: u32) {
        let job = self.batch_job(id);
        if job.supervisor.is_none() {
            return;
        }
        let attempt = job.attempt;
        if job.has_claimed() {
            let mut checker = self.checker.borrow_mut();
            checker.on_supervisor_death(attempt);
            checker.on_processes_gone(attempt);
        }
        self.on_supervisor_gone(id, BatchState::Failed);
    }
}
