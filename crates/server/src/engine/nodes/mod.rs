//! The nodes: what is on record of each, what its agent last reported, and who has yet to hear of a change.
//!
//! Silence is not death. A node whose agent is out of touch gets no more jobs, and keeps those that it has.

mod admin;
mod bookings;
mod cooldowns;
mod faults;
mod live_node;
mod reports;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) use bookings::booking_of;
pub(super) use live_node::LiveNode;
use trainyard_model::job::AttemptPart;
use trainyard_model::node::Node;
use trainyard_model::sync::AttemptReport;
use trainyard_model::{NodeName, SubmitHost, Timestamp};

use crate::Error;
use crate::store::NodeRecord;

pub(super) struct Nodes {
    by_name: BTreeMap<NodeName, LiveNode>,
    /// The node of the agent in this process.
    own: Option<NodeName>,
    /// The nodes of which the scheduler has an outdated picture.
    stale: BTreeSet<NodeName>,
    /// The nodes whose orders the open transaction may have changed.
    changed: BTreeSet<NodeName>,
    /// When the next `foreign_cooldown` ends, for each node that has a card cooling down.
    cooldown_ends: BTreeMap<NodeName, Timestamp>,
    /// For each stopped node that waits for a job's checkpoint, when the first such wait ends.
    wait_ends: BTreeMap<NodeName, Timestamp>,
}

impl Nodes {
    pub(super) fn new(own: Option<NodeName>) -> Self {
        Self {
            by_name: BTreeMap::new(),
            own,
            stale: BTreeSet::new(),
            changed: BTreeSet::new(),
            cooldown_ends: BTreeMap::new(),
            wait_ends: BTreeMap::new(),
        }
    }

    /// Goes back to the stored records. What agents have reported is kept, since no rollback makes it untrue.
    pub(super) fn reload(&mut self, records: Vec<NodeRecord>, now: Timestamp) {
        let mut known = std::mem::take(&mut self.by_name);
        self.changed.clear();
        for stored in records {
            let name = stored.node.name.clone();
            let mut node = known.remove(&name).unwrap_or_else(|| LiveNode::new(stored.clone()));
            node.record = NodeRecord { node: node.record.node, last_seen: node.record.last_seen, ..stored };
            self.by_name.insert(name.clone(), node);
            self.refresh_offer(&name, now);
        }
    }

    pub(super) fn get(&self, name: &NodeName) -> Option<&LiveNode> {
        self.by_name.get(name)
    }

    pub(super) fn require(&self, name: &NodeName) -> Result<&LiveNode, Error> {
        self.get(name).ok_or_else(|| no_such_node(name))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &LiveNode> {
        self.by_name.values()
    }

    /// Returns the nodes that have not been removed.
    pub(super) fn listed(&self) -> impl Iterator<Item = &LiveNode> {
        self.all().filter(|node| !node.is_removed())
    }

    /// Returns the name of the node whose agent is in this process.
    pub(super) fn own_name(&self) -> Option<&NodeName> {
        self.own.as_ref()
    }

    pub(super) fn own(&self) -> Option<&LiveNode> {
        self.get(self.own.as_ref()?)
    }

    /// Returns whether the daemon's own host is its only node. Only then may a job fall back on the CPU, or be refused
    /// as too large.
    pub(super) fn is_standalone(&self) -> bool {
        self.own.is_some() && !self.listed().any(LiveNode::is_remote)
    }

    /// Returns the one node of a standalone daemon.
    pub(super) fn only_machine(&self) -> Option<&Node> {
        self.own().filter(|_| self.is_standalone()).map(LiveNode::offer)
    }

    /// Returns whether `node` has the files of the host that a job was submitted from.
    pub(super) fn has_files_of(&self, node: &Node, submit_host: &SubmitHost) -> bool {
        let filesystem = submit_host.filesystem_among(self.listed().map(LiveNode::offer));
        submit_host.is_seen_by(node, filesystem.as_ref())
    }

    /// Returns what the attempt's node last said of it.
    pub(super) fn report_of(&self, attempt: &AttemptPart) -> Option<&AttemptReport> {
        self.get(&attempt.node)?.report_of(attempt.id)
    }

    /// Notes that the node or its attempts have changed, so that both the scheduler and its agent are told.
    pub(super) fn mark_stale(&mut self, name: &NodeName) {
        self.stale.insert(name.clone());
        self.changed.insert(name.clone());
    }

    pub(super) fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Returns the nodes that the scheduler has to be told of, and counts them as told.
    pub(super) fn take_stale(&mut self) -> impl Iterator<Item = &LiveNode> {
        let names = std::mem::take(&mut self.stale);
        let by_name = &self.by_name;
        names.into_iter().filter_map(|name| by_name.get(&name))
    }

    /// Returns the nodes whose orders may differ since the last call.
    pub(super) fn take_changed(&mut self) -> BTreeSet<NodeName> {
        std::mem::take(&mut self.changed)
    }

    /// Returns the time until the scheduler has to be told of a change, if nothing else happens.
    pub(super) fn next_wake(&self, now: Timestamp) -> Option<Duration> {
        if self.has_stale() {
            return Some(Duration::ZERO);
        }
        self.cooldown_ends.values().chain(self.wait_ends.values()).min().map(|end| end.since(now).into())
    }

    /// Returns those of the stale nodes that are stopped, and whose agents would hear of a stop.
    pub(super) fn stale_and_stopped(&self) -> Vec<NodeName> {
        let stale = self.stale.iter().filter_map(|name| self.get(name));
        stale.filter(|node| node.is_connected && node.stop_act().is_some()).map(|node| node.name().clone()).collect()
    }

    /// Makes the node stale at that time.
    pub(super) fn look_again_at(&mut self, name: &NodeName, time: Option<Timestamp>) {
        match time {
            Some(time) => self.wait_ends.insert(name.clone(), time),
            None => self.wait_ends.remove(name),
        };
    }

    /// Frees the cards whose cooldown is over, and ends the waits for checkpoints that are.
    pub(super) fn advance_to(&mut self, now: Timestamp) {
        let mut ended: Vec<_> = self.cooldown_ends.extract_if(.., |_, end| *end <= now).collect();
        ended.extend(self.wait_ends.extract_if(.., |_, end| *end <= now));
        for (name, _) in ended {
            self.refresh_offer(&name, now);
        }
    }

    fn refresh_offer(&mut self, name: &NodeName, now: Timestamp) {
        match self.by_name.get_mut(name).and_then(|node| node.refresh_offer(now)) {
            Some(end) => self.cooldown_ends.insert(name.clone(), end),
            None => self.cooldown_ends.remove(name),
        };
        self.mark_stale(name);
    }
}

fn no_such_node(name: &NodeName) -> Error {
    Error::NotFound(format!("there is no node {name}; `trainyard nodes` lists them"))
}
