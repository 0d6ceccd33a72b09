//! What a pass comes to: its decisions, and what it has reserved for the jobs that are first in line.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use trainyard_model::card::Gpu;
use trainyard_model::job::Loan;
use trainyard_model::{Amounts, Duration, JobId, NodeName, SchedulingSpec, Timestamp};

use crate::capacity::{Capacity, ResourceClaim};
use crate::displacement::Displacement;
use crate::node_table::NodeTable;
use crate::quota::Tenure;
use crate::rank::Rank;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The job gets a slot and these cards.
    Start { job: JobId, node: NodeName, gpus: Vec<Gpu>, loan: Option<Loan> },
    /// The job goes to this node, and gets nothing yet.
    Prepare { job: JobId, node: NodeName },
    /// The job should go back in line and prepare anew: another node has room, or another job needs its place.
    Recall(JobId),
    /// The running job is to be stopped now, to make way for the other.
    Preempt { job: JobId, by: JobId },
    /// What the job has borrowed is kept for another job now, or for none and so is its own.
    ChangeLoan(JobId, Option<Loan>),
}

/// On what terms a job starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenancy {
    /// It takes what is reserved only if it ends in time.
    Ordinary,
    /// It takes what is reserved, and is displaced when that is needed.
    UntilNeeded,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PassPlan {
    /// The reservation on each node that has one.
    pub(crate) reservations: BTreeMap<usize, Reservation>,
    pub(crate) displacements: Vec<Displacement>,
    /// For a waiting job, one that it may not displace yet, and until when.
    pub(crate) respites: BTreeMap<JobId, (JobId, Timestamp)>,
    pub(crate) quota_holds: Vec<QuotaHold>,
    /// When a job may have to be recalled or displaced, though nothing else has happened.
    pub(crate) expires_at: Option<Timestamp>,
}

/// A reservation is booked like an attempt, for all jobs but those that would end before it is needed.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub(crate) rank: Rank,
    pub(crate) wanted: Amounts,
    pub(crate) claim: ResourceClaim,
    pub(crate) until: Option<Timestamp>,
}

/// The part of `gpus_per_user` that an owner's later jobs must leave for an earlier one.
#[derive(Clone, Debug)]
pub(crate) struct QuotaHold {
    pub(crate) rank: Rank,
    pub(crate) owner: usize,
    pub(crate) tenure: Tenure,
    pub(crate) gpus: u16,
}

impl Reservation {
    /// Returns for how long another job may use what is reserved.
    pub(crate) fn backfill_window(&self, now: Timestamp) -> Option<Duration> {
        self.until.map(|until| until.since(now))
    }
}

impl PassPlan {
    pub(crate) fn expire_by(&mut self, time: Timestamp) {
        self.expires_at = Some(self.expires_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub(crate) fn displacement_for(&self, job: JobId) -> Option<&Displacement> {
        self.displacements.iter().find(|displacement| displacement.rank.job == job)
    }

    /// Returns what a job may use on a node, if it keeps that for `span` at most.
    pub(crate) fn usable_capacity<'a>(
        &self,
        nodes: &'a NodeTable,
        index: usize,
        span: Option<Duration>,
        now: Timestamp,
    ) -> Cow<'a, Capacity> {
        let mut capacity = Cow::Borrowed(&nodes[index].free);
        if let Some(reservation) = self.reservations.get(&index)
            && (span.is_none() || span > reservation.backfill_window(now))
        {
            capacity.to_mut().keep(&reservation.claim);
        }
        for displacement in self.displacements.iter().filter(|displacement| displacement.node == index) {
            capacity.to_mut().keep(&displacement.hold);
        }
        capacity
    }

    /// Of the nodes in `among` where the job may start now, returns the one that it spoils least for larger jobs. A
    /// cluster comes last, since the job may have to wait there.
    pub(crate) fn best_node(
        &self,
        nodes: &NodeTable,
        among: &FixedBitSet,
        scheduling: &SchedulingSpec,
        now: Timestamp,
    ) -> Option<usize> {
        let amounts = scheduling.needs.amounts;
        let rating = |index: usize| {
            let usable = self.usable_capacity(nodes, index, scheduling.span, now);
            if !usable.fits(&amounts) {
                return None;
            }
            let entry = &nodes[index];
            let is_reserved = self.reservations.contains_key(&index);
            let jobs = entry.snapshot.allocations.len();
            Some((entry.is_cluster(), is_reserved, usable.fragmentation(&amounts), jobs, &entry.node().name, index))
        };
        nodes.fitting(among, amounts).filter_map(rating).min().map(|(.., index)| index)
    }
}
