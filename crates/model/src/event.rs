//! What has happened to jobs, in the order in which it was committed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::job::{Job, State, StateName};
use crate::reading::Progress;
use crate::{JobId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "EventKind")]
pub enum Kind {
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
    /// The last unfinished job has ended. The event is of that job.
    QueueEmpty,
}

impl Kind {
    /// What a change of a job amounts to. One that only adds facts is no event.
    pub fn between(before: &Job, after: &Job) -> Option<Self> {
        let (was, is) = (before.attempts().last(), after.attempts().last());
        let kept = was.zip(is).filter(|(was, is)| was.id == is.id);
        let has_failed = kept.is_some_and(|(was, is)| was.failure.is_none() && is.failure.is_some());
        Some(match after.state().name() {
            _ if kept.is_some_and(|(was, is)| was.start.is_none() && is.start.is_some()) => Self::Started,
            _ if kept.is_some_and(|(was, is)| is.has_stalled && !was.has_stalled) => Self::Stalled,
            _ if after.is_held() && !before.is_held() => Self::Held,
            _ if before.is_held() && !after.is_held() => Self::Released,
            _ if before.edit != after.edit => Self::Edited,
            state if state == before.state().name() => return None,
            StateName::Queued if has_failed => Self::Retried,
            StateName::Queued => Self::Queued,
            StateName::Preparing => Self::Preparing,
            StateName::Running => Self::Started,
            StateName::Stopping => Self::Stopping,
            StateName::Succeeded => Self::Succeeded,
            StateName::Failed => Self::Failed,
            StateName::Cancelled => Self::Cancelled,
        })
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// It holds nothing that other users may not see of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// From 1, without gaps.
    pub id: u64,
    pub at: Timestamp,
    pub kind: Kind,
    pub job: JobId,
    /// The first job of its sweep, if it is in one.
    pub sweep: Option<JobId>,
    pub owner: String,
    pub state: StateName,
    pub attempt: u32,
    pub exit_code: Option<i32>,
    /// The kind of its failure.
    pub cause: Option<String>,
}

impl Event {
    pub fn new(id: u64, kind: Kind, job: &Job, at: Timestamp) -> Self {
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
            attempt: u32::try_from(job.attempts().len()).unwrap_or(u32::MAX),
            exit_code: latest.and_then(|it| it.exit()).map(|exit| exit.status.code()),
            cause: failure.or(latest.and_then(|it| it.failure.as_ref())).map(|failure| failure.kind.clone()),
        }
    }
}

/// The same event for a number of consecutive jobs, so that a sweep's submit or cancel costs one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Burst {
    pub first: Event,
    pub count: u32,
}

impl Burst {
    pub fn last_id(&self) -> u64 {
        self.first.id + u64::from(self.count) - 1
    }

    pub fn nth(&self, place: u32) -> Event {
        Event { id: self.first.id + u64::from(place), job: JobId(self.first.job.0 + place), ..self.first.clone() }
    }

    /// What is left of it after the event `id`.
    pub fn after(&self, id: u64) -> Option<Self> {
        let passed = u32::try_from((id + 1).saturating_sub(self.first.id)).ok().filter(|&it| it < self.count)?;
        Some(Self { first: self.nth(passed), count: self.count - passed })
    }

    pub fn events(&self) -> impl Iterator<Item = Event> {
        (0..self.count).map(|place| self.nth(place))
    }
}

/// How far a running job is. It is not kept, and has no id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Advance {
    pub job: JobId,
    #[serde(flatten)]
    pub progress: Progress,
}
