//! The nodes, and what admins do to them.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::access::{Act, Caller};
use trainyard_model::api::{NodeChange, NodeUpdate};
use trainyard_model::job::{Ending, Event};
use trainyard_model::node::{Gpus, Mode, Node, Overrides};
use trainyard_model::reading::Account;
use trainyard_model::spec::FieldErrors;
use trainyard_model::sync::{AttemptReport, Stamp};
use trainyard_model::{AttemptId, NodeName, Timestamp};
use trainyard_scheduler::{Holder, NodeState};

use super::{Engine, Work};
use crate::Error;
use crate::store::{self, NodeRecord};

pub(super) struct Member {
    pub(super) record: NodeRecord,
    /// The node as jobs get it.
    pub(super) offer: Node,
    /// Its agent is in touch.
    pub(super) connected: bool,
    /// Of its latest report.
    pub(super) stamp: Option<Stamp>,
    pub(super) attempts: Vec<AttemptReport>,
    pub(super) saved_at: Timestamp,
}

impl Member {
    pub(super) fn new(record: NodeRecord) -> Self {
        let (offer, saved_at) = (record.node.clone().offer(&record.overrides), record.last_seen);
        Self { record, offer, connected: false, stamp: None, attempts: Vec::new(), saved_at }
    }

    pub(super) fn renew_offer(&mut self) {
        self.offer = self.record.node.clone().offer(&self.record.overrides);
    }

    pub(super) fn seen(&self, attempt: AttemptId) -> Option<&AttemptReport> {
        self.attempts.iter().find(|seen| seen.id == attempt)
    }

    /// The attempts that run there, and that are not active here.
    pub(super) fn strays<'a>(&'a self, work: &Work) -> impl Iterator<Item = &'a AttemptReport> + use<'a> {
        let known: BTreeSet<_> = work.on(&self.offer.name).map(|(_, attempt)| attempt.id).collect();
        self.attempts.iter().filter(move |seen| seen.ending.is_none() && !known.contains(&seen.id))
    }

    /// A card is booked if either side thinks so: the server may have lost its database, the agent may not have heard.
    pub(super) fn state(&self, work: &Work) -> NodeState<'_> {
        let ours = work.on(&self.offer.name).filter(|(_, attempt)| attempt.ending.is_none()).map(|(entry, attempt)| {
            Holder { job: Some(entry.job.id), gpus: attempt.gpus.iter().map(|gpu| gpu.uuid.clone()).collect() }
        });
        let holders = ours.chain(self.strays(work).map(|seen| Holder { job: None, gpus: seen.gpus.clone() })).collect();
        NodeState { node: &self.offer, mode: self.record.mode, connected: self.connected, holders }
    }
}

/// Of the nodes that have not been removed.
pub(super) fn states<'a>(nodes: &'a BTreeMap<NodeName, Member>, work: &Work) -> impl Iterator<Item = NodeState<'a>> {
    nodes.values().filter(|member| member.record.mode != Mode::Removed).map(|member| member.state(work))
}

impl Engine {
    /// What agents have reported stays.
    pub(super) fn load_nodes(&mut self) -> Result<(), store::Error> {
        let records = self.store.nodes()?;
        let mut before = std::mem::take(&mut self.nodes);
        for saved in records {
            let mut member = before.remove(&saved.node.name).unwrap_or_else(|| Member::new(saved.clone()));
            member.record = NodeRecord { node: member.record.node, last_seen: member.record.last_seen, ..saved };
            member.renew_offer();
            self.nodes.insert(member.offer.name.clone(), member);
        }
        Ok(())
    }

    pub(super) fn member(&self, name: &NodeName) -> Result<&Member, Error> {
        self.nodes.get(name).ok_or_else(|| no_such_node(name))
    }

    /// Its own host is its one node. Only then may a job fall back on the CPU, or be refused as too large.
    pub(super) fn is_standalone(&self) -> bool {
        self.own_node.is_some()
            && self.nodes.values().all(|it| it.record.run.is_none() || it.record.mode == Mode::Removed)
    }

    pub(crate) fn is_connected(&self, name: &NodeName) -> Result<bool, Error> {
        Ok(self.member(name)?.connected)
    }

