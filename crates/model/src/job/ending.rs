//! How an attempt ends, and what that means for its job.

use serde::{Deserialize, Serialize};

use crate::{Duration, Remark, Signal, Size, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ending {
    /// It never started and never will: a cancel won the start marker, or the node had to hand it back.
    Withdrawn,
    /// Its program could not be started.
    Unstartable {
        summary: String,
    },
    Exited(Exit),
    /// Its supervisor or host died, so its exit status is unknown.
    Lost {
        summary: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// The main process's.
    pub status: ExitStatus,
    /// Set only if the stop came before the exit.
    pub stop: Option<StopCause>,
    /// It ended in the `setup` line, before the command.
    pub in_setup: bool,
    /// When its last process was gone.
    pub at: Timestamp,
    /// By the monotonic clock.
    pub runtime: Duration,
    /// Output for which the disk had no room.
    pub dropped_bytes: u64,
    /// Processes that outlived the main one, and died of our TERM or KILL.
    pub leftovers: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
}

impl ExitStatus {
    /// As a shell reports it.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    /// The supervisor was asked to stop: by its agent, or by anyone else who may signal it.
    Request,
    TimeLimit(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// A stable word for programs.
    pub kind: String,
    /// One line for people.
    pub summary: String,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Preparing,
    Running,
}

impl Failure {
    pub(super) fn new(kind: &str, summary: impl Into<String>, phase: Phase) -> Self {
        Self { kind: kind.to_owned(), summary: summary.into(), phase }
    }
}

impl Exit {
    pub(super) fn warnings(&self) -> impl Iterator<Item = Remark> {
        let dropped = (self.dropped_bytes > 0).then(|| {
            let size = Size(self.dropped_bytes);
            Remark::new("log_dropped", format!("{size} of output did not fit on the disk and is missing from the log"))
        });
        let cut_off = (self.leftovers > 0 && self.stop.is_none())
            .then(|| Remark::new("leftovers", "processes were still running when its command exited, and were ended"));
        dropped.into_iter().chain(cut_off)
    }

    /// Why this exit is no success. A job that was stopped is unfinished whatever it returns: trainers that save a
    /// checkpoint on TERM go on to exit 0.
    pub(super) fn failure(&self) -> Option<Failure> {
        let phase = if self.in_setup { Phase::Preparing } else { Phase::Running };
        let (kind, summary) = match (self.stop, self.status) {
            (Some(StopCause::TimeLimit(limit)), _) => ("timeout", format!("reached its time limit of {limit}")),
            (Some(StopCause::Request), _) => {
                ("interrupted", "stopped from outside the queue, as by a shutdown of the host".to_owned())
            }
            (None, ExitStatus::Signal(signal)) => ("signal", format!("killed by signal {}", Signal(signal))),
            (None, ExitStatus::Code(code)) if self.in_setup => {
                ("setup", format!("the setup line exited with code {code}, so the command did not run"))
            }
            (None, ExitStatus::Code(0)) => return None,
            (None, ExitStatus::Code(code)) => ("exit", format!("exited with code {code}")),
        };
        Some(Failure::new(kind, summary, phase))
    }
}
