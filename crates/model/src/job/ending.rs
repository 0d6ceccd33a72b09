//! How a part of an attempt has ended, as its node tells it. A supervisor's exit record is an [`Ending`].

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ExternalCause, ExternalEnding};
use crate::{Duration, FailureKind, Signal, Size, Timestamp, Warning, WarningKind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ending {
    /// The part never started and never will: a stop has won its start marker, or its node had to hand it back
    /// because a card is locked by another queue or the disk is full. The same report tells the server what is in the
    /// way, so the job is not sent there again until that has passed.
    Withdrawn,
    /// The part was stopped in the middle of its preparation, which has a log.
    #[serde(rename = "called_off")] // Exit records have this name.
    StoppedInPreparation,
    /// The preparation failed, or the program could not be started.
    Unstartable {
        cause: FailureKind,
        summary: String,
    },
    Exited(Box<Exit>),
    /// An external scheduler ended the part before it started, or before its supervisor could leave a record.
    External(ExternalEnding),
    /// The part's supervisor or host died, so its exit status is unknown.
    Lost {
        summary: String,
    },
}

impl Ending {
    pub fn exit(&self) -> Option<&Exit> {
        if let Self::Exited(exit) = self { Some(exit) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// The status of the main process.
    pub status: ExitStatus,
    /// Set only if the stop came before the exit.
    pub stop: Option<StopCause>,
    /// The job ended in its `setup` line, before the command.
    pub in_setup: bool,
    /// When the last process was gone.
    pub at: Timestamp,
    /// Measured by the monotonic clock.
    pub runtime: Duration,
    /// Output for which the disk had no room.
    pub dropped_bytes: u64,
    /// How many processes outlived the main one, and died of the supervisor's TERM or KILL.
    pub leftovers: u32,
    /// The kernel killed a process of the job's cgroup for lack of memory.
    pub oom_killed: bool,
    /// Which `expect` was not met. With this, an exit with 0 is no success.
    pub missing_output: Option<String>,
    /// Whether the job wrote a checkpoint. This is unknown unless the job says how to find them.
    pub checkpointed: Option<bool>,
    /// A fingerprint of the newest checkpoint, which tells it from any other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_id: Option<String>,
    /// How long the job has run after the last checkpoint that this attempt wrote, or since its start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsaved: Option<Duration>,
    /// How the job ran other code than was submitted. With this, an exit with 0 is no success.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrong_code: Option<String>,
    /// The files that the job wrote and that a later job may have recorded as code, or the folders that hold them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generated: Vec<PathBuf>,
    /// What is wrong with the job's files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<Warning>,
    pub usage: Usage,
}

/// What an attempt's processes used, all together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub cpu_s: f64,
    /// Resident, in its largest process.
    pub peak_memory: u64,
    /// From and to disks. What the page cache served does not count.
    pub bytes_read: u64,
    pub bytes_written: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
}

impl ExitStatus {
    /// The code that a shell would report.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }

    pub fn signal(self) -> Option<i32> {
        match self {
            Self::Code(_) => None,
            Self::Signal(signal) => Some(signal),
        }
    }
}

/// What stopped a part, as far as its node can see. Why the server asked for a stop is a
/// [`StopReason`](super::StopReason).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    /// The supervisor was asked to stop: by its agent, or by anyone else who may signal it.
    Request,
    TimeLimit(Duration),
    Stalled(Duration),
    External(ExternalEnding),
}

impl StopCause {
    /// Whether someone asked for the stop, rather than a limit or a fault causing it.
    pub(super) fn is_requested(self) -> bool {
        match self {
            Self::Request => true,
            Self::External(ending) => ending.cause == ExternalCause::Cancelled,
            Self::TimeLimit(_) | Self::Stalled(_) => false,
        }
    }

    fn failure(self, phase: FailurePhase) -> Failure {
        let (kind, summary) = match self {
            Self::External(ending) => return ending.failure(phase),
            Self::TimeLimit(limit) => (FailureKind::Timeout, format!("reached its time limit of {limit}")),
            Self::Stalled(limit) => (FailureKind::Stalled, format!("printed nothing and made no progress for {limit}")),
            Self::Request => {
                (FailureKind::Interrupted, "stopped from outside the queue, as by a shutdown of the host".to_owned())
            }
        };
        Failure::new(kind, summary, phase)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// A stable word for programs.
    #[schemars(with = "String")]
    pub kind: FailureKind,
    /// One line for people.
    pub summary: String,
    pub phase: FailurePhase,
    /// What usually helps.
    pub remedy: Option<String>,
    /// The lines of the log that matter.
    pub log: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Phase")]
pub enum FailurePhase {
    Preparing,
    Running,
}

impl Failure {
    pub fn new(kind: FailureKind, summary: impl Into<String>, phase: FailurePhase) -> Self {
        Self { kind, summary: summary.into(), phase, remedy: None, log: Vec::new() }
    }

    pub(super) fn with_remedy(self, remedy: &str) -> Self {
        Self { remedy: Some(remedy.to_owned()), ..self }
    }
}

impl Exit {
    /// An exit that nothing stopped, and with no warning.
    pub fn new(status: ExitStatus, at: Timestamp, runtime: Duration) -> Self {
        Self {
            status,
            stop: None,
            in_setup: false,
            at,
            runtime,
            dropped_bytes: 0,
            leftovers: 0,
            oom_killed: false,
            missing_output: None,
            checkpointed: None,
            checkpoint_id: None,
            unsaved: None,
            wrong_code: None,
            generated: Vec::new(),
            remarks: Vec::new(),
            usage: Usage::default(),
        }
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if self.dropped_bytes > 0 {
            let size = Size(self.dropped_bytes);
            let summary = format!("{size} of output did not fit on the disk and is missing from the log");
            warnings.push(Warning::new(WarningKind::LogDropped, summary));
        }
        if self.leftovers > 0 && self.stop.is_none() {
            let summary = "processes were still running when its command exited, and were ended";
            warnings.push(Warning::new(WarningKind::Leftovers, summary));
        }
        warnings.extend_from_slice(&self.remarks);
        warnings
    }

    /// Why this exit is no success. A job that was stopped is unfinished whatever it returns: trainers that save a
    /// checkpoint on TERM go on to exit 0.
    pub fn failure(&self) -> Option<Failure> {
        let phase = if self.in_setup { FailurePhase::Preparing } else { FailurePhase::Running };
        if let Some(stop) = self.stop {
            return Some(stop.failure(phase));
        }
        let (kind, summary) = match self.status {
            ExitStatus::Signal(signal) => (FailureKind::Signal, format!("killed by {}", Signal(signal).long_name())),
            ExitStatus::Code(code) if self.in_setup => {
                (FailureKind::Setup, format!("the setup line exited with code {code}, so the command did not run"))
            }
            ExitStatus::Code(0) if let Some(summary) = &self.wrong_code => (FailureKind::Code, summary.clone()),
            ExitStatus::Code(0) => (FailureKind::MissingOutput, self.missing_output.clone()?),
            ExitStatus::Code(code) => (FailureKind::Exit, format!("exited with code {code}")),
        };
        Some(Failure::new(kind, summary, phase))
    }
}
