//! What has happened to jobs, in the order in which it was committed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::job::{Attempt, Job, State, StateName};
use crate::reading::Progress;
use crate::{FailureKind, JobId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    Submitted,
    Held,
    Released,
    Edited,
    Preparing,
    Started,
    Stalled,
    Stopping,
    /// It is back in line after an attempt that failed.
    Retried,
    /// It waits again, or in Slurm's queue, with no failure.
    Queued,
    Succeeded,
    Failed,
    Cancelled,
    StoppedEarly,
    /// The last unfinished job has ended. The event is of that job.
    QueueEmpty,
}

impl EventKind {
    /// The event that a change of a job amounts to. A change that only adds facts is no event.
    pub fn between(before: &Job, after: &Job) -> Option<Self> {
        let same_attempt =
            before.attempts().last().zip(after.attempts().last()).filter(|(old, new)| old.id() == new.id());
        let attempt_now =
            |holds: fn(&Attempt) -> bool| same_attempt.is_some_and(|(old, new)| holds(new) && !holds(old));
        if attempt_now(|attempt| attempt.parts().any(|part| part.start().is_some())) {
            return Some(Self::Started);
        }
        if attempt_now(|attempt| attempt.parts().any(|part| part.has_stalled)) {
            return Some(Self::Stalled);
        }
        if after.is_held() != before.is_held() {
            return Some(if after.is_held() { Self::Held } else { Self::Released });
        }
        if after.edit != before.edit {
            return Some(Self::Edited);
        }
        if after.state().name() == before.state().name() {
            return None;
        }
        Some(match after.state().name() {
            StateName::Queued if attempt_now(|attempt| attempt.failure().is_some()) => Self::Retried,
            StateName::Queued => Self::Queued,
            StateName::Preparing => Self::Preparing,
            StateName::Running => Self::Started,
            StateName::Stopping => Self::Stopping,
            StateName::Succeeded => Self::Succeeded,
            StateName::Failed => Self::Failed,
            StateName::Cancelled => Self::Cancelled,
            StateName::StoppedEarly => Self::StoppedEarly,
        })
    }
}

/// An event holds nothing that other users may not see of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// From 1, without gaps.
    pub id: u64,
    pub at: Timestamp,
    pub kind: EventKind,
    pub job: JobId,
    /// The first job of its sweep, if it is in one.
    pub sweep: Option<JobId>,
    pub owner: String,
    pub state: StateName,
    pub attempt: u32,
    pub exit_code: Option<i32>,
    /// The kind of its failure.
    #[schemars(with = "Option<String>")]
    pub cause: Option<FailureKind>,
}

impl Event {
    pub fn new(id: u64, kind: EventKind, job: &Job, at: Timestamp) -> Self {
        let latest = job.attempts().last();
        let failure = if let State::Failed { failure, .. } = job.state() { Some(failure) } else { None };
        Self {
            id,
            at,
            kind,
            job: job.id,
            sweep: job.batch.sweep(),
            owner: job.owner.clone(),
            state: job.state().name(),
            attempt: job.attempt_number(),
            exit_code: latest.and_then(|attempt| attempt.lead().exit()).map(|exit| exit.status.code()),
            cause: failure.or(latest.and_then(Attempt::failure)).map(|failure| failure.kind.clone()),
        }
    }
}

/// The same event for a number of consecutive jobs, so that a sweep's submit or cancel costs one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventRun {
    pub first: Event,
    pub count: u32,
}

impl EventRun {
    pub fn last_id(&self) -> u64 {
        self.first.id + u64::from(self.count) - 1
    }

    pub fn nth(&self, index: u32) -> Event {
        Event { id: self.first.id + u64::from(index), job: JobId(self.first.job.0 + index), ..self.first.clone() }
    }

    /// The events of this run that come after the event `id`.
    pub fn after(&self, id: u64) -> Option<Self> {
        let passed =
            u32::try_from((id + 1).saturating_sub(self.first.id)).ok().filter(|&passed| passed < self.count)?;
        Some(Self { first: self.nth(passed), count: self.count - passed })
    }

    pub fn events(&self) -> impl Iterator<Item = Event> {
        (0..self.count).map(|index| self.nth(index))
    }
}

/// How far a running job is. It is not kept, and has no id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Advance")]
pub struct ProgressUpdate {
    pub job: JobId,
    #[serde(flatten)]
    pub progress: Progress,
}
