//! The events of the open transaction. An event is committed with the change that it tells of.
//!
//! Each commit stores one row of events, in which a run of equal events for consecutive jobs is one [`EventRun`]. So the
//! submit or cancel of a large sweep costs one entry.

use trainyard_model::Timestamp;
use trainyard_model::event::{Event, EventKind, EventRun, ProgressUpdate};
use trainyard_model::job::Job;

use crate::store::{self, Store};

#[derive(Default)]
pub(super) struct EventLog {
    last_id: u64,
    uncommitted: Vec<EventRun>,
    /// The new progress of running jobs, each with the job's owner. It is passed on to followers, and never stored.
    progress: Vec<(String, ProgressUpdate)>,
}

impl EventLog {
    /// Makes a log whose next event follows the event `last_id`.
    pub(super) fn after(last_id: u64) -> Self {
        Self { last_id, ..Self::default() }
    }

    pub(super) fn last_id(&self) -> u64 {
        self.last_id
    }

    /// Records the same event for `count` consecutive jobs, of which `first` is the first.
    pub(super) fn record(&mut self, kind: EventKind, first: &Job, count: u32, now: Timestamp) {
        self.append(EventRun { first: Event::new(self.last_id + 1, kind, first, now), count });
    }

    pub(super) fn record_progress(&mut self, owner: &str, update: ProgressUpdate) {
        self.progress.push((owner.to_owned(), update));
    }

    /// Writes the events to the open transaction. If they end the last unfinished job, `queue_empty` is added.
    pub(super) fn save(&mut self, store: &Store, is_queue_empty: bool) -> Result<(), store::Error> {
        if is_queue_empty
            && let Some(event_run) = self.uncommitted.iter().rfind(|event_run| event_run.first.state.is_finished())
        {
            let last_end = event_run.nth(event_run.count - 1);
            self.append(EventRun {
                first: Event { id: self.last_id + 1, kind: EventKind::QueueEmpty, ..last_end },
                count: 1,
            });
        }
        store.insert_events(&self.uncommitted)
    }

    /// Returns the events and the progress of the transaction that has just been committed.
    pub(super) fn take_committed(&mut self) -> (Vec<EventRun>, Vec<(String, ProgressUpdate)>) {
        (std::mem::take(&mut self.uncommitted), std::mem::take(&mut self.progress))
    }

    fn append(&mut self, event_run: EventRun) {
        self.last_id = event_run.last_id();
        match self.uncommitted.last_mut() {
            Some(last) if last.nth(last.count) == event_run.first => last.count += event_run.count,
            _ => self.uncommitted.push(event_run),
        }
    }
}
