//! A job's states, and the record of its attempts. Only [`Job::apply`] changes either.

mod ending;
mod resume;
mod transition;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

pub use ending::{Allowance, Ending, Exit, ExitStatus, Failure, Phase, StopCause, Usage};
use serde::{Deserialize, Serialize};
pub use transition::{Event, LONGEST_PAUSE};

use crate::access::Act;
use crate::card::Gpu;
use crate::reading::Account;
use crate::slurm::SlurmJob;
use crate::spec::{Edit, Git, Script, Table};
use crate::{AttemptId, BootId, JobId, NodeName, ParseError, Remark, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Not in its record, so that the jobs of a sweep have equal records and can be written in one go.
    #[serde(skip)]
    pub id: JobId,
    pub batch: Batch,
    /// How it differs from the spec of its batch.
    #[serde(default, skip_serializing_if = "Edit::is_empty")]
    pub edit: Edit,
    pub owner: String,
    pub submitted_at: Timestamp,
    pub warnings: Vec<Remark>,
    /// Who did what to it.
    pub history: Vec<Act>,
    /// The further attempts that it may yet have.
    allowance: Allowance,
    /// The end of the pause after a failed attempt.
    not_before: Option<Timestamp>,
    held: bool,
    state: State,
    attempts: Vec<Attempt>,
}

/// The jobs of one submit: a sweep, or a single job. They share a stored spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub first: JobId,
    pub last: JobId,
    /// It has `after` or `input`.
    pub is_dependent: bool,
}

impl Batch {
    pub fn size(self) -> u32 {
        self.last.0 - self.first.0 + 1
    }

    /// Its first job, unless that is the only one.
    pub fn sweep(self) -> Option<JobId> {
        (self.first != self.last).then_some(self.first)
    }

