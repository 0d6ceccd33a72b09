//! The limits on the number of jobs that prepare at once.

use std::cmp::Reverse;

use trainyard_model::SchedulingSpec;

use crate::node::{NodeEntry, PreparationStatus, PreparingJob};
use crate::node_table::NodeTable;
use crate::queue::{PreparationGroup, ShapeQueue};
use crate::rank::QueueKey;

#[derive(Clone, Copy, Debug)]
pub struct PreparationCaps {
    /// The cap for a sweep. It is raised to two jobs for each node, and to as many as could run at once.
    pub of_sweep: usize,
    /// The cap for one owner on one node. It is raised to the number of that node's slots.
    pub of_owner: usize,
    /// The cap, for one owner on one node, on jobs with a `wait_for` line that has yet to succeed.
    pub waiting: usize,
}

impl Default for PreparationCaps {
    fn default() -> Self {
        Self { of_sweep: 16, of_owner: 64, waiting: 256 }
    }
}

/// The cap that keeps a job from preparing, with the number of jobs that are in its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CapReached {
    Sweep(usize),
    Owner(usize),
    Waiting(usize),
}

/// A job that wants to prepare.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub(crate) key: QueueKey,
    pub(crate) scheduling: &'a SchedulingSpec,
    pub(crate) group: PreparationGroup,
}

impl PreparingJob {
    pub(super) fn key(&self) -> QueueKey {
        QueueKey { priority: Reverse(self.scheduling.priority), job: self.job }
    }

    fn may_be_waiting(&self) -> bool {
        match self.status {
            PreparationStatus::Working => !self.scheduling.has_no_wait_for,
            PreparationStatus::Waiting { .. } => true,
            PreparationStatus::Ready | PreparationStatus::Leaving => false,
        }
    }
}

pub(super) fn preparing_of<'a>(entry: &'a NodeEntry, owner: &'a str) -> impl Iterator<Item = &'a PreparingJob> + Clone {
    entry.snapshot.preparing.iter().filter(move |job| job.scheduling.owner == owner)
}

impl PreparationCaps {
    pub(super) fn owner_cap_on(self, entry: &NodeEntry) -> usize {
        // A cluster's slots say nothing about its login node, where the jobs prepare.
        if entry.is_cluster() { self.of_owner } else { self.of_owner.max(entry.node().settings.max_parallel) }
    }

    pub(crate) fn check_sweep(self, nodes: &NodeTable, shape: &ShapeQueue, job: Candidate<'_>) -> Option<CapReached> {
        let sweep = job.group.sweep?;
        let is_ahead = |other: &&PreparingJob| {
            let waits_for_the_same = matches!(other.status, PreparationStatus::Waiting { is_shared: true, .. });
            other.sweep == Some(sweep)
                && (other.is_progressing() || waits_for_the_same)
                && other.key() < job.key
                && other.scheduling.needs == job.scheduling.needs
        };
        let usable = nodes.up_among(&shape.eligible_nodes);
        let ahead = usable.ones().flat_map(|index| &nodes[index].snapshot.preparing).filter(is_ahead).count();
        let could_run: usize =
            usable.ones().map(|index| nodes[index].most_at_once(&job.scheduling.needs.amounts)).sum();
        let cap = self.of_sweep.max(2 * usable.count_ones(..)).max(could_run);
        (ahead >= cap).then_some(CapReached::Sweep(ahead))
    }

    /// A job that `could_start` as soon as it is ready may exceed the cap by half.
    pub(crate) fn check_owner(self, entry: &NodeEntry, job: Candidate<'_>, could_start: bool) -> Option<CapReached> {
        let cap = self.owner_cap_on(entry);
        let own = preparing_of(entry, &job.scheduling.owner);
        let progressing = own.clone().filter(|other| other.is_progressing());
        let ahead = progressing.clone().filter(|other| other.key() < job.key).count();
        let progressing = progressing.count();
        let has_place = ahead < cap || (could_start && progressing < cap + cap.div_ceil(2));
        // The jobs that leave are processes too, until they have gone.
        let leaving = own.clone().filter(|other| other.status == PreparationStatus::Leaving).count();
        if !has_place || leaving >= cap {
            return Some(CapReached::Owner(progressing + leaving));
        }

        let mut waiting = own.filter(|other| other.may_be_waiting());
        let count = waiting.clone().count();
        let is_crowded = job.group.has_wait_for && count >= self.waiting;
        let is_blocked = is_crowded && waiting.any(|other| other.scheduling.priority >= job.scheduling.priority);
        is_blocked.then_some(CapReached::Waiting(count))
    }
}
