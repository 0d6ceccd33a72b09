//! Telling whether a job has run out of GPU memory because a neighbour was above its share.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use trainyard_model::card::Card;
use trainyard_model::{GpuUuid, JobId};

/// A job takes a while to die of a failed allocation, and its neighbour may have let go or died too by then.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

/// When each job was last seen to hold more of a card than it has booked.
#[derive(Default)]
pub(super) struct Overruns(BTreeMap<(GpuUuid, JobId), Instant>);

impl Overruns {
    pub(super) fn record<'a>(&mut self, cards: impl Iterator<Item = &'a Card>, now: Instant) {
        self.0.retain(|_, seen_at| now.duration_since(*seen_at) < REMEMBERED_FOR);
        for card in cards {
            let jobs = card.foreign.iter().flat_map(|foreign| &foreign.processes).filter_map(|occupant| occupant.job);
            self.0.extend(jobs.filter_map(|job| Some(((card.uuid.clone()?, job), now))));
        }
    }

    /// Returns a job that has lately overrun on one of these cards, unless `own` has done so itself.
    pub(super) fn neighbour_of(&self, own: JobId, cards: &[GpuUuid]) -> Option<JobId> {
        let mut jobs = self.0.keys().filter(|(card, _)| cards.contains(card)).map(|&(_, job)| job);
        if jobs.clone().any(|job| job == own) { None } else { jobs.next() }
    }
}
