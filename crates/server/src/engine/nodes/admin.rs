//! What admins do to a node's record: drain, resume, stop, remove and set.

use trainyard_model::access::{Caller, HistoryEntry};
use trainyard_model::api::{NodeChange, NodeUpdate};
use trainyard_model::node::{Gpus, Node, NodeMode, Overrides};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{NodeName, Timestamp};

use super::{Nodes, no_such_node};
use crate::Error;
use crate::store::Store;

/// A node has been put in another mode, which may concern the jobs on it.
pub(crate) struct ModeChange {
    pub(crate) mode: NodeMode,
    pub(crate) act: HistoryEntry,
}

impl Nodes {
    pub(crate) fn change(
        &mut self,
        name: &NodeName,
        change: NodeChange,
        by: &Caller,
        store: &Store,
        now: Timestamp,
    ) -> Result<Option<ModeChange>, Error> {
        let mut act = by.act(format!("node {} {name}", change.verb()), now);
        let record = &mut self.by_name.get_mut(name).ok_or_else(|| no_such_node(name))?.record;
        let old_mode = record.mode;
        let old_overrides = record.overrides.clone();
        let old_failures = record.card_failures.len();
        match change {
            NodeChange::Resume => {
                record.mode = NodeMode::Open;
                record.card_failures.clear();
            }
            NodeChange::Remove if self.own.as_ref() == Some(name) => {
                return Err(Error::Conflict(format!(
                    "{name} is this daemon's own host; `trainyard node stop {name}` takes it out of use"
                )));
            }
            NodeChange::Remove => record.mode = NodeMode::Removed,
            _ if old_mode == NodeMode::Removed => return Err(no_such_node(name)),
            NodeChange::Drain => record.mode = NodeMode::Drained,
            NodeChange::Stop => record.mode = NodeMode::Stopped,
            NodeChange::Set(NodeUpdate { overrides, reset }) => {
                check_cards_exist(&overrides, &record.node)?;
                let command = format!("{} {} {overrides}", act.action, if reset { "--reset" } else { "" });
                act.action = command.split_whitespace().collect::<Vec<_>>().join(" ");
                record.overrides = overrides.over(if reset { Overrides::default() } else { old_overrides.clone() });
            }
        }
        let mode = record.mode;
        if mode == old_mode && record.overrides == old_overrides && record.card_failures.len() == old_failures {
            return Ok(None);
        }
        tracing::info!("{}: {}", by.user, act.action);
        record.history.push(act.clone());
        store.save_node(record)?;
        self.refresh_offer(name, now);
        Ok((mode != old_mode).then_some(ModeChange { mode, act }))
    }
}

fn check_cards_exist(overrides: &Overrides, node: &Node) -> Result<(), FieldErrors> {
    let Gpus::Known(cards) = &node.gpus else { return Ok(()) };
    match overrides.gpus.iter().flatten().find(|&&index| cards.iter().all(|card| card.index != index)) {
        Some(index) => Err(FieldErrors::single("gpus", format!("{} has no GPU {index}", node.name))),
        None => Ok(()),
    }
}
