//! Which batches wait for which jobs, by `after` and `input`. A batch is the jobs of one submit, and goes by its first.
//!
//! A dependency is a range of job ids, with a count of those that are unfinished. So waiting for a sweep of any size
//! costs one entry, and the end of a job reads nothing from the store.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::job::{Batch, StateName};
use trainyard_model::{JobId, Selector, WaitKind, WaitReason};

use crate::engine::JobRange;
use crate::store::{self, DependencyStatus};

#[derive(Default)]
pub(super) struct DependencyGraph {
    /// For each batch, the ranges that have yet to succeed.
    unmet: BTreeMap<JobId, BTreeSet<JobRange>>,
    awaited: BTreeMap<JobRange, AwaitedRange>,
    /// The keys of `awaited` that hold more than one job. The others are found without a search.
    wide_ranges: BTreeSet<JobRange>,
    failed: Vec<FailedDependency>,
}

struct AwaitedRange {
    unfinished: u32,
    dependents: Vec<Batch>,
}

/// A batch that can never start, since a job that it comes after has not succeeded.
#[derive(Debug, PartialEq)]
pub(crate) struct FailedDependency {
    pub(crate) dependent: Batch,
    pub(crate) cause: JobId,
    /// How `cause` has ended.
    pub(crate) state: StateName,
}

impl DependencyGraph {
    /// Makes `dependent` wait for `range`. `read_outcome` is called only if no other batch waits for that already.
    pub(super) fn add(
        &mut self,
        dependent: Batch,
        range: JobRange,
        read_outcome: impl FnOnce() -> Result<DependencyStatus, store::Error>,
    ) -> Result<(), store::Error> {
        if let Some(awaited) = self.awaited.get_mut(&range) {
            awaited.dependents.push(dependent);
        } else {
            match read_outcome()? {
                DependencyStatus { unsuccessful: Some((cause, state)), .. } => {
                    self.failed.push(FailedDependency { dependent, cause, state });
                }
                DependencyStatus { unfinished: 0, .. } => return Ok(()),
                DependencyStatus { unfinished, .. } => {
                    self.awaited.insert(range, AwaitedRange { unfinished, dependents: vec![dependent] });
                    if range.0 != range.1 {
                        self.wide_ranges.insert(range);
                    }
                }
            }
        }
        self.unmet.entry(dependent.first).or_default().insert(range);
        Ok(())
    }

    /// Takes in the end of a job, and returns the batches that have one dependency fewer now.
    pub(super) fn job_finished(&mut self, job: JobId, state: StateName) -> Vec<Batch> {
        let wide = self.wide_ranges.iter().take_while(|(first, _)| *first <= job).filter(|(_, last)| job <= *last);
        let ranges: Vec<_> = wide.copied().chain([(job, job)]).collect();
        let has_succeeded = state.has_ended_well();
        let mut advanced = Vec::new();
        for range in ranges {
            let Some(awaited) = self.awaited.get_mut(&range) else { continue };
            awaited.unfinished -= 1;
            if has_succeeded && awaited.unfinished > 0 {
                continue;
            }
            let dependents = std::mem::take(&mut awaited.dependents);
            self.awaited.remove(&range);
            self.wide_ranges.remove(&range);
            for dependent in dependents {
                if !has_succeeded {
                    self.failed.push(FailedDependency { dependent, cause: job, state });
                } else if let Some(unmet) = self.unmet.get_mut(&dependent.first) {
                    unmet.remove(&range);
                    advanced.push(dependent);
                }
            }
        }
        advanced
    }

    pub(super) fn pop_failed(&mut self) -> Option<FailedDependency> {
        self.failed.pop()
    }

    pub(super) fn blocks(&self, batch: JobId) -> bool {
        self.unmet.get(&batch).is_some_and(|unmet| !unmet.is_empty())
    }

    /// Drops a batch whose jobs have all finished.
    pub(super) fn forget(&mut self, batch: JobId) {
        self.unmet.remove(&batch);
    }

    pub(super) fn waiting_reason(&self, batch: JobId) -> Option<WaitReason> {
        let unmet = self.unmet.get(&batch)?;
        let &(first, last) = unmet.first()?;
        let unfinished = self.awaited.get(&(first, last)).map_or(0, |awaited| awaited.unfinished);
        let jobs = match Selector::between(first, last) {
            Selector::Id(id) => format!("job {id}"),
            range => format!("jobs {range} ({unfinished} unfinished)"),
        };
        let others = if unmet.len() > 1 { format!(" and {} more", unmet.len() - 1) } else { String::new() };
        Some(WaitReason::new(WaitKind::After, format!("needs {jobs}{others} to succeed first")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEPENDENT: Batch = Batch { first: JobId(9), last: JobId(9), is_dependent: true };

    /// Makes [`DEPENDENT`] wait for ranges in which no job has finished.
    fn waiting_for(ranges: &[(u32, u32)]) -> DependencyGraph {
        let mut dependencies = DependencyGraph::default();
        for &(first, last) in ranges {
            let outcome = DependencyStatus { unfinished: last - first + 1, ..DependencyStatus::default() };
            dependencies.add(DEPENDENT, (JobId(first), JobId(last)), || Ok(outcome)).unwrap();
        }
        dependencies
    }

    #[test]
    fn a_batch_is_blocked_until_every_job_of_every_range_has_succeeded() {
        let mut dependencies = waiting_for(&[(1, 2), (2, 2), (4, 4)]);
        let reason = dependencies.waiting_reason(DEPENDENT.first).unwrap();
        assert_eq!(reason.summary, "needs jobs 1-2 (2 unfinished) and 2 more to succeed first");
        for job in [2, 3, 4, 1] {
            assert!(dependencies.blocks(DEPENDENT.first), "before job {job}");
            dependencies.job_finished(JobId(job), StateName::Succeeded);
        }
        assert!(!dependencies.blocks(DEPENDENT.first) && dependencies.pop_failed().is_none());
    }

    #[test]
    fn the_first_failure_in_a_range_fails_its_dependents_once_and_they_stay_blocked() {
        let mut dependencies = waiting_for(&[(1, 3)]);
        dependencies.job_finished(JobId(2), StateName::Failed);
        dependencies.job_finished(JobId(3), StateName::Cancelled);
        let failed = FailedDependency { dependent: DEPENDENT, cause: JobId(2), state: StateName::Failed };
        assert_eq!([dependencies.pop_failed(), dependencies.pop_failed()], [Some(failed), None]);
        assert!(dependencies.blocks(DEPENDENT.first));
    }

    #[test]
    fn a_range_that_has_succeeded_already_blocks_nothing() {
        let mut dependencies = DependencyGraph::default();
        dependencies.add(DEPENDENT, (JobId(1), JobId(3)), || Ok(DependencyStatus::default())).unwrap();
        assert!(!dependencies.blocks(DEPENDENT.first));
    }
}
