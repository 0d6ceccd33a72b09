//! How an attempt ends, and what that means for its job.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::slurm::Verdict;
use crate::{Duration, Remark, Signal, Size, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ending {
    /// It never started and never will: it was called off before its start marker was won, or the node had to hand it back.
    Withdrawn,
    /// It was stopped in the middle of its preparation, which has a log. It counts only if its job was cancelled.
    CalledOff,
    /// Its preparation failed, or its program could not be started.
    Unstartable {
        /// The kind of its failure.
        cause: String,
        summary: String,
    },
    Exited(Box<Exit>),
    /// Slurm ended it before it started, or before its supervisor could leave a record.
    Slurm {
        verdict: Verdict,
    },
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
    /// The kernel killed a process of its cgroup for want of memory while it ran.
    pub oom_killed: bool,
    /// Why an exit with 0 is no success: what is wrong with an `expect`.
    pub missing_output: Option<String>,
    /// Whether it wrote a checkpoint, if the job says how to find them.
    pub checkpointed: Option<bool>,
    /// Tells its newest checkpoint from any other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_id: Option<String>,
    /// Why an exit with 0 is no success: it has run other code than was submitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrong_code: Option<String>,
    /// The files that it wrote and that a later job may have recorded as code, or the folders that hold them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generated: Vec<PathBuf>,
    /// What is amiss with its files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<Remark>,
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

/// How many further attempts a job may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    /// After its time limit.
    pub requeue: u16,
    /// After any other failure.
    pub retries: u16,
}

impl Allowance {
    /// Whether attempt `number`, which ended so, is likely to be followed by another.
    pub fn covers(self, number: u32, exit: &Exit) -> bool {
        match exit.stop {
            Some(stop) if stop.is_timeout() => self.requeue > 0 && !exit.is_stuck(number),
            Some(StopCause::Request) => false,
            _ => self.retries > 0 && exit.failure().is_some(),
        }
    }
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
    Stalled(Duration),
    Slurm(Verdict),
}

impl StopCause {
    pub fn is_timeout(self) -> bool {
        matches!(self, Self::TimeLimit(_) | Self::Slurm(Verdict::Timeout))
    }

    /// Someone wanted it stopped.
    pub(super) fn is_wish(self) -> bool {
        matches!(self, Self::Request | Self::Slurm(Verdict::Cancelled))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// A stable word for programs.
    pub kind: String,
    /// One line for people.
    pub summary: String,
    pub phase: Phase,
    /// What usually helps.
    pub remedy: Option<String>,
    /// The lines of the log that matter.
    pub log: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Preparing,
    Running,
}

impl Failure {
    pub fn new(kind: &str, summary: impl Into<String>, phase: Phase) -> Self {
        Self { kind: kind.to_owned(), summary: summary.into(), phase, remedy: None, log: Vec::new() }
    }
}

impl Exit {
    /// With nothing else to tell.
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
            wrong_code: None,
            generated: Vec::new(),
            remarks: Vec::new(),
            usage: Usage::default(),
        }
    }

    /// Another attempt would only repeat this one. A first attempt is excused: it may have spent its time on downloads.
    pub(super) fn is_stuck(&self, number: u32) -> bool {
        number > 1 && self.checkpointed == Some(false)
    }

    pub fn warnings(&self) -> impl Iterator<Item = Remark> {
        let dropped = (self.dropped_bytes > 0).then(|| {
            let size = Size(self.dropped_bytes);
            Remark::new("log_dropped", format!("{size} of output did not fit on the disk and is missing from the log"))
        });
        let cut_off = (self.leftovers > 0 && self.stop.is_none())
            .then(|| Remark::new("leftovers", "processes were still running when its command exited, and were ended"));
        dropped.into_iter().chain(cut_off).chain(self.remarks.clone())
    }

    /// Why this exit is no success. A job that was stopped is unfinished whatever it returns: trainers that save a
    /// checkpoint on TERM go on to exit 0.
    pub fn failure(&self) -> Option<Failure> {
        let phase = if self.in_setup { Phase::Preparing } else { Phase::Running };
        let (kind, summary) = match (self.stop, self.status) {
            (Some(StopCause::Slurm(verdict)), _) => return Some(verdict.failure(phase)),
            (Some(StopCause::TimeLimit(limit)), _) => ("timeout", format!("reached its time limit of {limit}")),
            (Some(StopCause::Stalled(limit)), _) => {
                ("stalled", format!("printed nothing and made no progress for {limit}"))
            }
            (Some(StopCause::Request), _) => {
                ("interrupted", "stopped from outside the queue, as by a shutdown of the host".to_owned())
            }
            (None, ExitStatus::Signal(signal)) => ("signal", format!("killed by {}", Signal(signal).long_name())),
            (None, ExitStatus::Code(code)) if self.in_setup => {
                ("setup", format!("the setup line exited with code {code}, so the command did not run"))
            }
            (None, ExitStatus::Code(0)) if let Some(summary) = &self.wrong_code => ("code", summary.clone()),
            (None, ExitStatus::Code(0)) => ("missing_output", self.missing_output.clone()?),
            (None, ExitStatus::Code(code)) => ("exit", format!("exited with code {code}")),
        };
        Some(Failure::new(kind, summary, phase))
    }
}
