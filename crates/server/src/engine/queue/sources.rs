//! The jobs of `each` that wait for their source. Unlike a dependency, a source holds back only some jobs of a batch.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::job::{Batch, StateName};
use trainyard_model::spec::Sweep;
use trainyard_model::{JobId, Selector, WaitKind, WaitReason};
use trainyard_scheduler::QueuedJob;

use crate::store::{self, Store};

#[derive(Default)]
pub(super) struct Sources {
    /// One for each batch that has `each` and unfinished jobs, by its first job.
    by_batch: BTreeMap<JobId, BatchSources>,
    ended: Vec<EndedSource>,
}

struct BatchSources {
    batch: Batch,
    sweep: Sweep,
    /// The sources whose jobs may not start yet.
    awaited: BTreeSet<JobId>,
    /// The jobs of those that are not held, by source and id.
    parked: BTreeMap<(JobId, JobId), QueuedJob>,
}

/// A source that has ended, and whose jobs have yet to be released or ended.
pub(crate) struct EndedSource {
    pub(crate) source: JobId,
    pub(crate) dependent: Batch,
    pub(crate) jobs: Vec<JobId>,
}

impl BatchSources {
    fn awaited_by(&self, job: JobId) -> Option<JobId> {
        let (source, _) = self.sweep.source_at(job.0 - self.batch.first.0)?.ends()?;
        self.awaited.contains(&source).then_some(source)
    }

    fn ended(&self, source: JobId) -> EndedSource {
        let jobs = jobs_of(self.batch, &self.sweep, &Selector::Id(source));
        EndedSource { source, dependent: self.batch, jobs }
    }
}

/// Returns the jobs of `batch` that have this source.
pub(crate) fn jobs_of(batch: Batch, sweep: &Sweep, source: &Selector) -> Vec<JobId> {
    sweep.positions_of(source).into_iter().map(|position| JobId(batch.first.0 + position)).collect()
}

impl Sources {
    pub(super) fn open(&mut self, batch: Batch, sweep: &Sweep, store: &Store) -> Result<(), store::Error> {
        if sweep.each.is_empty() {
            return Ok(());
        }
        let mut sources =
            BatchSources { batch, sweep: sweep.clone(), awaited: BTreeSet::new(), parked: BTreeMap::new() };
        for range in sweep.sources().iter().filter_map(Selector::ends) {
            for (source, is_finished) in store.ids_not_in_state(range, StateName::Succeeded)? {
                sources.awaited.insert(source);
                if is_finished {
                    self.ended.push(sources.ended(source));
                }
            }
        }
        self.by_batch.insert(batch.first, sources);
        Ok(())
    }

    /// Keeps the job if it has to wait for its source, and returns it otherwise.
    pub(super) fn park(&mut self, batch: Batch, queued_job: QueuedJob) -> Option<QueuedJob> {
        if let Some(sources) = self.by_batch.get_mut(&batch.first)
            && let Some(source) = sources.awaited_by(queued_job.job)
        {
            sources.parked.insert((source, queued_job.job), queued_job);
            return None;
        }
        Some(queued_job)
    }

    pub(super) fn remove(&mut self, batch: Batch, job: JobId) {
        if let Some(sources) = self.by_batch.get_mut(&batch.first)
            && let Some(source) = sources.awaited_by(job)
        {
            sources.parked.remove(&(source, job));
        }
    }

    pub(super) fn job_finished(&mut self, job: JobId) {
        let waiting = self.by_batch.values().filter(|sources| sources.awaited.contains(&job));
        self.ended.extend(waiting.map(|sources| sources.ended(job)));
    }

    pub(super) fn pop_ended(&mut self) -> Option<EndedSource> {
        self.ended.pop()
    }

    /// Stops waiting for the source, and returns its parked jobs.
    pub(super) fn release(&mut self, ended: &EndedSource) -> Vec<QueuedJob> {
        let Some(sources) = self.by_batch.get_mut(&ended.dependent.first) else { return Vec::new() };
        sources.awaited.remove(&ended.source);
        ended.jobs.iter().filter_map(|&job| sources.parked.remove(&(ended.source, job))).collect()
    }

    /// Drops a batch whose jobs have all finished.
    pub(super) fn forget(&mut self, batch: JobId) {
        self.by_batch.remove(&batch);
    }

    pub(super) fn waiting_reason(&self, batch: Batch, job: JobId) -> Option<WaitReason> {
        let source = self.by_batch.get(&batch.first)?.awaited_by(job)?;
        Some(WaitReason::new(WaitKind::After, format!("needs job {source} to end first")))
    }
}
