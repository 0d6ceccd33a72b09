//! The retry policy: whether a failed attempt is followed by another, at what cost, and after what pause.

use serde::{Deserialize, Serialize};

use super::{Attempt, Exit, StopCause};
use crate::{FailureKind, Timestamp};

/// The pause before the first retry, in milliseconds. It doubles with each further failure.
const FIRST_PAUSE: i64 = 1000;
/// The longest pause before a retry, in milliseconds.
pub const LONGEST_PAUSE: i64 = 60_000;

/// How many further attempts a job may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryAllowance {
    /// Attempts after a time limit.
    pub requeue: u16,
    /// Attempts after any other failure of the job's own.
    pub retries: u16,
}

/// What pays for the attempt after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Budget {
    /// The failure was no fault of the job.
    Free,
    Requeues,
    Retries,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RetryDecision {
    Again(Budget),
    /// The job has a requeue left, but another attempt would only repeat this one.
    NoProgress,
    GiveUp,
}

impl RetryAllowance {
    pub(super) fn decide(self, failure: &FailureKind, has_no_new_checkpoint: bool) -> RetryDecision {
        match Budget::for_failure(failure) {
            None => RetryDecision::GiveUp,
            Some(Budget::Retries) if self.retries == 0 => RetryDecision::GiveUp,
            Some(Budget::Requeues) if self.requeue == 0 => RetryDecision::GiveUp,
            Some(Budget::Requeues) if has_no_new_checkpoint => RetryDecision::NoProgress,
            Some(budget) => RetryDecision::Again(budget),
        }
    }

    pub(super) fn spend(&mut self, budget: Budget) {
        match budget {
            Budget::Free => {}
            Budget::Requeues => self.requeue = self.requeue.saturating_sub(1),
            Budget::Retries => self.retries = self.retries.saturating_sub(1),
        }
    }

    /// Whether attempt `number` is likely to be followed by another, as far as its supervisor can tell from the exit.
    /// A supervisor does not know why it was asked to stop, and takes any such request for a cancel.
    pub fn covers(self, number: u32, exit: &Exit) -> bool {
        if exit.stop == Some(StopCause::Request) {
            return false;
        }
        let Some(failure) = exit.failure() else { return false };
        matches!(self.decide(&failure.kind, exit.lacks_due_checkpoint(number)), RetryDecision::Again(_))
    }
}

impl Budget {
    /// `None` means that another attempt would fail in the same way.
    fn for_failure(kind: &FailureKind) -> Option<Self> {
        match kind {
            FailureKind::NodeStopped | FailureKind::NodeFailed | FailureKind::Preempted | FailureKind::Requeued => {
                Some(Self::Free)
            }
            FailureKind::Timeout => Some(Self::Requeues),
            FailureKind::NoCheckpoint
            | FailureKind::Diverged
            | FailureKind::ExternalRefusal
            | FailureKind::ExternalCancel
            | FailureKind::SourceStopped => None,
            FailureKind::Exit
            | FailureKind::Signal
            | FailureKind::Exception
            | FailureKind::GpuOom
            | FailureKind::HostOom
            | FailureKind::DiskFull
            | FailureKind::MissingModule
            | FailureKind::BadArgument
            | FailureKind::Nccl
            | FailureKind::Driver
            | FailureKind::Hardware
            | FailureKind::Stalled
            | FailureKind::Interrupted
            | FailureKind::MissingOutput
            | FailureKind::Preparing
            | FailureKind::Input
            | FailureKind::Code
            | FailureKind::Data
            | FailureKind::Image
            | FailureKind::Dependencies
            | FailureKind::WaitTimeout
            | FailureKind::Container
            | FailureKind::Start
            | FailureKind::Setup
            | FailureKind::Lost
            | FailureKind::ExternalLaunch
            | FailureKind::Unknown(_) => Some(Self::Retries),
        }
    }

    /// When the next attempt may begin. Only a retry pauses, so that a job that keeps failing does not spin.
    pub(super) fn pause_end(self, attempts: &[Attempt], now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Free | Self::Requeues => None,
            Self::Retries => {
                let failures = attempts.iter().filter_map(Attempt::failure);
                let retries = failures.filter(|failure| Self::for_failure(&failure.kind) == Some(self)).count();
                let doublings = retries.saturating_sub(1).min(16);
                Some(Timestamp(now.0 + (FIRST_PAUSE << doublings).min(LONGEST_PAUSE)))
            }
        }
    }
}
