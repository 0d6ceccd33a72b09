//! One node, from its stored record and its agent's latest report.

use std::sync::Arc;

use trainyard_model::access::HistoryEntry;
use trainyard_model::node::{Gpus, Node, NodeMode};
use trainyard_model::sync::{AttemptReport, Stamp};
use trainyard_model::{AttemptId, NodeName, Timestamp};

use super::cooldowns::CardCooldowns;
use super::faults;
use crate::store::NodeRecord;

pub(crate) struct LiveNode {
    pub(super) record: NodeRecord,
    pub(super) offer: Arc<Node>,
    pub(super) is_connected: bool,
    /// The stamp of the latest report, if that came over the network.
    pub(super) stamp: Option<Stamp>,
    /// The attempts in the latest report, by id. Their progress and warnings live only here until they end.
    pub(super) attempts: Vec<AttemptReport>,
    /// When `record` was last written to the store.
    pub(super) saved_at: Timestamp,
    cooldowns: CardCooldowns,
}

impl LiveNode {
    pub(super) fn new(record: NodeRecord) -> Self {
        Self {
            offer: record.node.clone().with_overrides(&record.overrides).into(),
            is_connected: false,
            stamp: None,
            attempts: Vec::new(),
            saved_at: record.last_seen,
            cooldowns: CardCooldowns::default(),
            record,
        }
    }

    pub(crate) fn name(&self) -> &NodeName {
        &self.offer.name
    }

    pub(crate) fn record(&self) -> &NodeRecord {
        &self.record
    }

    /// Returns the node as jobs get it: what its agent reports, with the settings of `node set` and the cooldowns of
    /// its cards applied. The server applies these itself, so a change needs no round trip.
    pub(crate) fn offer(&self) -> &Node {
        &self.offer
    }

    /// Returns whether its agent is in touch.
    pub(crate) fn is_connected(&self) -> bool {
        self.is_connected
    }

    /// Returns whether its agent talks over the network, and is not part of a daemon.
    pub(crate) fn is_remote(&self) -> bool {
        self.record.run.is_some()
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.record.mode == NodeMode::Removed
    }

    /// Returns who has stopped the node, and when, if it is stopped.
    pub(crate) fn stop_act(&self) -> Option<&HistoryEntry> {
        let history = (self.record.mode == NodeMode::Stopped).then_some(&self.record.history)?;
        history.iter().rfind(|act| act.action.starts_with("node stop "))
    }

    /// Returns whether this many cards are not set aside. A cluster has any number.
    pub(crate) fn has_working(&self, gpus: u16) -> bool {
        self.offer.is_cluster()
            || self.offer.gpus.cards().iter().filter(|card| !card.is_broken()).count() >= gpus.into()
    }

    pub(crate) fn reports(&self) -> &[AttemptReport] {
        &self.attempts
    }

    pub(crate) fn report_of(&self, attempt: AttemptId) -> Option<&AttemptReport> {
        let at = self.attempts.binary_search_by_key(&attempt, |report| report.id).ok()?;
        Some(&self.attempts[at])
    }

    /// Works out the offer anew. Returns when the next cooldown ends, and this has to be done again.
    pub(super) fn refresh_offer(&mut self, now: Timestamp) -> Option<Timestamp> {
        let mut offer = self.record.node.clone().with_overrides(&self.record.overrides);
        if self.record.mode == NodeMode::Open && offer.has_released_gpus == Some(true) {
            offer.problem.get_or_insert_with(|| Node::READING_GPUS.to_owned());
        }
        let cards = match &mut offer.gpus {
            Gpus::Known(cards) => cards.as_mut_slice(),
            Gpus::Unknown(_) => &mut [],
        };
        faults::set_aside(cards, &self.record.card_failures, &offer.name);
        let next_end = self.cooldowns.update(cards, &offer.settings, &self.attempts, now);
        self.offer = offer.into();
        next_end
    }
}
