//! The nodes, and what admins do to them.

use trainyard_model::access::{Act, Caller};
use trainyard_model::api::{NodeChange, NodeUpdate};
use trainyard_model::job::{AttemptPart, Ending, Event, StopReason};
use trainyard_model::node::{Gpus, Mode, Node, Overrides};
use trainyard_model::reading::Account;
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, NodeName, Timestamp};

use super::{Engine, Member};
use crate::Error;
use crate::store::{self, NodeRecord};

impl Engine {
    /// What agents have reported stays.
    pub(super) fn load_nodes(&mut self, now: Timestamp) -> Result<(), store::Error> {
        let records = self.store.nodes()?;
        let mut before = std::mem::take(&mut self.nodes);
        for saved in records {
            let mut member = before.remove(&saved.node.name).unwrap_or_else(|| Member::new(saved.clone()));
            member.record = NodeRecord { node: member.record.node, last_seen: member.record.last_seen, ..saved };
            let name = member.offer.name.clone();
            self.nodes.insert(name.clone(), member);
            self.renew_offer(&name, now);
        }
        Ok(())
    }

    pub(super) fn renew_offer(&mut self, name: &NodeName, now: Timestamp) {
        match self.nodes.get_mut(name).and_then(|member| member.renew_offer(now)) {
            Some(end) => self.cooldowns.insert(name.clone(), end),
            None => self.cooldowns.remove(name),
        };
        self.touch(name);
    }

    pub(super) fn end_cooldowns(&mut self, now: Timestamp) {
        let over: Vec<_> = self.cooldowns.extract_if(.., |_, end| *end <= now).collect();
        over.iter().for_each(|(name, _)| self.renew_offer(name, now));
    }

    pub(super) fn member(&self, name: &NodeName) -> Result<&Member, Error> {
        self.nodes.get(name).ok_or_else(|| no_such_node(name))
    }

    /// Those that have not been removed.
    pub(super) fn listed(&self) -> impl Iterator<Item = &Member> {
        self.nodes.values().filter(|member| member.record.mode != Mode::Removed)
    }

    /// Its own host is its one node. Only then may a job fall back on the CPU, or be refused as too large.
    pub(super) fn is_standalone(&self) -> bool {
        self.own_node.is_some()
            && self.nodes.values().all(|it| it.record.run.is_none() || it.record.mode == Mode::Removed)
    }

    /// Whether the files of `job` can be had from this node.
    pub(crate) fn check_reach(&self, name: &NodeName, job: JobId) -> Result<(), Error> {
        let (member, place) = (self.member(name)?, format!("the files of job {job} are on {name}"));
        match member.record.mode {
            _ if member.connected => Ok(()),
            Mode::Removed => Err(Error::NotFound(format!("{place}, which has been removed"))),
            _ => Err(Error::NodeAway(format!("{place}, which is unreachable"))),
        }
    }

    /// Silence is not death: the node gets no more jobs, and keeps those that it has.
    pub(crate) fn lose_touch(&mut self, name: &NodeName) {
        if let Some(member) = self.nodes.get_mut(name).filter(|member| member.connected) {
            tracing::warn!("node {name} is unreachable");
            member.connected = false;
            // If it fails, so does the commit.
            let _ = self.outage.is_none().then(|| self.store.save_node(&member.record));
            self.touch(name);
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
            }
        }
        if before == (member.record.mode, member.record.overrides.clone()) {
            return Ok(());
        }
        tracing::info!("{}: {}", by.user, act.action);
        member.record.history.push(act.clone());
        self.store.save_node(&member.record)?;
        let mode = member.record.mode;
        self.renew_offer(name, now);
        if mode == before.0 { Ok(()) } else { self.vacate(name, mode, &act) }
    }

    /// A drained node keeps the jobs that have their GPUs.
    fn vacate(&mut self, name: &NodeName, mode: Mode, act: &Act) -> Result<(), Error> {
        let leaves = |attempt: &AttemptPart| mode != Mode::Open && (mode != Mode::Drained || attempt.awaits_gpus());
        let attempts: Vec<_> =
            self.work.on(name).filter(|(_, it)| leaves(it)).map(|(entry, it)| (entry.job.id, it.id)).collect();
        for (job, id) in attempts {
            if mode != Mode::Removed {
                self.apply(job, Event::StopRequested(StopReason::Eviction(id)), Some(act), act.at)?;
                continue;
            }
            let reading = self.member(name)?.seen(id).map(|seen| (*seen.reading).clone()).unwrap_or_default();
            let summary = format!("node {name} was removed before it ended");
            self.apply(job, Event::Ended(id, Ending::Lost { summary }), None, act.at)?;
            self.apply(
                job,
                Event::Reported(id, Box::new(Account { reading, ..Account::default() })),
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
