use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use trainyard_model::GpuUuid;
use trainyard_model::node::{Card, ForeignUse, Gpus, Obstacle};
use trainyard_model::sync::Assignment;
use trainyard_supervisor::lease;

use super::{Probe, Reading};
use crate::reading::CardSample;
use crate::{Event, Events};

pub(crate) struct Inventory {
    /// Every card that was ever seen, so that one that vanishes is set aside rather than forgotten.
    readings: Vec<Reading>,
    read_at: Instant,
    driver_problem: Option<String>,
    /// The cards that our attempts had when last asked, and when each other card was let go.
    ours: BTreeSet<GpuUuid>,
    let_go: BTreeMap<GpuUuid, Instant>,
    /// The cards whose host-wide lock cannot be had, and why.
    taken: BTreeMap<GpuUuid, String>,
    events: Events,
}

impl Inventory {
    pub(crate) fn new(events: Events) -> Self {
        let (ours, let_go, taken) = Default::default();
        Self { readings: Vec::new(), read_at: Instant::now(), driver_problem: None, ours, let_go, taken, events }
    }

    pub(crate) fn update(&mut self, probe: Probe, booked: &BTreeSet<&GpuUuid>) {
        let problem = probe.readings.as_ref().err().cloned();
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.driver_problem) {
            tracing::warn!("{problem}");
        }
        self.driver_problem = problem;
        let Ok(readings) = probe.readings else { return };

        for mut old in std::mem::replace(&mut self.readings, readings) {
            let same =
                |new: &Card| if new.uuid.is_some() { new.uuid == old.card.uuid } else { new.index == old.card.index };
            if let Some(new) = self.readings.iter_mut().find(|new| same(&new.card)) {
                new.card.uuid = new.card.uuid.take().or(old.card.uuid);
            } else if old.card.uuid.is_some() {
                old.card.obstacle = Some(Obstacle::Broken("the driver no longer lists it".into()));
                self.readings.push(old);
            }
        }
        self.read_at = probe.began;

        let cards = self.readings.iter().filter_map(|reading| reading.card.uuid.clone());
        let others: Vec<_> = cards.filter(|uuid| !booked.contains(uuid)).collect();
        for uuid in others {
            if let Some(reason) = lease::gpu_obstacle(&uuid) {
                self.note_taken(uuid, reason);
            }
        }
    }

    pub(crate) fn note_taken(&mut self, uuid: GpuUuid, reason: String) {
        if !self.taken.contains_key(&uuid) {
            let (card, events) = (uuid.clone(), self.events.clone());
            let wait = move || {
                lease::wait_for_gpu(&card);
                let _ = events.send(Event::GpuReleased(card));
            };
            if std::thread::Builder::new().spawn(wait).is_ok() {
                self.taken.insert(uuid, reason);
            }
        }
    }

    pub(crate) fn sample(&self, uuid: &GpuUuid) -> Option<CardSample> {
        // A reading that began while the card was another job's is that job's.
        let is_fresh =
            self.driver_problem.is_none() && self.let_go.get(uuid).is_none_or(|&let_go| let_go < self.read_at);
        let card = self
            .readings
            .iter()
            .map(|reading| &reading.card)
            .find(|card| is_fresh && card.uuid.as_ref() == Some(uuid))?;
        Some(CardSample { index: card.index, memory_used: card.memory_used, utilization: card.utilization })
    }

    pub(crate) fn note_released(&mut self, uuid: &GpuUuid) {
        self.taken.remove(uuid);
        self.let_go.insert(uuid.clone(), Instant::now());
    }

    /// Names the assignment's cards as CUDA will know them now, and says whether all of them work.
    pub(crate) fn resolve(&self, assignment: &mut Assignment) -> bool {
        // NVML counts a broken card, and CUDA may not: an index could then name another job's card.
        assignment.mask_by_uuid = self.readings.iter().any(|reading| reading.card.obstacle.is_some());
        assignment.gpus.iter_mut().all(|gpu| {
            let mut working = self.readings.iter().map(|reading| &reading.card).filter(|card| card.obstacle.is_none());
            let card = working.find(|card| card.uuid.as_ref() == Some(&gpu.uuid) && self.driver_problem.is_none());
            card.inspect(|card| gpu.index = card.index).is_some()
        })
    }

    pub(crate) fn describe(&mut self, booked: &BTreeSet<&GpuUuid>) -> Gpus {
        let freed = self.ours.iter().filter(|uuid| !booked.contains(uuid));
        self.let_go.extend(freed.map(|uuid| (uuid.clone(), Instant::now())));
        self.ours = booked.iter().copied().cloned().collect();

        let card = |reading: &Reading| {
            let card = &reading.card;
            let taken = card.uuid.as_ref().and_then(|uuid| self.taken.get(uuid)).cloned().map(Obstacle::Foreign);
            Card { obstacle: card.obstacle.clone().or(taken), foreign: self.foreign_use(reading), ..card.clone() }
        };
        self.driver_problem.clone().map_or_else(|| Gpus::Known(self.readings.iter().map(card).collect()), Gpus::Unknown)
    }

    fn foreign_use(&self, Reading { card, pids }: &Reading) -> Option<ForeignUse> {
        let uuid = card.uuid.as_ref()?;
        // Memory that was read while a job had the card is that job's, and must not delay the next.
        if self.ours.contains(uuid) || self.let_go.get(uuid).is_some_and(|&let_go| let_go >= self.read_at) {
            return None;
        }
        card.memory_used.filter(|&used| used > 0).map(|memory| ForeignUse { memory, pids: pids.clone() })
    }
}
