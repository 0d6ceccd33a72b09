//! Many events, reduced to what one message about them needs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trainyard_model::JobId;
use trainyard_model::event::{Event, EventKind};

const MAX_LISTED_JOBS: usize = 1000;

/// This is stored, so its fields keep their names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct EventSummary {
    pub(super) counts: BTreeMap<EventKind, u32>,
    /// For each kind of failure, the number of jobs that have had it, and the first of those.
    pub(super) causes: BTreeMap<String, (u32, JobId)>,
    pub(super) jobs: Vec<JobId>,
    /// The id that a message about only the latest event would have had.
    pub(super) last: String,
}

impl EventSummary {
    /// Returns how many events of this one's kind there are now.
    pub(super) fn add(&mut self, event: &Event) -> u32 {
        if let (EventKind::Failed | EventKind::Retried, Some(cause)) = (event.kind, &event.cause) {
            let (count, _) = self.causes.entry(cause.to_string()).or_insert((0, event.job));
            *count += 1;
        }
        if self.jobs.len() < MAX_LISTED_JOBS {
            self.jobs.push(event.job);
        }
        self.last = message_id(event);
        let count = self.counts.entry(event.kind).or_default();
        *count += 1;
        *count
    }
}

/// The id has the event's time too, since its number alone comes again after a restore.
pub(super) fn message_id(event: &Event) -> String {
    format!("{}.{}", event.at.0, event.id)
}
