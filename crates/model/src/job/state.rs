//! The states of a job.
//!
//! ```text
//! Queued ─▶ Preparing ─▶ (Pending) ─▶ Running ─▶ Stopping ─▶ Succeeded | Failed | Cancelled | StoppedEarly
//!    ▲          │            │                      ▲  │
//!    │          └────────────┴──────────────────────┘  │
//!    └──────────── a retry, a requeue or an eviction ──┘
//! ```
//!
//! A queued job is cancelled at once, and an attempt that is handed back unstarted leads straight back to `Queued`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Failure, StopRequests};
use crate::{ParseError, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum State {
    Queued {
        /// The end of the pause after a failed attempt.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        not_before: Option<Timestamp>,
    },
    /// An attempt has been placed, and no node has reported its start yet.
    Preparing,
    /// The attempt waits in the queue of an external scheduler. Clients still see the job as `queued`.
    Pending,
    Running,
    /// The attempt's last processes are being ended, or its log and outputs are being read.
    Stopping {
        /// An attempt that is ending by itself has none.
        requests: StopRequests,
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
    /// The job has lost against others of its sweep, or the sweep's budget has left it unstarted. That is no failure.
    StoppedEarly {
        at: Timestamp,
    },
}

impl State {
    /// Queued, with no pause to wait out.
    pub(super) const QUEUED: Self = Self::Queued { not_before: None };

    pub fn name(&self) -> StateName {
        match self {
            Self::Queued { .. } | Self::Pending => StateName::Queued,
            Self::Preparing => StateName::Preparing,
            Self::Running => StateName::Running,
            Self::Stopping { .. } => StateName::Stopping,
            Self::Succeeded { .. } => StateName::Succeeded,
            Self::Failed { .. } => StateName::Failed,
            Self::Cancelled { .. } => StateName::Cancelled,
            Self::StoppedEarly { .. } => StateName::StoppedEarly,
        }
    }

    pub fn stop_requests(&self) -> &StopRequests {
        static NONE: StopRequests = StopRequests::NONE;
        if let Self::Stopping { requests } = self { requests } else { &NONE }
    }
}

/// A [`State`] without its data, as clients see it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::IntoStaticStr,
    serde_with::SerializeDisplay,
)]
#[strum(serialize_all = "snake_case")]
pub enum StateName {
    Queued,
    Preparing,
    Running,
    Stopping,
    Succeeded,
    Failed,
    Cancelled,
    StoppedEarly,
}

impl StateName {
    pub const ACTIVE: [Self; 3] = [Self::Preparing, Self::Running, Self::Stopping];
    pub const UNFINISHED: [Self; 4] = [Self::Queued, Self::Preparing, Self::Running, Self::Stopping];
    pub const FINISHED: [Self; 4] = [Self::Succeeded, Self::Failed, Self::Cancelled, Self::StoppedEarly];
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Preparing,
        Self::Running,
        Self::Stopping,
        Self::Succeeded,
        Self::Failed,
        Self::Cancelled,
        Self::StoppedEarly,
    ];

    pub fn is_finished(self) -> bool {
        Self::FINISHED.contains(&self)
    }

    /// Whether the job has ended as it was meant to. What comes after it may then run.
    pub fn has_ended_well(self) -> bool {
        matches!(self, Self::Succeeded | Self::StoppedEarly)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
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

deserialize_from_text!(StateName, "a job state", StateName::ALL);
