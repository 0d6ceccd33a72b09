//! Which batches wait for the best job of a sweep. Such a *contest* is over when all of its jobs have ended, in whatever
//! way. Its batches stay blocked until the engine has pinned the winner.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::job::Batch;
use trainyard_model::{JobId, Selector, WaitKind, WaitReason};

use crate::engine::JobRange;
use crate::store::{self, Store};

#[derive(Default)]
pub(super) struct Contests {
    /// For each batch, the contests whose winners it lacks.
    unmet: BTreeMap<JobId, BTreeSet<JobRange>>,
    /// Each with the number of its unfinished jobs, and the batches that wait for it.
    open: BTreeMap<JobRange, (u32, Vec<Batch>)>,
    ended: Vec<EndedContest>,
}

pub(crate) struct EndedContest {
    pub(crate) jobs: JobRange,
    pub(crate) dependents: Vec<Batch>,
}

impl Contests {
    pub(super) fn add(&mut self, dependent: Batch, jobs: JobRange, store: &Store) -> Result<(), store::Error> {
        self.unmet.entry(dependent.first).or_default().insert(jobs);
        if let Some((_, dependents)) = self.open.get_mut(&jobs) {
            dependents.push(dependent);
            return Ok(());
        }
        match store.dependency_status(jobs)?.unfinished {
            0 => self.ended.push(EndedContest { jobs, dependents: vec![dependent] }),
            unfinished => {
                self.open.insert(jobs, (unfinished, vec![dependent]));
            }
        }
        Ok(())
    }

    pub(super) fn job_finished(&mut self, job: JobId) {
        let ended = self.open.extract_if(..=(job, JobId(u32::MAX)), |&(_, last), (unfinished, _)| {
            *unfinished -= u32::from(job <= last);
            *unfinished == 0
        });
        self.ended.extend(ended.map(|(jobs, (_, dependents))| EndedContest { jobs, dependents }));
    }

    pub(super) fn pop_ended(&mut self) -> Option<EndedContest> {
        self.ended.pop()
    }

    pub(super) fn meet(&mut self, batch: JobId, jobs: JobRange) {
        if let Some(unmet) = self.unmet.get_mut(&batch) {
            unmet.remove(&jobs);
        }
    }

    pub(super) fn blocks(&self, batch: JobId) -> bool {
        self.unmet.get(&batch).is_some_and(|unmet| !unmet.is_empty())
    }

    /// Drops a batch whose jobs have all finished.
    pub(super) fn forget(&mut self, batch: JobId) {
        self.unmet.remove(&batch);
    }

    pub(super) fn waiting_reason(&self, batch: JobId) -> Option<WaitReason> {
        let &(first, last) = self.unmet.get(&batch)?.first()?;
        let unfinished = self.open.get(&(first, last)).map_or(0, |&(unfinished, _)| unfinished);
        let jobs = Selector::between(first, last);
        let summary =
            format!("needs the best of jobs {jobs}, which is known when all have ended ({unfinished} unfinished)");
        Some(WaitReason::new(WaitKind::After, summary))
    }
}
