//! Tests of the transition function, and the events that they are built from.

mod parts;
mod properties;
mod single;

use super::*;
use crate::{AttemptId, BootId, Duration, NodeName};

const FIRST: AttemptId = AttemptId(1);
const TIME_LIMIT: StopCause = StopCause::TimeLimit(Duration::from_secs(3));
const CANCEL: JobEvent = JobEvent::StopRequested(StopReason::Cancel);
const NOW: Timestamp = Timestamp(200);

fn part(id: AttemptId) -> AttemptPart {
    AttemptPart::new(id, NodeName(format!("box{}", id.0)), BootId("boot".into()), "/out".into())
}

fn placed(ids: &[AttemptId]) -> JobEvent {
    JobEvent::Placed(Attempt::new(part(ids[0]), ids[1..].iter().copied().map(part).collect()).into())
}

fn granted(ids: &[AttemptId]) -> JobEvent {
    JobEvent::Granted(ids.iter().map(|&id| (id, Vec::new())).collect())
}

fn started(id: AttemptId, at: i64) -> JobEvent {
    JobEvent::Started(id, Start::new(Timestamp(at), 20_000))
}

fn evicted(id: AttemptId) -> JobEvent {
    JobEvent::StopRequested(StopReason::Eviction(id))
}

fn exit(status: ExitStatus, stop: Option<StopCause>, at: i64) -> Exit {
    Exit { stop, ..Exit::new(status, Timestamp(at), Duration::ZERO) }
}

fn exited(id: AttemptId, code: i32, stop: Option<StopCause>, at: i64) -> JobEvent {
    JobEvent::Ended(id, Ending::Exited(exit(ExitStatus::Code(code), stop, at).into()))
}

fn reported(id: AttemptId) -> JobEvent {
    JobEvent::Reported(id, Box::default())
}

fn queued_job(allowance: RetryAllowance) -> Job {
    Job::new(JobId(1), "ada".into(), allowance, Timestamp(100))
}

/// A job whose attempt has these parts, all of which have started.
fn running_job(allowance: RetryAllowance, ids: &[AttemptId]) -> Job {
    queued_job(allowance).after([placed(ids), granted(ids)]).after(ids.iter().map(|&id| started(id, 150)))
}

impl Job {
    /// Each event has to change the job.
    #[track_caller]
    fn after(mut self, events: impl IntoIterator<Item = JobEvent>) -> Self {
        for event in events {
            assert!(self.apply(event.clone(), NOW), "{event:?} does not change {self:?}");
        }
        self
    }

    /// The kind of the job's failure, or else the name of its state.
    fn outcome(&self) -> String {
        match &self.state {
            State::Failed { failure, .. } => failure.kind.to_string(),
            state => state.name().to_string(),
        }
    }
}
