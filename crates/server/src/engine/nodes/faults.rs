//! Setting aside the cards on which jobs fail, so that one bad card cannot burn through the queue.
//!
//! All that is known of a failure comes from a job's log, and a script can print anything. So one job's word holds only
//! until it fails in the same way elsewhere, and vaguer failures count only when several owners have them.

use std::collections::BTreeSet;

use trainyard_model::card::{Card, Obstacle};
use trainyard_model::job::{AttemptPart, Job};
use trainyard_model::{FailureKind, GpuUuid, NodeName, Timestamp, joined};

use super::Nodes;
use crate::store::{self, CardFailure, Store};

/// This many jobs of this many owners have to fail in a row.
const MIN_JOBS: usize = 3;
const MIN_OWNERS: usize = 2;
/// One owner's failures must not crowd out those of the others.
const MAX_KEPT_PER_OWNER: usize = 32;

impl Nodes {
    /// Takes in how a part that had cards has ended.
    pub(in crate::engine) fn record_outcome(
        &mut self,
        job: &Job,
        part: &AttemptPart,
        store: &Store,
        now: Timestamp,
    ) -> Result<(), store::Error> {
        let gpus: Vec<_> = part.gpus().iter().map(|gpu| gpu.uuid.clone()).collect();
        let Some(node) = self.get(&part.node).filter(|_| !gpus.is_empty()) else { return Ok(()) };
        let mut failures = node.record.card_failures.clone();
        match part.failure().map(|failure| &failure.kind) {
            None if part.exit().is_some_and(|exit| exit.stop.is_none()) => record_success(&mut failures, &gpus),
            Some(kind) if kind.may_stem_from_card() => {
                let is_hardware = *kind == FailureKind::Hardware;
                let is_elsewhere = |other: &AttemptPart| other.gpus().iter().all(|gpu| !gpus.contains(&gpu.uuid));
                if job.lead_parts().any(|other| is_elsewhere(other) && is_like(other, kind)) {
                    return self.blame_submit(job, kind, store, now);
                }
                let cards = node.offer.gpus.cards();
                let is_first = is_hardware && job.hardware_failures().count() == 1;
                // The driver may know which of the job's cards it is.
                let is_located = cards.iter().any(|card| card.is_broken() && is_among(card, &gpus));
                // A sweep of one broken script must leave a card on which to give itself away.
                let is_last_card = cards.iter().all(|card| card.is_broken() || is_among(card, &gpus))
                    && failures.iter().any(|it| it.sets_aside && it.owner == job.owner);
                if is_hardware && !is_first {
                    failures.iter_mut().filter(|it| it.submit == job.batch.first).for_each(|it| it.sets_aside = false);
                }
                let sets_aside = is_first && !is_located && !is_last_card;
                let owner = job.owner.clone();
                add(
                    &mut failures,
                    CardFailure {
                        job: job.id,
                        submit: job.batch.first,
                        owner,
                        kind: kind.clone(),
                        gpus,
                        sets_aside,
                        counts_for_node: true,
                    },
                );
            }
            _ => {}
        }
        self.replace_failures(&part.node, failures, store, now)
    }

    /// A job has failed alike on different cards, so no such failure of its submit counts against any card.
    fn blame_submit(
        &mut self,
        job: &Job,
        kind: &FailureKind,
        store: &Store,
        now: Timestamp,
    ) -> Result<(), store::Error> {
        let names: Vec<_> = self.by_name.keys().cloned().collect();
        for name in names {
            let mut failures = self.by_name[&name].record.card_failures.clone();
            failures.retain(|failure| failure.submit != job.batch.first || failure.kind != *kind);
            self.replace_failures(&name, failures, store, now)?;
        }
        Ok(())
    }

    fn replace_failures(
        &mut self,
        name: &NodeName,
        failures: Vec<CardFailure>,
        store: &Store,
        now: Timestamp,
    ) -> Result<(), store::Error> {
        if let Some(node) = self.by_name.get_mut(name).filter(|node| node.record.card_failures != failures) {
            node.record.card_failures = failures;
            store.save_node(&node.record)?;
            self.refresh_offer(name, now);
        }
        Ok(())
    }
}

fn is_like(part: &AttemptPart, kind: &FailureKind) -> bool {
    part.failure().is_some_and(|failure| failure.kind == *kind)
}

fn is_among(card: &Card, gpus: &[GpuUuid]) -> bool {
    card.uuid.as_ref().is_some_and(|uuid| gpus.contains(uuid))
}

/// A success ends the row of failures on its cards, and on its node.
fn record_success(failures: &mut Vec<CardFailure>, gpus: &[GpuUuid]) {
    for failure in failures.iter_mut().filter(|failure| !failure.sets_aside) {
        failure.gpus.retain(|gpu| !gpus.contains(gpu));
        failure.counts_for_node = false;
    }
    failures.retain(|failure| !failure.gpus.is_empty());
}

fn add(failures: &mut Vec<CardFailure>, new: CardFailure) {
    let own = || (0..failures.len()).filter(|&index| failures[index].owner == new.owner && !failures[index].sets_aside);
    if let Some(oldest) = own().next().filter(|_| own().count() >= MAX_KEPT_PER_OWNER) {
        failures.remove(oldest);
    }
    failures.push(new);
}

/// Names the jobs, if they are enough to blame what they have in common.
fn row_of<'a>(failures: impl Iterator<Item = &'a CardFailure> + Clone) -> Option<String> {
    let jobs: BTreeSet<_> = failures.clone().map(|failure| failure.job).collect();
    let owners: BTreeSet<_> = failures.map(|failure| &failure.owner).collect();
    let latest = jobs.iter().skip(jobs.len().saturating_sub(MIN_JOBS));
    joined(latest, ", ").filter(|_| jobs.len() >= MIN_JOBS && owners.len() >= MIN_OWNERS)
}

/// Marks the cards that these failures set aside.
pub(super) fn set_aside(cards: &mut [Card], failures: &[CardFailure], node: &NodeName) {
    if failures.is_empty() {
        return;
    }
    let obstacle =
        |cause: &str| Some(Obstacle::Broken(format!("{cause}; `trainyard node resume {node}` takes it back")));
    for card in cards.iter_mut().filter(|card| !card.is_broken()) {
        let own = failures.iter().filter(|failure| is_among(card, &failure.gpus));
        if let Some(failure) = own.clone().find(|failure| failure.sets_aside) {
            card.obstacle = obstacle(&format!("job {} met a hardware fault on it", failure.job));
        } else if let Some(jobs) = row_of(own) {
            card.obstacle = obstacle(&format!("jobs {jobs} of different owners failed on it"));
        }
    }
    let is_explained = |failure: &CardFailure| {
        !failure.sets_aside && cards.iter().any(|card| card.is_broken() && is_among(card, &failure.gpus))
    };
    let unexplained =
        failures.iter().filter(|failure| failure.counts_for_node && !failure.sets_aside && !is_explained(failure));
    if let Some(jobs) = row_of(unexplained) {
        for card in cards.iter_mut().filter(|card| !card.is_broken()) {
            card.obstacle = obstacle(&format!("jobs {jobs} of different owners failed on this node"));
        }
    }
}
