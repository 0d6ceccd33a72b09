//! How many jobs of a batch the scheduler may see: none while the batch waits for other jobs, and otherwise no more
//! than `max_running` and a search's limit on draws leave room for. The rest are *withheld*.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::job::{AttemptPart, Batch, Job};
use trainyard_model::{JobId, WaitKind, WaitReason, count};
use trainyard_scheduler::{QueuedJob, Scheduler};

/// Jobs by priority, and then by age.
type OrderedJobs = BTreeMap<(Reverse<i32>, JobId), QueuedJob>;

#[derive(Default)]
pub(super) struct Throttles {
    /// One for each sweep or dependent job that has unfinished jobs, by its first job.
    by_batch: BTreeMap<JobId, Throttle>,
    /// The batches that have changed since the last update.
    stale: BTreeSet<JobId>,
}

#[derive(Default)]
struct Throttle {
    max_running: Option<u32>,
    /// The most jobs that may be `ahead`.
    max_ahead: Option<u32>,
    withheld: OrderedJobs,
    /// The jobs that the scheduler has.
    released: OrderedJobs,
    unfinished: i64,
    on_nodes: i64,
    /// Of the jobs on nodes, those that still wait for their GPUs.
    ahead: i64,
}

impl Throttles {
    pub(super) fn open(&mut self, batch: Batch, max_running: Option<u32>) {
        self.by_batch.insert(batch.first, Throttle { max_running, ..Throttle::default() });
    }

    pub(super) fn contains(&self, batch: Batch) -> bool {
        self.by_batch.contains_key(&batch.first)
    }

    pub(super) fn set_max_running(&mut self, batch: Batch, max_running: Option<u32>) {
        if let Some(throttle) = self.edit(batch) {
            throttle.max_running = max_running;
        }
    }

    pub(super) fn set_max_ahead(&mut self, batch: Batch, max_ahead: Option<u32>) {
        let is_change = self.by_batch.get(&batch.first).is_some_and(|throttle| throttle.max_ahead != max_ahead);
        if is_change && let Some(throttle) = self.edit(batch) {
            throttle.max_ahead = max_ahead;
        }
    }

    /// Adds the job to its batch's counts if `sign` is 1, and takes it out if `sign` is -1.
    pub(super) fn count(&mut self, job: &Job, sign: i64) {
        let Some(throttle) = self.edit(job.batch) else { return };
        if job.finished_at().is_none() {
            throttle.unfinished += sign;
        }
        // An attempt that has exited runs no more, though its outputs may take long to hash.
        if job.active_lead().is_some_and(|attempt| !attempt.has_ended()) {
            throttle.on_nodes += sign;
        }
        if job.active_lead().is_some_and(AttemptPart::awaits_gpus) {
            throttle.ahead += sign;
        }
    }

    /// Keeps a job until an update finds room for it.
    pub(super) fn withhold(&mut self, batch: Batch, queued_job: QueuedJob) {
        if let Some(throttle) = self.edit(batch) {
            throttle.withheld.insert(queued_job.sort_key(), queued_job);
        }
    }

    pub(super) fn remove(&mut self, batch: Batch, queued_job: &QueuedJob) {
        if let Some(throttle) = self.edit(batch) {
            throttle.withheld.remove(&queued_job.sort_key());
            throttle.released.remove(&queued_job.sort_key());
        }
    }

    pub(super) fn mark_stale(&mut self, batch: Batch) {
        self.stale.insert(batch.first);
    }

    /// Gives the scheduler the jobs that may start, and takes back those that no longer may. Returns the batches that
    /// have finished, whose throttles are dropped.
    pub(super) fn update(&mut self, scheduler: &mut Scheduler, is_blocked: impl Fn(JobId) -> bool) -> Vec<JobId> {
        let mut finished = Vec::new();
        for batch in std::mem::take(&mut self.stale) {
            match self.by_batch.get_mut(&batch) {
                Some(throttle) if throttle.unfinished > 0 => {
                    let room = if is_blocked(batch) { 0 } else { throttle.room() };
                    throttle.release_best(room, scheduler);
                }
                _ => {
                    self.by_batch.remove(&batch);
                    finished.push(batch);
                }
            }
        }
        finished
    }

    pub(super) fn is_withheld(&self, batch: Batch, queued_job: &QueuedJob) -> bool {
        self.by_batch.get(&batch.first).is_some_and(|throttle| throttle.withheld.contains_key(&queued_job.sort_key()))
    }

    pub(super) fn waiting_reason(&self, batch: Batch) -> Option<WaitReason> {
        let throttle = self.by_batch.get(&batch.first)?;
        if room_under(throttle.max_ahead, throttle.ahead) < room_under(throttle.max_running, throttle.on_nodes) {
            let summary = "its search draws its values when earlier trials have started, to learn from more results";
            return Some(WaitReason::new(WaitKind::Search, summary));
        }
        let max_running = throttle.max_running?;
        let running = count(throttle.on_nodes, "job");
        let ahead = match throttle.released.values().next() {
            Some(first) => format!(" and {} in line, from job {} on", throttle.released.len(), first.job),
            None => String::new(),
        };
        let summary = format!("its sweep has {running} under way{ahead}, and max_running is {max_running}");
        Some(WaitReason::new(WaitKind::MaxRunning, summary))
    }

    /// Returns the batch's throttle for a change, which makes it stale.
    fn edit(&mut self, batch: Batch) -> Option<&mut Throttle> {
        let throttle = self.by_batch.get_mut(&batch.first)?;
        self.stale.insert(batch.first);
        Some(throttle)
    }
}

fn room_under(limit: Option<u32>, taken: i64) -> usize {
    limit.map_or(usize::MAX, |limit| usize::try_from(i64::from(limit) - taken).unwrap_or(0))
}

impl Throttle {
    /// Returns how many more jobs may go to nodes.
    fn room(&self) -> usize {
        room_under(self.max_running, self.on_nodes).min(room_under(self.max_ahead, self.ahead))
    }

    /// Moves jobs until the scheduler has exactly the best `room` of them.
    fn release_best(&mut self, room: usize, scheduler: &mut Scheduler) {
        loop {
            if self.released.len() < room
                && let Some((place, queued_job)) = self.withheld.pop_first()
            {
                scheduler.insert(&queued_job);
                self.released.insert(place, queued_job);
            } else if (self.released.len() > room || self.withholds_a_better_job())
                && let Some((place, queued_job)) = self.released.pop_last()
            {
                scheduler.remove(&queued_job);
                self.withheld.insert(place, queued_job);
            } else {
                return;
            }
        }
    }

    fn withholds_a_better_job(&self) -> bool {
        match (self.withheld.keys().next(), self.released.keys().next_back()) {
            (Some(best_withheld), Some(worst_released)) => best_withheld < worst_released,
            _ => false,
        }
    }
}
