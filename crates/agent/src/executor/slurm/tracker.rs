//! Keeps all the attempts that have been granted, until each has its ending. Two loops share them on one thread: the
//! one here takes the executor's orders and scans the folders, and the [poller](super::poller) speaks to Slurm.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use trainyard_model::job::Ending;
use trainyard_model::{AttemptId, JobId};

use super::job::TrackedJob;
use super::login_node::LoginNode;
use super::poller::SlurmPoller;
use crate::executor::ExecutorEvent;

/// The pause between two scans is this long for each folder, and at least `MIN_SCAN_PAUSE`.
const SCAN_PAUSE_PER_FOLDER: Duration = Duration::from_millis(10);
const MIN_SCAN_PAUSE: Duration = Duration::from_secs(1);

pub(super) enum TrackerOrder {
    Track { id: AttemptId, configured_options: Vec<String> },
    Stop(AttemptId),
}

pub struct TrackerInbox(pub(super) mpsc::UnboundedReceiver<TrackerOrder>);

/// Runs until the executor is dropped.
pub async fn track(node: Rc<dyn LoginNode>, inbox: TrackerInbox) {
    let tracker = SlurmTracker { node, jobs: RefCell::default(), drops: RefCell::default(), changed: Notify::new() };
    tokio::select! {
        biased;
        () = tracker.scan_folders(inbox) => {}
        () = SlurmPoller::new(&tracker).run() => {}
    }
}

pub(super) struct SlurmTracker {
    pub(super) node: Rc<dyn LoginNode>,
    pub(super) jobs: RefCell<BTreeMap<AttemptId, TrackedJob>>,
    /// How often Slurm has dropped each job before its start, kept from one attempt of it to the next.
    drops: RefCell<BTreeMap<JobId, u8>>,
    /// Wakes the poller, which may have something to do now.
    pub(super) changed: Notify,
}

impl SlurmTracker {
    async fn scan_folders(&self, TrackerInbox(mut orders): TrackerInbox) {
        let mut next_scan = self.node.now();
        loop {
            let count = u32::try_from(self.jobs.borrow().len()).unwrap_or(u32::MAX);
            tokio::select! {
                biased;
                order = orders.recv() => match order {
                    Some(TrackerOrder::Track { id, configured_options }) => self.add(id, &configured_options),
                    Some(TrackerOrder::Stop(id)) => self.change(id, TrackedJob::request_stop),
                    None => return,
                },
                () = self.node.sleep_until(next_scan), if count > 0 => {
                    self.change_all(TrackedJob::scan_folder);
                    next_scan = self.node.now() + MIN_SCAN_PAUSE.max(SCAN_PAUSE_PER_FOLDER * count);
                }
            }
            self.changed.notify_one();
        }
    }

    fn add(&self, id: AttemptId, configured_options: &[String]) {
        let mut tracked = TrackedJob::open(Rc::clone(&self.node), id, configured_options);
        tracked.drops = tracked.job().and_then(|job| self.drops.borrow_mut().remove(&job)).unwrap_or(0);
        self.jobs.borrow_mut().insert(id, tracked);
        self.change(id, TrackedJob::scan_folder);
    }

    /// Every change of a job passes through here, so that the agent hears of each one that shows.
    pub(super) fn change(&self, id: AttemptId, change: impl FnOnce(&mut TrackedJob)) {
        let mut jobs = self.jobs.borrow_mut();
        let Some(tracked) = jobs.get_mut(&id) else { return };
        let _span = tracing::debug_span!("attempt", job = tracked.job().map(|job| job.0), attempt = %id).entered();
        change(tracked);
        let Some(observation) = tracked.new_observation() else { return };
        if observation.ending == Some(Ending::Withdrawn)
            && tracked.drops > 0
            && let Some(job) = tracked.job()
        {
            self.drops.borrow_mut().insert(job, tracked.drops);
        }
        if observation.ending.is_some() {
            tracing::debug!("Slurm is done with it");
            jobs.remove(&id);
        }
        self.node.publish(ExecutorEvent::Observed(id, observation.into()));
    }

    pub(super) fn change_all(&self, mut change: impl FnMut(&mut TrackedJob)) {
        for id in self.attempts_where(|_| true) {
            self.change(id, &mut change);
        }
    }

    pub(super) fn attempts_where(&self, is_wanted: impl Fn(&TrackedJob) -> bool) -> Vec<AttemptId> {
        self.jobs.borrow().iter().filter(|(_, tracked)| is_wanted(tracked)).map(|(&id, _)| id).collect()
    }
}
