//! The reasons for which the server stops an attempt.
//!
//! A request decides nothing by itself, because the job may exit before the signal reaches it. The node reports which
//! came first, and only then is the attempt judged.
//!
//! A new reason is one more variant of [`StopReason`]. Every `match` on it names all variants, so the compiler then
//! shows each decision that the new reason needs.

use serde::{Deserialize, Serialize};

use super::{Divergence, State};
use crate::{AttemptId, JobId, Timestamp};

/// The variants are in order of precedence: when several reasons hold, the first explains the stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// The job is not wanted any more.
    Cancel,
    /// The job's sweep has no more use for it. The job's record says why.
    EarlyStop,
    /// The job's loss stays not finite, and its owner has asked that it fails then.
    Divergence(Divergence),
    /// This part has to leave its node, and the job goes back in line at no cost. The node was stopped, or the job was
    /// held, edited or recalled before it had its GPUs.
    Eviction(AttemptId),
    /// Someone wants the job back in line, at no cost.
    Requeue(AttemptId),
    /// This part has to make way for that job, and goes back in line at no cost.
    Preemption(AttemptId, JobId),
    /// This part has ended without success, so the others cannot succeed either.
    PartFailed(AttemptId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopRequest {
    pub reason: StopReason,
    /// The time of the first request for this reason.
    pub when: Timestamp,
}

/// All requests to stop one attempt, in order of precedence and at most one for each reason. There may be several:
/// a job can be cancelled while it is being evicted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopRequests(Vec<StopRequest>);

impl StopReason {
    /// The state in which this reason leaves the job. With `None`, the job may have further attempts.
    pub(super) fn final_state(self, at: Timestamp) -> Option<State> {
        match self {
            Self::Cancel => Some(State::Cancelled { at }),
            Self::EarlyStop => Some(State::StoppedEarly { at }),
            Self::Divergence(_) | Self::Eviction(_) | Self::Requeue(_) | Self::Preemption(..) | Self::PartFailed(_) => {
                None
            }
        }
    }

    /// The part that has given cause for the stop. With `None`, the cause lies with the job as a whole.
    pub(super) fn part(self) -> Option<AttemptId> {
        match self {
            Self::Cancel | Self::EarlyStop | Self::Divergence(_) => None,
            Self::Eviction(part) | Self::Requeue(part) | Self::Preemption(part, _) | Self::PartFailed(part) => {
                Some(part)
            }
        }
    }

    /// Whether a part that has exited already should give up hashing its outputs, so that the job ends sooner.
    pub(super) fn skips_hashes(self) -> bool {
        match self {
            Self::Cancel => true,
            Self::EarlyStop
            | Self::Divergence(_)
            | Self::Eviction(_)
            | Self::Requeue(_)
            | Self::Preemption(..)
            | Self::PartFailed(_) => false,
        }
    }
}

impl StopRequests {
    pub(super) const NONE: Self = Self(Vec::new());

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, reason: StopReason) -> bool {
        self.reasons().any(|known| known == reason)
    }

    pub fn has_divergence(&self) -> bool {
        self.reasons().any(|reason| matches!(reason, StopReason::Divergence(_)))
    }

    /// When the first of the requests was made.
    pub fn since(&self) -> Option<Timestamp> {
        self.0.iter().map(|request| request.when).min()
    }

    /// The job for which the attempt is being stopped.
    pub fn displaced_by(&self) -> Option<JobId> {
        if let StopReason::Preemption(_, job) = self.reasons().next()? { Some(job) } else { None }
    }

    /// Whether the job is to go on from its checkpoints, so that their hashes would only keep it waiting.
    pub(super) fn is_pause(&self) -> bool {
        matches!(self.reasons().next(), Some(StopReason::Requeue(_) | StopReason::Preemption(..)))
    }

    /// The reason that explains why `part` was stopped. A part's own failure never explains its stop.
    pub(super) fn reason_for(&self, part: AttemptId) -> Option<StopReason> {
        self.reasons().find(|&reason| reason != StopReason::PartFailed(part))
    }

    /// The state in which these requests leave the job, if one of them rules out further attempts.
    pub(super) fn final_state(&self, at: Timestamp) -> Option<State> {
        self.reasons().next()?.final_state(at)
    }

    /// Returns whether the reason is new.
    pub(super) fn add(&mut self, request: StopRequest) -> bool {
        let is_new = !self.contains(request.reason);
        if is_new {
            self.0.push(request);
            self.0.sort_by_key(|request| request.reason);
        }
        is_new
    }

    fn reasons(&self) -> impl Iterator<Item = StopReason> {
        self.0.iter().map(|request| request.reason)
    }
}
