//! When an attempt in Slurm's hands is over, and how.
//!
//! The exit record is believed first. Slurm is asked only whether the job was chosen for preemption, and why it was
//! stopped or has failed: `squeue`, and then `sacct`. Without a record, an attempt is over when Slurm has let go of it
//! and its heartbeat has stood still for [`HEARTBEAT_TIMEOUT`]. So neither a wrong answer nor a node that the
//! controller has merely lost touch with leads to two attempts at once. A node that is cut off from the filesystem too
//! has no heartbeat, and its job may write to the output folder again if that comes back before Slurm has killed it.

use std::time::Duration;

use trainyard_model::job::{Ending, ExitStatus, ExternalCause, StopCause};
use trainyard_model::{Backend, FailureKind, Signal};
use trainyard_supervisor::slurm::{HEARTBEAT_INTERVAL, StartMarker};

use super::{SubmissionState, TrackedJob};
use crate::executor::slurm::status::{self, SlurmStatus};

/// During this time the record may be on its way, a node that the controller has given up may run on, and a preempted
/// job may be requeued.
pub(super) const HEARTBEAT_TIMEOUT: Duration = HEARTBEAT_INTERVAL.saturating_mul(10);
/// A job fails when Slurm has dropped it this often before its start.
const MAX_DROPS: u8 = 3;

/// How an exit record is checked against Slurm, which may know better why the job has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SlurmCheck {
    None,
    /// A notice of preemption may be behind the exit, so Slurm is asked once.
    AskOnce,
    /// Something has stopped or killed the job, so Slurm's final state is awaited.
    AwaitFinalState,
}

impl SlurmCheck {
    pub(super) fn of(record: &Ending) -> Self {
        let Ending::Exited(exit) = record else { return Self::None };
        let is_killed = exit.status.code() == ExitStatus::Signal(Signal::KILL.0).code() && !exit.oom_killed;
        match exit.stop {
            Some(StopCause::Request) => Self::AwaitFinalState,
            None if is_killed => Self::AwaitFinalState,
            // Slurm gives its notice to the job's steps, and a trainer may answer it by saving and exiting 0.
            Some(StopCause::External(_)) | None => Self::AskOnce,
            _ => Self::None,
        }
    }
}

/// How Slurm has let go of a job.
#[derive(Clone, Copy)]
pub(super) enum SlurmEnd {
    BySlurm(ExternalCause),
    /// The job has ended by itself, in the state of this name.
    InState(&'static str),
    Forgotten,
}

impl TrackedJob {
    /// Returns the attempt's ending, once that is certain.
    pub(super) fn conclude(&mut self) -> Option<Ending> {
        let ending = match (&self.snapshot.marker, self.snapshot.ending.clone()) {
            (StartMarker::Claimed(_), Some(record)) => {
                // A stop that we have asked for needs no further explanation.
                let check = if self.is_to_stop() { SlurmCheck::None } else { SlurmCheck::of(&record) };
                match check {
                    // The folder alone says so, and the next agent would find the same.
                    SlurmCheck::None if self.snapshot.is_complete => return Some(record),
                    SlurmCheck::AskOnce if self.snapshot.is_complete => {
                        self.was_polled_since_last_change().then(|| self.amend(record, None))?
                    }
                    _ => self.amend(record, Some(self.confirmed_end()?)),
                }
            }
            (StartMarker::Claimed(_), None) => self.ending_without_record(self.confirmed_end()?),
            (StartMarker::Barred, _) => {
                let is_unsent = self.notes.submission == SubmissionState::Unsent;
                (is_unsent || self.is_gone_from_slurm()).then_some(Ending::Withdrawn)?
            }
            (StartMarker::Absent, _) if self.notes.submission == SubmissionState::Unsent => return None,
            (StartMarker::Absent, _) => {
                let end = self.confirmed_end()?;
                // Slurm may yet start a job that it has called ended.
                if !self.rule_out_start() {
                    return None;
                }
                self.ending_without_start(end)
            }
        };
        self.notes.ending = Some(ending.clone());
        self.save_notes();
        Some(ending)
    }

    /// A poll that has failed counts too, so that a controller that is away does not hold up jobs that ended well.
    fn was_polled_since_last_change(&self) -> bool {
        let answered_at = self.last_poll.as_ref().map(|poll| poll.asked_at);
        answered_at.max(self.poll_failed_at) >= Some(self.snapshot_changed_at)
    }

