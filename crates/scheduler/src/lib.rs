//! Decides which job starts where. State goes in and decisions come out, with no I/O and no clock.
//! `docs/scheduling.md` and `docs/preemption.md` have the policy.
//!
//! The [`Scheduler`] is told of each change to a node or the queue, and keeps what follows from it. So a pass costs
//! what the shapes of request, the owners and the nodes cost, however many jobs wait. Waiting reasons are worked out
//! from the last pass when someone asks, and an estimated start from a copy of the scheduler.
//!
//! Throughout, a node goes by its index in the `NodeTable`, an owner by their index in the `Ledger`, and a card by its
//! index in its node's list.

mod capacity;
mod displacement;
mod estimate;
mod explain;
mod filter;
mod ledger;
mod node;
mod node_table;
mod pass;
mod plan;
mod preparation;
mod queue;
mod quota;
mod rank;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::{BTreeMap, BTreeSet};

pub use capacity::FreeCapacity;
pub use explain::{Explanation, never_fits};
use ledger::Ledger;
pub use ledger::{Balance, Spent};
pub use node::{Allocation, NodeSnapshot, PreparationStatus, PreparingJob, Work};
use node_table::NodeTable;
pub use plan::Decision;
use plan::PassPlan;
pub use preparation::PreparationCaps;
use queue::Queue;
pub use queue::{NextStep, PreparationGroup, QueuedJob};
use rank::QueueKey;
use trainyard_model::{JobId, Limits, NodeName, Timestamp};

#[derive(Clone, Debug, Default)]
pub struct Scheduler {
    nodes: NodeTable,
    queue: Queue,
    ledger: Ledger,
    limits: Limits,
    caps: PreparationCaps,
    /// For each owner, the last job that has been given a turn to try its `wait_for` line.
    last_turns: BTreeMap<usize, QueueKey>,
    /// For each displaced job, the job that it has made way for, while that still waits. Until then it borrows nothing,
    /// since a stop that changes who is first in line could otherwise be repeated for ever.
    made_way_for: BTreeMap<JobId, JobId>,
    /// The jobs that have left the queue since the last pass.
    left_queue: BTreeSet<JobId>,
    /// What the last pass has reserved for whom.
    plan: PassPlan,
}

impl Scheduler {
    /// Adds a node, or replaces all that is known of it.
    pub fn set_node(&mut self, snapshot: NodeSnapshot, now: Timestamp) {
        let (index, before) = self.nodes.replace(snapshot);
        let after = &self.nodes[index];
        for meter in before.iter().flat_map(node::NodeEntry::meters) {
            self.ledger.close(meter, now);
        }
        for meter in after.meters() {
            self.ledger.open(meter, now);
        }
        if before.as_ref().is_none_or(|before| !before.suits_the_same_jobs_as(after)) {
            self.queue.on_node_changed(index, before.as_ref().map(node::NodeEntry::node), &self.nodes);
        }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    pub fn set_caps(&mut self, caps: PreparationCaps) {
        self.caps = caps;
    }

    pub fn insert(&mut self, job: &QueuedJob) {
        self.left_queue.remove(&job.job);
        self.queue.insert(job, self.ledger.find_or_add(&job.scheduling.owner), &self.nodes);
    }

    pub fn remove(&mut self, job: &QueuedJob) {
        self.made_way_for.retain(|_, waiting| *waiting != job.job);
        self.left_queue.insert(job.job);
        self.queue.remove(job, self.ledger.find_or_add(&job.scheduling.owner));
    }

    /// Charges the owner of an attempt that held its cards on `node` until `end`. Returns their new total, to be saved.
    pub fn charge(&mut self, node: &NodeName, allocation: &Allocation, end: Timestamp) -> Option<Spent> {
        Some(self.ledger.charge(self.nodes.named(node)?.meter(allocation)?, end))
    }

    /// Sets an owner's total to one that was saved.
    pub fn restore(&mut self, owner: &str, spent: Spent) {
        self.ledger.restore(owner, spent);
    }

    pub fn balances(&self, now: Timestamp) -> impl Iterator<Item = (&str, Balance)> {
        self.ledger.balances(now)
    }

    /// Returns when another pass is due, even if nothing changes.
    pub fn next_pass(&self) -> Option<Timestamp> {
        self.plan.expires_at
    }

    pub fn free_capacity(&self, node: &NodeName) -> Option<FreeCapacity> {
        self.nodes.named(node).map(|entry| entry.free.free_capacity())
    }

    /// Returns the job for which the card at this index in the node's list is reserved.
    pub fn kept_for(&self, node: &NodeName, card: usize) -> Option<JobId> {
        let index = self.nodes.index_of(node)?;
        let displacing = self.plan.displacements.iter().filter(|it| it.node == index).map(|it| (it.rank, &it.claim));
        let reserving = self.plan.reservations.get(&index).map(|it| (it.rank, &it.claim));
        displacing.chain(reserving).find(|(_, claim)| claim.cards.contains(&card)).map(|(rank, _)| rank.job)
    }
}
