//! A job's states, and the record of its attempts. Only [`Job::apply`] changes either.

mod ending;
mod transition;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

pub use ending::{Allowance, Ending, Exit, ExitStatus, Failure, Phase, StopCause, Usage};
use serde::{Deserialize, Serialize};
pub use transition::{Event, LONGEST_PAUSE};

use crate::access::Act;
use crate::node::Gpu;
use crate::reading::Account;
use crate::{AttemptId, BootId, JobId, NodeName, ParseError, Remark, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub owner: String,
    pub submitted_at: Timestamp,
    pub warnings: Vec<Remark>,
    /// Who did what to it.
    pub history: Vec<Act>,
    /// The further attempts that it may yet have.
    allowance: Allowance,
    /// The end of the pause after a failed attempt.
    not_before: Option<Timestamp>,
    state: State,
    attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum State {
    Queued,
    /// Given to a node, which has not yet reported its start.
    Preparing,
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
    pub gpus: Vec<Gpu>,
    pub output_dir: PathBuf,
    pub start: Option<Start>,
    /// Its node was stopped. If that stops it, the job goes back in line for free.
    pub evicted: bool,
    /// With this it lets go of its slot and GPUs.
    pub ending: Option<Ending>,
    /// When it exited, or was found to be lost.
    pub ended_at: Option<Timestamp>,
    /// With this it is over.
    pub account: Option<Box<Account>>,
    pub failure: Option<Failure>,
}

impl Attempt {
    pub fn new(id: AttemptId, node: NodeName, boot_id: BootId, gpus: Vec<Gpu>, output_dir: PathBuf) -> Self {
        Self {
            id,
            node,
            boot_id,
            gpus,
            output_dir,
            start: None,
            evicted: false,
            ending: None,
            ended_at: None,
            account: None,
            failure: None,
        }
    }

    pub fn exit(&self) -> Option<&Exit> {
        if let Some(Ending::Exited(exit)) = &self.ending { Some(exit) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub at: Timestamp,
    pub port: u16,
    /// The checkpoint that it was told to resume from.
    pub resumed_from: Option<PathBuf>,
}

impl Job {
    pub fn new(id: JobId, owner: String, allowance: Allowance, now: Timestamp) -> Self {
        let (warnings, history, attempts) = Default::default();
        Self {
            id,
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

    /// Whether the server wants its active attempt stopped.
    pub fn is_to_stop(&self) -> bool {
        self.state == State::Stopping { cancelled: true } || self.active_attempt().is_some_and(|it| it.evicted)
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        match self.state {
            State::Succeeded { at } | State::Failed { at, .. } | State::Cancelled { at } => Some(at),
            State::Queued | State::Preparing | State::Running | State::Stopping { .. } => None,
        }
    }
}

impl State {
    pub fn name(&self) -> StateName {
        match self {
            Self::Queued => StateName::Queued,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

serde_as_text!(StateName, "a job state");
