//! Noting what happens to jobs. An event is committed with the change that it tells of.

use trainyard_model::Timestamp;
use trainyard_model::event::{Burst, Event, Kind};
use trainyard_model::job::Job;
use trainyard_model::spec::Tracker;

use super::Engine;
use crate::Error;
use crate::store::Entry;

impl Engine {
    /// For `count` jobs from this one on.
    pub(super) fn note(&mut self, kind: Kind, job: &Job, count: u32, now: Timestamp) {
        self.append(Burst { first: Event::new(self.last_event + 1, kind, job, now), count });
    }

    pub(super) fn note_change(
        &mut self,
        before: &Job,
        Entry { job, terms }: &Entry,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.changes.measures.note(before, job);
        let Some(kind) = Kind::between(before, job) else { return Ok(()) };
        self.note(kind, job, 1, now);
        // A job that is cancelled before it starts gets no run.
        if terms.is_tracked && matches!(kind, Kind::Started | Kind::Failed) {
            let spec = self.store.shared_spec(job.batch)?;
            let url = spec.tracked_by(Tracker::Mlflow).and_then(|track| track.options.get("url"));
            self.store.open_tracking(job.id, url.map_or("", String::as_str))?;
            self.changes.has_tracking = true;
        }
        Ok(())
    }

    pub(super) fn save_events(&mut self) -> Result<(), Error> {
        let last_end = self.changes.events.iter().rfind(|burst| burst.first.state.is_finished());
        let is_empty = || self.work.active.is_empty() && self.work.queued.values().all(|&queued| queued == 0);
        if let Some(end) = last_end.filter(|_| is_empty()).map(|burst| burst.nth(burst.count - 1)) {
            self.append(Burst { first: Event { id: self.last_event + 1, kind: Kind::QueueEmpty, ..end }, count: 1 });
        }
        Ok(self.store.insert_events(&self.changes.events)?)
    }

    fn append(&mut self, burst: Burst) {
        self.last_event = burst.last_id();
        match self.changes.events.last_mut().filter(|last| last.nth(last.count) == burst.first) {
            Some(last) => last.count += burst.count,
            None => self.changes.events.push(burst),
        }
    }

    pub(crate) fn last_event(&self) -> u64 {
        self.last_event
    }
}
