//! The index of unfinished jobs. It holds the whole record of each job that is on a node, and only counts the queued
//! ones, of which there may be hundreds of thousands.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::job::AttemptPart;
use trainyard_model::{JobId, NodeName};

use crate::store::JobEntry;

#[derive(Default)]
pub(super) struct LiveJobs {
    /// The jobs that have an attempt on a node.
    active: BTreeMap<JobId, JobEntry>,
    by_node: BTreeMap<NodeName, BTreeSet<JobId>>,
    /// How many jobs each owner has in the state `queued`.
    queued: BTreeMap<String, usize>,
}

impl LiveJobs {
    /// A finished job leaves no trace.
    pub(super) fn insert(&mut self, entry: JobEntry) {
        let job = &entry.job;
        if job.is_queued() {
            *self.queued.entry(job.owner.clone()).or_default() += 1;
        }
        if let Some(attempt) = job.active_lead() {
            self.by_node.entry(attempt.node.clone()).or_default().insert(job.id);
            self.active.insert(job.id, entry);
        }
    }

    /// `entry` must be as it was inserted.
    pub(super) fn remove(&mut self, entry: &JobEntry) {
        let job = &entry.job;
        if job.is_queued()
            && let Some(queued) = self.queued.get_mut(&job.owner)
        {
            *queued = queued.saturating_sub(1);
        }
        self.active.remove(&job.id);
        if let Some(attempt) = job.active_lead()
            && let Some(jobs) = self.by_node.get_mut(&attempt.node)
        {
            jobs.remove(&job.id);
        }
    }

    /// Returns the job if it is on a node.
    pub(super) fn get(&self, id: JobId) -> Option<&JobEntry> {
        self.active.get(&id)
    }

    /// Returns the jobs that are on any node, by id.
    pub(super) fn active(&self) -> impl ExactSizeIterator<Item = &JobEntry> {
        self.active.values()
    }

    /// Returns the active attempts on `node`, each with its job.
    pub(super) fn on_node(&self, node: &NodeName) -> impl Iterator<Item = (&JobEntry, &AttemptPart)> + use<'_> {
        let entries = self.by_node.get(node).into_iter().flatten().filter_map(|id| self.active.get(id));
        entries.filter_map(|entry| Some((entry, entry.job.active_lead()?)))
    }

    pub(super) fn has_any_on(&self, node: &NodeName) -> bool {
        self.on_node(node).next().is_some()
    }

    /// Returns the owners who have queued jobs, each with the number of those.
    pub(super) fn queued_by_owner(&self) -> impl Iterator<Item = (&str, usize)> {
        self.queued.iter().map(|(owner, &queued)| (owner.as_str(), queued)).filter(|&(_, queued)| queued > 0)
    }

    pub(super) fn queued_count(&self) -> usize {
        self.queued.values().sum()
    }

    /// Returns whether every job has finished.
    pub(super) fn is_empty(&self) -> bool {
        self.active.is_empty() && self.queued_by_owner().next().is_none()
    }
}
