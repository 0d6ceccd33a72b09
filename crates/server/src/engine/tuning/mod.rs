//! The unfinished sweeps that have a search, a goal or a budget. Each has a *tuner*, which follows all of its jobs.
//!
//! A tuner stores nothing of its own. A trial's values, the curves of ended attempts and the decisions to stop are all
//! in the records of the jobs, and the curves of running attempts come again with each report.

mod budget;
mod runs;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use budget::Budget;
use runs::Runs;
use search::Search;
use trainyard_model::job::{Batch, Job};
use trainyard_model::reading::AttemptReading;
use trainyard_model::spec::Table;
use trainyard_model::{EarlyStop, JobId, SchedulingSpec, Timestamp};

use crate::store::{self, JobEntry, Store};

#[derive(Default)]
pub(super) struct Tuners {
    by_batch: BTreeMap<JobId, Tuner>,
    /// The batches in which a job or a curve has changed since the last decisions.
    stale: BTreeSet<JobId>,
}

struct Tuner {
    batch: Batch,
    /// What its jobs ask of the scheduler, apart from any edits.
    scheduling: Arc<SchedulingSpec>,
    search: Option<Search>,
    runs: Option<Runs>,
    budget: Option<Budget>,
    unfinished: i64,
}

/// What the tuners have decided.
#[derive(Default)]
pub(super) struct EarlyStops {
    pub(super) running: Vec<(JobId, EarlyStop)>,
    /// The sweeps of which no further job may start.
    pub(super) unstarted: Vec<(Batch, EarlyStop)>,
}

impl Tuners {
    /// Gives the batch of `entry` a tuner, if it needs one. This must precede the insert of its jobs.
    pub(super) fn open(&mut self, entry: &JobEntry, store: &Store) -> Result<(), store::Error> {
        let batch = entry.job.batch;
        if entry.scheduling.is_tuned && !self.by_batch.contains_key(&batch.first) {
            let spec = store.shared_spec(batch)?;
            let tuner = Tuner {
                batch,
                scheduling: Arc::clone(&entry.scheduling),
                search: Search::of(&spec),
                runs: Runs::of(&spec, batch),
                budget: spec.budget.map(Budget::new),
                unfinished: 0,
            };
            self.by_batch.insert(batch.first, tuner);
        }
        Ok(())
    }

    /// After a restart, tells each tuner of the jobs that had finished before.
    pub(super) fn load_finished(&mut self, store: &Store) -> Result<(), store::Error> {
        for tuner in self.by_batch.values_mut() {
            let mut scan = Store::scan((tuner.batch.first, tuner.batch.last));
            while let Some(entries) = store.next_entries(&mut scan)? {
                for entry in entries.iter().filter(|entry| entry.job.finished_at().is_some()) {
                    tuner.insert(entry);
                }
            }
        }
        Ok(())
    }

    pub(super) fn insert(&mut self, entry: &JobEntry) {
        let first = entry.job.batch.first;
        if let Some(tuner) = self.by_batch.get_mut(&first) {
            tuner.insert(entry);
            self.stale.insert(first);
        }
    }

    /// `entry` must be as it was inserted, and its changed version must be inserted next.
    pub(super) fn remove(&mut self, entry: &JobEntry) {
        if let Some(tuner) = self.by_batch.get_mut(&entry.job.batch.first) {
            tuner.count(entry, -1);
        }
    }

    /// Takes in what has been read of the job's active attempt, whether or not it has changed.
    pub(super) fn see_reading(&mut self, job: &Job, reading: &AttemptReading) {
        let runs = self.by_batch.get_mut(&job.batch.first).and_then(|tuner| tuner.runs.as_mut());
        if runs.is_some_and(|runs| runs.see_reading(job.id, reading)) {
            self.stale.insert(job.batch.first);
        }
    }

    /// Returns the values for a job of a search that has none yet.
    pub(super) fn draw(&self, job: &Job) -> Option<Table> {
        let search = self.by_batch.get(&job.batch.first)?.search.as_ref()?;
        job.drawn.is_empty().then(|| search.draw(job))
    }

    /// Returns the searches whose draws get better with each result, and what their jobs ask of the scheduler.
    pub(super) fn learning_searches(&self) -> impl Iterator<Item = (Batch, &SchedulingSpec)> {
        let learning = self.by_batch.values().filter(|tuner| tuner.search.as_ref().is_some_and(Search::learns));
        learning.map(|tuner| (tuner.batch, &*tuner.scheduling))
    }

    /// Returns the jobs to stop now, and drops the tuners of finished sweeps.
    pub(super) fn decide(&mut self, now: Timestamp) -> EarlyStops {
        let mut stops = EarlyStops::default();
        for first in std::mem::take(&mut self.stale) {
            match self.by_batch.get_mut(&first) {
                Some(tuner) if tuner.unfinished > 0 => {
                    stops.running.extend(tuner.runs.iter_mut().flat_map(Runs::decide));
                }
                _ => drop(self.by_batch.remove(&first)),
            }
        }
        for tuner in self.by_batch.values_mut() {
            if let Some(stop) = tuner.budget.as_mut().and_then(|budget| budget.enforce(now)) {
                stops.unstarted.push((tuner.batch, stop));
            }
        }
        stops
    }

    /// Returns the sweeps that have a tuner. After a restart, that needs the records of all their jobs.
    pub(super) fn batches(&self) -> impl Iterator<Item = Batch> {
        self.by_batch.values().map(|tuner| tuner.batch)
    }

    pub(super) fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Returns the time until the first budget is spent, if nothing else happens.
    pub(super) fn next_wake(&self, now: Timestamp) -> Option<Duration> {
        self.by_batch.values().filter_map(|tuner| tuner.budget.as_ref()?.time_left(now)).min()
    }
}

impl Tuner {
    fn insert(&mut self, entry: &JobEntry) {
        let job = &entry.job;
        self.count(entry, 1);
        let outcome = self.runs.as_mut().map(|runs| runs.see_job(job));
        if let Some(search) = &mut self.search {
            search.see_job(job, outcome);
        }
    }

    /// Adds the job to the sums if `sign` is 1, and takes it out if `sign` is -1.
    fn count(&mut self, entry: &JobEntry, sign: i64) {
        if entry.job.finished_at().is_none() {
            self.unfinished += sign;
        }
        if let Some(budget) = &mut self.budget {
            budget.count(entry, sign);
        }
    }
}
