//! A job, its state, and the record of its attempts. Only [`Job::apply`] changes the state or the attempts.
//!
//! | File | Holds |
//! |---|---|
//! | `state` | The states of a job. |
//! | `attempt`, `part` | One try at running a job, and its share on one node. |
//! | `transition` | The events, and what each does. |
//! | `stop` | The reasons for which the server stops an attempt. |
//! | `ending`, `external` | How a part has ended, as its node or an external scheduler tells it. |
//! | `outcome` | Whether an ending is a failure, and which state follows an attempt. |
//! | `retry` | Whether a failure is followed by another attempt. |
//! | `rescue` | Which failures are followed by one for free. |
//! | `waste` | How much of a job's GPU time has brought nothing. |
//! | `trial` | What a job adds to its sweep: its own spec, its goal's curve and its GPU time. |
//! | `standing` | How the jobs of a sweep rank by its goal, and which is its winner. |
//! | `resume` | What the attempts show about the job's checkpoints. |

mod attempt;
mod divergence;
mod ending;
mod external;
mod outcome;
mod part;
mod rescue;
mod resume;
mod retry;
mod standing;
mod state;
mod stop;
#[cfg(test)]
mod tests;
mod transition;
mod trial;
mod waste;

pub use attempt::Attempt;
pub use divergence::{Divergence, StopOn};
pub use ending::{Ending, Exit, ExitStatus, Failure, FailurePhase, StopCause, Usage};
pub use external::{ExternalCause, ExternalEnding, ExternalJob};
pub use part::{AttemptPart, Loan, NewTimeLimit, Start};
pub use retry::{LONGEST_PAUSE, RetryAllowance};
use serde::{Deserialize, Serialize};
pub use standing::Standing;
pub use state::{State, StateName};
pub use stop::{StopReason, StopRequest, StopRequests};
pub use transition::JobEvent;
pub use waste::Waste;

use crate::access::HistoryEntry;
use crate::spec::{Edit, Table};
use crate::{EarlyStop, JobId, Timestamp, Warning};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The id is left out of the stored record, so that the jobs of a sweep have equal records and one statement can
    /// write them all.
    #[serde(skip)]
    pub id: JobId,
    pub batch: Batch,
    /// How the job differs from the spec of its batch.
    #[serde(default, skip_serializing_if = "Edit::is_empty")]
    pub edit: Edit,
    /// The values that the batch's search has drawn for the job. They are committed with its first placement.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub drawn: Table,
    /// The parameters of the job whose files it takes by `each`. They are committed with its first placement.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub source_params: Table,
    /// The values of `on_oom` that have taken the place of the job's own.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub stepped_down: Table,
    pub owner: String,
    pub submitted_at: Timestamp,
    pub warnings: Vec<Warning>,
    /// Who did what to the job.
    pub history: Vec<HistoryEntry>,
    allowance: RetryAllowance,
    /// A held job begins no further attempt. A hold is no state of its own, since it outlasts the stop of an attempt,
    /// and after a restore even a running job is held.
    held: bool,
    state: State,
    attempts: Vec<Attempt>,
    /// Why an early stop has been requested. The job may yet end in another way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    early_stop: Option<EarlyStop>,
}

/// The jobs of one submit: a sweep, or a single job. They share a stored spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub first: JobId,
    pub last: JobId,
    /// The spec has `after`, `input` or `each`.
    pub is_dependent: bool,
}

impl Batch {
    pub fn size(self) -> u32 {
        self.last.0 - self.first.0 + 1
    }

    /// The first job, which names the sweep. A batch of one job is no sweep.
    pub fn sweep(self) -> Option<JobId> {
        (self.first != self.last).then_some(self.first)
    }

    pub fn ids(self) -> impl Iterator<Item = JobId> {
        (self.first.0..=self.last.0).map(JobId)
    }
}

impl Job {
    pub fn new(id: JobId, owner: String, allowance: RetryAllowance, now: Timestamp) -> Self {
        Self {
            id,
            batch: Batch { first: id, last: id, is_dependent: false },
            edit: Edit::default(),
            drawn: Table::new(),
            source_params: Table::new(),
            stepped_down: Table::new(),
            owner,
            submitted_at: now,
            warnings: Vec::new(),
            history: Vec::new(),
            allowance,
            held: false,
            state: State::QUEUED,
            attempts: Vec::new(),
            early_stop: None,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn allowance(&self) -> RetryAllowance {
        self.allowance
    }

    pub fn is_held(&self) -> bool {
        self.held
    }

    /// Whether the job is in the server's queue, with no attempt on any node.
    pub fn is_queued(&self) -> bool {
        matches!(self.state, State::Queued { .. })
    }

    /// The end of the pause before a retry.
    pub fn not_before(&self) -> Option<Timestamp> {
        if let State::Queued { not_before } = self.state { not_before } else { None }
    }

    /// Whether the job has yet to be given its GPUs, and still wants them.
    pub fn is_waiting(&self) -> bool {
        let is_given_up = self.state.stop_requests().final_state(self.submitted_at).is_some();
        self.is_queued() || (self.active_attempt().is_some_and(Attempt::awaits_gpus) && !is_given_up)
    }

    /// Whether the server wants the active attempt stopped.
    pub fn is_to_stop(&self) -> bool {
        !self.state.stop_requests().is_empty()
    }

    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// The number of the latest attempt. Attempts count from 1, and 0 means that there has been none.
    pub fn attempt_number(&self) -> u32 {
        u32::try_from(self.attempts.len()).unwrap_or(u32::MAX)
    }

    /// The attempt for which some node still owes its final report.
    pub fn active_attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| !attempt.is_over())
    }

    /// The lead part of each attempt, the oldest first.
    pub fn lead_parts(&self) -> impl DoubleEndedIterator<Item = &AttemptPart> + ExactSizeIterator {
        self.attempts.iter().map(Attempt::lead)
    }

    /// The lead part of the latest attempt.
    pub fn latest_lead(&self) -> Option<&AttemptPart> {
        self.attempts.last().map(Attempt::lead)
    }

    /// The lead part of the active attempt.
    pub fn active_lead(&self) -> Option<&AttemptPart> {
        self.active_attempt().map(Attempt::lead)
    }

    /// When the wait for the latest attempt began.
    pub fn queued_at(&self) -> Timestamp {
        self.previous_attempt().and_then(Attempt::ended_at).unwrap_or(self.submitted_at)
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        match self.state {
            State::Succeeded { at }
            | State::Failed { at, .. }
            | State::Cancelled { at }
            | State::StoppedEarly { at } => Some(at),
            State::Queued { .. } | State::Preparing | State::Pending | State::Running | State::Stopping { .. } => None,
        }
    }

    /// The attempt before the latest.
    fn previous_attempt(&self) -> Option<&Attempt> {
        self.attempts.iter().nth_back(1)
    }
}
