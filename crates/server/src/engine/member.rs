//! One node, from what is on record and what its agent reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trainyard_model::card::{ForeignUse, Obstacle};
use trainyard_model::job::AttemptPart;
use trainyard_model::node::{Gpus, Mode, Node};
use trainyard_model::sync::{AttemptReport, Preparation, Stamp};
use trainyard_model::{AttemptId, GpuUuid, Timestamp};
use trainyard_scheduler::{Guest, GuestStatus, Holder, NodeState};

use super::Work;
use crate::store::{Entry, NodeRecord};

pub(super) struct Member {
    pub(super) record: NodeRecord,
    /// The node as jobs get it.
    pub(super) offer: Arc<Node>,
    /// Its agent is in touch.
    pub(super) connected: bool,
    /// Of its latest report.
    pub(super) stamp: Option<Stamp>,
    pub(super) attempts: Vec<AttemptReport>,
    pub(super) saved_at: Timestamp,
    /// The cards that others have or lately had, with when they let go.
    occupied: BTreeMap<GpuUuid, (ForeignUse, Option<Timestamp>)>,
}

/// What the attempt has booked, if anything.
pub(super) fn holder(Entry { job, terms }: &Entry, attempt: &AttemptPart) -> Option<Holder> {
    let granted_at = attempt.granted_at().filter(|_| !attempt.has_ended())?;
    let since = attempt.external.as_ref().and(attempt.start()).map_or(granted_at, |start| start.at);
    let (gpus, is_pending) = (attempt.gpus().iter().map(|gpu| gpu.uuid.clone()).collect(), attempt.awaits_gpus());
    let until = terms.span.filter(|_| !is_pending).map(|span| since + span);
    Some(Holder { job: Some(job.id), terms: Arc::clone(terms), gpus, since, until, is_pending })
}

impl Member {
    pub(super) fn new(record: NodeRecord) -> Self {
        let (offer, saved_at) = (record.node.clone().offer(&record.overrides).into(), record.last_seen);
        Self { record, offer, connected: false, stamp: None, attempts: Vec::new(), saved_at, occupied: BTreeMap::new() }
    }

    /// Gives the time at which a cooldown ends, and it has to be renewed again.
    pub(super) fn renew_offer(&mut self, now: Timestamp) -> Option<Timestamp> {
        let mut offer = self.record.node.clone().offer(&self.record.overrides);
        if self.record.mode == Mode::Open && offer.has_released_gpus == Some(true) {
            offer.trouble.get_or_insert_with(|| Node::READING_GPUS.to_owned());
        }
        let (limit, cooldown) = (offer.settings.foreign_vram, offer.settings.foreign_cooldown);
        let cards = if let Gpus::Known(cards) = &mut offer.gpus { cards.as_mut_slice() } else { &mut [] };
        let mut before = std::mem::take(&mut self.occupied);
        for card in cards {
            let Some(uuid) = card.uuid.clone() else { continue };
            let is_ours = self.attempts.iter().any(|seen| seen.ending.is_none() && seen.gpus.contains(&uuid));
            let by_strangers = |held: &ForeignUse| !is_ours && held.processes.iter().all(|it| it.job.is_none());
            if card.foreign_work() > limit {
                self.occupied.extend(card.foreign.clone().filter(by_strangers).map(|held| (uuid, (held, None))));
            } else if let Some((held, left)) = before.remove(&uuid)
                && let left = left.unwrap_or(now).min(now)
                && now < left + cooldown
            {
                let held = ForeignUse { is_cooling: true, ..held };
                let summary = format!("{held}, within [node] foreign_cooldown = {cooldown}");
                card.obstacle.get_or_insert(Obstacle::Foreign(summary));
                card.foreign = Some(held.clone());
                self.occupied.insert(uuid, (held, Some(left)));
            }
        }
        self.offer = offer.into();
        self.occupied.values().filter_map(|&(_, left)| Some(left? + cooldown)).min()
    }

    pub(super) fn seen(&self, attempt: AttemptId) -> Option<&AttemptReport> {
        self.attempts.iter().find(|seen| seen.id == attempt)
    }

    /// The attempts that run there, and that are not active here.
    pub(super) fn strays<'a>(&'a self, work: &Work) -> impl Iterator<Item = &'a AttemptReport> + use<'a> {
        let known: BTreeSet<_> = work.on(&self.offer.name).map(|(_, attempt)| attempt.id).collect();
        self.attempts
            .iter()
            .filter(move |seen| seen.ending.is_none() && seen.preparation.is_none() && !known.contains(&seen.id))
    }

    /// A card is booked if either side thinks so: the server may have lost its database, the agent may not have heard.
    pub(super) fn state(&self, work: &Work, now: Timestamp) -> NodeState {
        let ours = work.on(&self.offer.name).filter_map(|(entry, attempt)| {
            let eta = self.seen(attempt.id).filter(|_| self.connected).and_then(|seen| seen.reading.progress.eta_s);
            let eta = eta.map(|seconds| now + std::time::Duration::from_secs(seconds).into());
            holder(entry, attempt).map(|holder| Holder { until: holder.until.into_iter().chain(eta).min(), ..holder })
        });
        let stray = |seen: &AttemptReport| Holder {
            job: None,
            terms: Arc::default(),
            gpus: seen.gpus.clone(),
            since: now,
            until: None,
            is_pending: self.offer.is_cluster() && seen.start.is_none(),
        };
        let guests = work.on(&self.offer.name).filter(|(_, it)| it.granted_at().is_none() && !it.has_ended());
        let guest = |(entry, it): (&Entry, &AttemptPart)| Guest {
            job: entry.job.id,
            sweep: entry.job.batch.sweep(),
            terms: Arc::clone(&entry.terms),
            since: it.placed_at,
            status: match self.seen(it.id).and_then(|seen| seen.preparation.as_ref()) {
                _ if entry.job.is_to_stop() => GuestStatus::Leaving,
                _ if it.is_ready() => GuestStatus::Ready,
                Some(&Preparation::Waiting { is_shared, has_timeout, .. }) => {
                    GuestStatus::Waiting { is_shared, has_timeout }
                }
                _ => GuestStatus::Working,
            },
        };
        NodeState {
            node: Arc::clone(&self.offer),
            mode: self.record.mode,
            connected: self.connected,
            holders: ours.chain(self.strays(work).map(stray)).collect(),
            guests: guests.map(guest).collect(),
        }
    }
}
