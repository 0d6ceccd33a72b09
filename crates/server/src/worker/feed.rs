//! What has been committed lately. Any number of followers can keep up with it without a call on the engine's thread.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{Notify, broadcast, watch};
use trainyard_model::JobId;
use trainyard_model::event::{EventRun, ProgressUpdate};

const EVENT_RUNS_KEPT: usize = 256;
const PROGRESS_UPDATES_KEPT: usize = 512;
/// A follower that falls further behind than this reads its job again.
const JOB_CHANGES_KEPT: usize = 1024;

#[derive(Clone)]
pub(crate) struct Feed {
    events: watch::Sender<RecentEvents>,
    /// The progress of running jobs, each with the job's owner.
    progress: broadcast::Sender<(String, ProgressUpdate)>,
    changed_jobs: broadcast::Sender<JobId>,
    new_tracking: Arc<Notify>,
}

#[derive(Default)]
struct RecentEvents {
    last_id: u64,
    /// These have no gaps, and end with the event `last_id`.
    event_runs: VecDeque<EventRun>,
}

/// A subscription to the commits that change one job.
pub(crate) struct JobChanges {
    job: JobId,
    changed_jobs: broadcast::Receiver<JobId>,
}

impl Feed {
    pub(super) fn new() -> Self {
        Self {
            events: watch::Sender::default(),
            progress: broadcast::Sender::new(PROGRESS_UPDATES_KEPT),
            changed_jobs: broadcast::Sender::new(JOB_CHANGES_KEPT),
            new_tracking: Arc::default(),
        }
    }

    /// `last_id` may be further on than `event_runs` explain, after a commit whose outcome was not known.
    pub(super) fn publish_events(&self, event_runs: Vec<EventRun>, last_id: u64) {
        self.events.send_if_modified(|recent| {
            let follows = event_runs.first().map_or(last_id, |event_run| event_run.first.id - 1);
            if follows != recent.last_id {
                recent.event_runs.clear();
            }
            recent.event_runs.extend(event_runs);
            recent.event_runs.drain(..recent.event_runs.len().saturating_sub(EVENT_RUNS_KEPT));
            std::mem::replace(&mut recent.last_id, last_id) != last_id
        });
    }

    pub(super) fn publish_progress(&self, updates: Vec<(String, ProgressUpdate)>) {
        for update in updates {
            // The sending fails only while nobody listens.
            let _ = self.progress.send(update);
        }
    }

    pub(super) fn publish_changed_jobs(&self, jobs: Vec<JobId>) {
        for job in jobs {
            // The sending fails only while nobody listens.
            let _ = self.changed_jobs.send(job);
        }
    }

    pub(super) fn publish_new_tracking(&self) {
        self.new_tracking.notify_one();
    }

    pub(crate) fn last_event(&self) -> u64 {
        self.events.borrow().last_id
    }

    /// Returns when there is an event after the event `id`.
    pub(crate) async fn wait_for_event_after(&self, id: u64) {
        // The wait cannot fail, since `self` keeps the channel open.
        let _ = self.events.subscribe().wait_for(|recent| recent.last_id > id).await;
    }

    /// Returns when there may be a new job to report to MLflow.
    pub(crate) async fn wait_for_new_tracking(&self) {
        self.new_tracking.notified().await;
    }

    /// Returns `None` if some of the events after `id` are only in the store.
    pub(super) fn events_after(&self, id: u64) -> Option<Vec<EventRun>> {
        let event_runs = &self.events.borrow().event_runs;
        if event_runs.front()?.first.id > id + 1 {
            return None;
        }
        let first_wanted = event_runs.partition_point(|event_run| event_run.last_id() <= id);
        Some(event_runs.range(first_wanted..).filter_map(|event_run| event_run.after(id)).collect())
    }

    pub(crate) fn subscribe_to_progress(&self) -> broadcast::Receiver<(String, ProgressUpdate)> {
        self.progress.subscribe()
    }

    pub(crate) fn subscribe_to_job(&self, job: JobId) -> JobChanges {
        JobChanges { job, changed_jobs: self.changed_jobs.subscribe() }
    }
}

impl JobChanges {
    /// Returns when the job may have changed.
    pub(crate) async fn changed(&mut self) {
        // An error means that changes were missed, and the job's may be among them.
        while self.changed_jobs.recv().await.is_ok_and(|id| id != self.job) {}
    }
}