    /// Returns how Slurm has let go of the job, once that is certain.
    pub(super) fn confirmed_end(&self) -> Option<SlurmEnd> {
        let poll = self.last_poll.as_ref()?;
        let end = match self.status() {
            Some(SlurmStatus::EndedBySlurm(cause)) => SlurmEnd::BySlurm(cause),
            Some(SlurmStatus::Ended(state)) => SlurmEnd::InState(state),
            // Slurm has requeued the job, though it was told not to. A second start finds the marker, and runs nothing.
            Some(SlurmStatus::Pending) if self.has_started() => SlurmEnd::BySlurm(ExternalCause::Preempted),
            Some(_) => return None,
            None if self.has_started() => self.cause_in_folder().map_or(SlurmEnd::Forgotten, SlurmEnd::BySlurm),
            None => SlurmEnd::Forgotten,
        };
        let may_come_back = matches!(end, SlurmEnd::Forgotten | SlurmEnd::BySlurm(ExternalCause::Preempted));
        let certain_at = if self.snapshot.is_complete {
            self.snapshot_changed_at
        } else if self.has_started() || may_come_back {
            self.snapshot_changed_at.max(poll.status_since) + HEARTBEAT_TIMEOUT
        } else {
            poll.status_since
        };
        (poll.asked_at >= certain_at).then_some(end)
    }

    fn ending_without_record(&self, end: SlurmEnd) -> Ending {
        // The folder is gone, and only Slurm can say that the job has not started.
        if self.start_record().is_none() && self.status() == Some(SlurmStatus::Pending) {
            return Ending::Withdrawn;
        }
        let summary = match end {
            SlurmEnd::BySlurm(cause) => return Ending::External(Backend::Slurm.ending(cause)),
            SlurmEnd::InState(state) => {
                let last_line = self.last_output_line().map(|line| format!(": {line}")).unwrap_or_default();
                format!("its supervisor left no exit record, and Slurm says {state}{last_line}")
            }
            SlurmEnd::Forgotten => "its supervisor left no exit record, and Slurm no longer knows the job".to_owned(),
        };
        Ending::Lost { summary }
    }

    fn ending_without_start(&mut self, end: SlurmEnd) -> Ending {
        let summary = match (end, self.last_output_line()) {
            (SlurmEnd::Forgotten, _) if self.drops + 1 >= MAX_DROPS => {
                format!("sbatch has taken it {MAX_DROPS} times, and each time squeue has lost it before its start")
            }
            (SlurmEnd::BySlurm(ExternalCause::Preempted | ExternalCause::NodeFailure) | SlurmEnd::Forgotten, None) => {
                tracing::warn!("Slurm has dropped attempt {} before it started, so its job goes back in line", self.id);
                if matches!(end, SlurmEnd::Forgotten) {
                    self.drops += 1;
                }
                return Ending::Withdrawn;
            }
            (SlurmEnd::BySlurm(cause), _) => return Ending::External(Backend::Slurm.ending(cause)),
            (SlurmEnd::InState("DEADLINE"), _) => "Slurm could not start it in time for its deadline".to_owned(),
            (_, None) => format!(
                "Slurm could not launch it; do the compute nodes have {}, with room? If not, set [slurm] work_dir",
                self.node.work_dir().root.display()
            ),
            (_, Some(line)) => format!("its supervisor could not start on the compute node: {line}"),
        };
        Ending::Unstartable { cause: FailureKind::ExternalLaunch, summary }
    }

    /// Adds to an exit record why Slurm has stopped the job, if it has.
    fn amend(&self, mut record: Ending, end: Option<SlurmEnd>) -> Ending {
        let is_preempted = self.snapshot.is_preempted || self.row().is_some_and(|row| row.is_preempted);
        let cause = match (SlurmCheck::of(&record), end) {
            (SlurmCheck::None, _) => None,
            (SlurmCheck::AwaitFinalState, Some(SlurmEnd::BySlurm(cause))) => Some(cause),
            _ => is_preempted.then_some(ExternalCause::Preempted),
        };
        if let Ending::Exited(exit) = &mut record
            && let Some(cause) = cause
        {
            exit.stop = Some(StopCause::External(Backend::Slurm.ending(cause)));
        }
        record
    }

    /// Returns what is left to go by when the controller has forgotten a job, on a cluster without accounting.
    fn cause_in_folder(&self) -> Option<ExternalCause> {
        if self.snapshot.is_preempted {
            return Some(ExternalCause::Preempted);
        }
        // Our own request to save before a preemption is logged as a cancel, and only a complete folder rules that out.
        let logged = status::logged_cause(&self.node.batch_output(self.id));
        logged.filter(|&cause| cause != ExternalCause::Cancelled || self.snapshot.is_complete)
    }

    /// Returns the last line that the batch script or Slurm has printed.
    fn last_output_line(&self) -> Option<String> {
        let output = self.node.batch_output(self.id);
        output.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!("{line:.300}"))
    }
}
