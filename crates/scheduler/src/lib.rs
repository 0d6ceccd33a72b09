//! Decides which job starts where. State in, decisions out: no I/O and no clock. `docs/scheduling.md` has the policy.
//!
//! The [`Scheduler`] is told of each change to a node or the queue, and keeps what follows from it. So a pass costs
//! what the shapes of request and the nodes cost, however many jobs wait.

mod eligible;
mod explain;
mod guests;
mod host;
mod hosts;
mod ledger;
mod outlook;
mod pass;
mod queue;
mod rank;
mod room;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeMap;

pub use explain::{Verdict, never_fits};
pub use guests::{Caps, Guest, GuestStatus};
pub use host::{Holder, NodeState};
use hosts::Hosts;
use ledger::Ledger;
pub use ledger::{Balance, Spent};
pub use pass::Decision;
use pass::Plan;
use queue::Queue;
pub use queue::{Party, Step, Ticket};
pub use room::Vacancy;
use trainyard_model::{JobId, NodeName, Timestamp};

#[derive(Clone, Debug, Default)]
pub struct Scheduler {
    hosts: Hosts,
    queue: Queue,
    ledger: Ledger,
    gpus_per_user: Option<u32>,
    caps: Caps,
    /// For each owner, the last job that has been given a turn to try its `wait_for` line.
    turns: BTreeMap<usize, rank::Place>,
    /// What the last pass has kept for whom.
    plan: Plan,
}

impl Scheduler {
    /// Adds a node, or replaces all that is known of it.
    pub fn set_node(&mut self, state: NodeState, now: Timestamp) {
        let (at, before) = self.hosts.replace(state);
        let host = &self.hosts[at];
        before.iter().flat_map(host::Host::meters).for_each(|meter| self.ledger.close(meter, now));
        host.meters().for_each(|meter| self.ledger.open(meter, now));
        if before.as_ref().is_none_or(|before| !before.suits_the_same_jobs_as(host)) {
            self.queue.review(at, before.as_ref().map(|before| &*before.state.node), &self.hosts);
        }
    }

    pub fn set_gpus_per_user(&mut self, limit: Option<u32>) {
        self.gpus_per_user = limit;
    }

    pub fn set_caps(&mut self, caps: Caps) {
        self.caps = caps;
    }

    pub fn insert(&mut self, ticket: &Ticket) {
        self.queue.insert(ticket, self.ledger.enter(&ticket.terms.owner), &self.hosts);
    }

    pub fn remove(&mut self, ticket: &Ticket) {
        self.queue.remove(ticket, self.ledger.enter(&ticket.terms.owner));
    }

    /// Charges its owner for an attempt that held its cards on `node` until `end`. Gives their new total, to be kept.
    pub fn charge(&mut self, node: &NodeName, holder: &Holder, end: Timestamp) -> Option<Spent> {
        Some(self.ledger.charge(self.hosts.named(node)?.meter(holder)?, end))
    }

    pub fn restore(&mut self, owner: &str, spent: Spent) {
        self.ledger.restore(owner, spent);
    }

    pub fn balances(&self, now: Timestamp) -> impl Iterator<Item = (&str, Balance)> {
        self.ledger.balances(now)
    }

    /// When another pass is due, even if nothing changes.
    pub fn next_pass(&self) -> Option<Timestamp> {
        self.plan.expires
    }

    pub fn vacancy(&self, node: &NodeName) -> Option<Vacancy> {
        self.hosts.named(node).map(|host| host.room.vacancy())
    }

    /// The job for which the card at this place in the node's list is kept.
    pub fn kept_for(&self, node: &NodeName, card: usize) -> Option<JobId> {
        let reservation = self.plan.reservations.get(&self.hosts.position(node)?)?;
        reservation.claim.cards.contains(&card).then_some(reservation.rank.job)
    }
}