    pub fn ids(self) -> impl Iterator<Item = JobId> {
        (self.first.0..=self.last.0).map(JobId)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum State {
    Queued,
    /// Given to a node, which has not yet reported its start. See [`Stage`].
    Preparing,
    /// Given to a cluster, where it waits in Slurm's queue. To its owner it is still `queued`.
    Pending,
    Running,
    /// Told to stop, or winding down by itself: its last processes are being ended, or its log and outputs are being read.
    Stopping {
        cancelled: bool,
    },
    Succeeded {
        at: Timestamp,
    },
    Failed {
        at: Timestamp,
        failure: Failure,
    },
    Cancelled {
        at: Timestamp,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    pub node: NodeName,
    /// The start marker does not survive a power loss, so an attempt may start only within this boot.
    pub boot_id: BootId,
    pub placed_at: Timestamp,
    pub stage: Stage,
    pub gpus: Vec<Gpu>,
    /// Set if its node is a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slurm: Option<SlurmJob>,
    pub output_dir: PathBuf,
    pub start: Option<Start>,
    /// Its node was stopped, or it is called back before it has its GPUs. If that stops it, the job goes back in line for free.
    pub evicted: bool,
    /// It has seemed stuck at some time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_stalled: bool,
    /// With this it lets go of its slot and GPUs.
    pub ending: Option<Ending>,
    /// A cancel has come after its ending.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_hashes: bool,
    /// When it exited, or was found to be lost.
    pub ended_at: Option<Timestamp>,
    /// With this it is over.
    pub account: Option<Box<Account>>,
    pub failure: Option<Failure>,
}

/// Slow preparation books nothing: an attempt is first placed on a node, and granted its GPUs when it is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Placed,
    Ready,
    /// It has its slot and GPUs from this time on. Until then nothing of its command can have run.
    Granted(Timestamp),
}

impl Attempt {
    pub fn new(id: AttemptId, node: NodeName, boot_id: BootId, output_dir: PathBuf) -> Self {
        Self {
            id,
            node,
            boot_id,
            placed_at: Timestamp::default(),
            stage: Stage::Placed,
            gpus: Vec::new(),
            slurm: None,
            output_dir,
            start: None,
            evicted: false,
            has_stalled: false,
            ending: None,
            skips_hashes: false,
            ended_at: None,
            account: None,
            failure: None,
        }
    }

    pub fn granted_at(&self) -> Option<Timestamp> {
        if let Stage::Granted(at) = self.stage { Some(at) } else { None }
    }

    /// Whether it has yet to get its GPUs, from us or from Slurm.
    pub fn is_early(&self) -> bool {
        self.ending.is_none() && (self.granted_at().is_none() || (self.slurm.is_some() && self.start.is_none()))
    }

    pub fn exit(&self) -> Option<&Exit> {
        if let Some(Ending::Exited(exit)) = &self.ending { Some(exit) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub at: Timestamp,
    pub port: u16,
    /// The checkpoint that it was told to resume from.
    pub resumed_from: Option<PathBuf>,
    /// The path of each `input` and `data`.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub inputs: Table,
    /// Set if it runs in a copy of its code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<Git>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Script>,
    /// The first few of its recorded files that had changed by then, and that it reads from the record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_code: Vec<PathBuf>,
    /// So many bytes of the log are from its preparation.
    #[serde(default)]
    pub log_offset: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Remark>,
}

impl Start {
    pub fn new(at: Timestamp, port: u16) -> Self {
        Self { at, port, ..Self::default() }
    }
}

impl Job {
    pub fn new(id: JobId, owner: String, allowance: Allowance, now: Timestamp) -> Self {
        let (warnings, history, attempts) = Default::default();
        Self {
            id,
            batch: Batch { first: id, last: id, is_dependent: false },
            edit: Edit::default(),
            held: false,
            owner,
            submitted_at: now,
            warnings,
            history,
            allowance,
            not_before: None,
            state: State::Queued,
            attempts,
        }
    }

    pub fn allowance(&self) -> Allowance {
        self.allowance
    }

    pub fn not_before(&self) -> Option<Timestamp> {
        self.not_before.filter(|_| self.state == State::Queued)
    }

    pub fn is_held(&self) -> bool {
        self.held
    }

    /// Whether it has yet to be given its GPUs, and still wants them.
    pub fn is_waiting(&self) -> bool {
        let is_early = self.active_attempt().is_some_and(Attempt::is_early);
        self.state == State::Queued || (is_early && self.state != State::Stopping { cancelled: true })
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// The attempt that a node has still to account for.
    pub fn active_attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| attempt.account.is_none())
    }

    /// When the wait for its latest attempt began.
    pub fn queued_at(&self) -> Timestamp {
        self.attempts.iter().rev().nth(1).and_then(|before| before.ended_at).unwrap_or(self.submitted_at)
    }

    /// Whether the server wants its active attempt stopped.
    pub fn is_to_stop(&self) -> bool {
        self.state == State::Stopping { cancelled: true } || self.active_attempt().is_some_and(|it| it.evicted)
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        match self.state {
            State::Succeeded { at } | State::Failed { at, .. } | State::Cancelled { at } => Some(at),
            State::Queued | State::Preparing | State::Pending | State::Running | State::Stopping { .. } => None,
        }
    }
}

impl State {
    pub fn name(&self) -> StateName {
        match self {
            Self::Queued | Self::Pending => StateName::Queued,
            Self::Preparing => StateName::Preparing,
            Self::Running => StateName::Running,
            Self::Stopping { .. } => StateName::Stopping,
            Self::Succeeded { .. } => StateName::Succeeded,
            Self::Failed { .. } => StateName::Failed,
            Self::Cancelled { .. } => StateName::Cancelled,
        }
    }
}

/// A [`State`] without its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StateName {
    Queued,
    Preparing,
    Running,
    Stopping,
    Succeeded,
    Failed,
    Cancelled,
}

impl StateName {
    pub const ACTIVE: [Self; 3] = [Self::Preparing, Self::Running, Self::Stopping];
    pub const UNFINISHED: [Self; 4] = [Self::Queued, Self::Preparing, Self::Running, Self::Stopping];
    pub const FINISHED: [Self; 3] = [Self::Succeeded, Self::Failed, Self::Cancelled];
    pub const ALL: [Self; 7] =
        [Self::Queued, Self::Preparing, Self::Running, Self::Stopping, Self::Succeeded, Self::Failed, Self::Cancelled];

    pub fn is_finished(self) -> bool {
        Self::FINISHED.contains(&self)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Preparing => "preparing",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for StateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for StateName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = if text == "canceled" { "cancelled" } else { text };
        Self::ALL.into_iter().find(|state| state.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
            ParseError(format!("{text:?} is not a state; expected one of {}", Self::ALL.map(Self::as_str).join(", ")))
        })
    }
}

serde_as_text!(StateName, "a job state", StateName::ALL);