    /// Silence is not death: the node gets no more jobs, and keeps those that it has.
    pub(crate) fn lose_touch(&mut self, name: &NodeName) {
        if let Some(member) = self.nodes.get_mut(name).filter(|member| member.connected) {
            tracing::warn!("node {name} is unreachable");
            (member.connected, self.needs_pass) = (false, true);
            // If it fails, so does the commit.
            let _ = self.outage.is_none().then(|| self.store.save_node(&member.record));
        }
    }

    /// For their "last seen".
    pub(crate) fn save_nodes(&self) {
        let in_touch = self.nodes.values().filter(|it| it.connected && it.stamp.is_some() && self.outage.is_none());
        let _ = in_touch.into_iter().try_for_each(|member| self.store.save_node(&member.record));
    }

    pub(crate) fn change_node(
        &mut self,
        name: &NodeName,
        change: NodeChange,
        by: &Caller,
        now: Timestamp,
    ) -> Result<(), Error> {
        let mut act = by.act(format!("node {} {name}", change.verb()), now);
        let member = self.nodes.get_mut(name).ok_or_else(|| no_such_node(name))?;
        let before = (member.record.mode, member.record.overrides.clone());
        match (change, before.0) {
            (NodeChange::Resume, _) => member.record.mode = Mode::Open,
            (NodeChange::Remove, _) if self.own_node.as_ref() == Some(name) => {
                return Err(Error::Conflict(format!(
                    "{name} is this daemon's own host; `trainyard node stop {name}` takes it out of use"
                )));
            }
            (NodeChange::Remove, _) => member.record.mode = Mode::Removed,
            (_, Mode::Removed) => return Err(no_such_node(name)),
            (NodeChange::Drain, _) => member.record.mode = Mode::Drained,
            (NodeChange::Stop, _) => member.record.mode = Mode::Stopped,
            (NodeChange::Set(NodeUpdate { overrides, reset }), _) => {
                check_cards(&overrides, &member.record.node)?;
                let words = [act.action.as_str(), if reset { "--reset" } else { "" }, &overrides.to_string()].join(" ");
                act.action = words.split_whitespace().collect::<Vec<_>>().join(" ");
                member.record.overrides = overrides.over(if reset { Overrides::default() } else { before.1.clone() });
                member.renew_offer();
            }
        }
        if before == (member.record.mode, member.record.overrides.clone()) {
            return Ok(());
        }
        tracing::info!("{}: {}", by.user, act.action);
        member.record.history.push(act.clone());
        self.store.save_node(&member.record)?;
        self.changes.nodes.insert(name.clone());
        self.needs_pass = true;
        match member.record.mode {
            mode @ (Mode::Stopped | Mode::Removed) if mode != before.0 => self.vacate(name, mode, &act),
            _ => Ok(()),
        }
    }

    fn vacate(&mut self, name: &NodeName, mode: Mode, act: &Act) -> Result<(), Error> {
        let attempts: Vec<_> = self.work.on(name).map(|(entry, attempt)| (entry.job.id, attempt.id)).collect();
        for (job, id) in attempts {
            if mode == Mode::Stopped {
                self.apply(job, Event::Evicted(id), Some(act), act.at)?;
                continue;
            }
            let reading = self.member(name)?.seen(id).map(|seen| (*seen.reading).clone()).unwrap_or_default();
            let summary = format!("node {name} was removed before it ended");
            self.apply(job, Event::Ended(id, Ending::Lost { summary }), None, act.at)?;
            self.apply(
                job,
                Event::Accounted(id, Box::new(Account { reading, ..Account::default() })),
                Some(act),
                act.at,
            )?;
        }
        Ok(())
    }
}

fn check_cards(overrides: &Overrides, node: &Node) -> Result<(), FieldErrors> {
    let Gpus::Known(cards) = &node.gpus else { return Ok(()) };
    match overrides.gpus.iter().flatten().find(|&&index| cards.iter().all(|card| card.index != index)) {
        Some(index) => Err(FieldErrors::single("gpus", format!("{} has no GPU {index}", node.name))),
        None => Ok(()),
    }
}

pub(super) fn no_such_node(name: &NodeName) -> Error {
    Error::NotFound(format!("there is no node {name}; `trainyard nodes` lists them"))
}
