//! The node's cards as the server is told of them: the latest probe, less what our own attempts explain, and with the
//! host-wide locks that other queues hold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use tokio::sync::watch;
use trainyard_model::card::{Card, Gpu, Obstacle};
use trainyard_model::manifest::GpuModel;
use trainyard_model::node::{Gpus, InheritedMask};
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, GpuUuid, JobId};
use trainyard_supervisor::lease::{self, Access};
use trainyard_supervisor::process;

use super::crowding::Overruns;
use super::{CardReading, GpuBooking, GpuProbe, inherited, mask, occupancy};
use crate::event::{AgentEvent, Events};
use crate::reading::CardSample;

pub(crate) struct GpuInventory {
    /// Every GPU that was ever seen, so that one that vanishes is set aside rather than forgotten.
    readings: Vec<CardReading>,
    driver_problem: Option<String>,
    /// The booking of an attempt that has ended is kept with that time, since the next probe may still show its memory.
    bookings: BTreeMap<AttemptId, (GpuBooking, Option<Instant>)>,
    /// The ways in which a card's host-wide lock cannot be had, and why.
    foreign_locks: BTreeMap<(GpuUuid, Access), String>,
    overruns: Overruns,
    /// Tells the probe to close the driver, and to open it again.
    is_released: watch::Sender<bool>,
    /// When the cards were last taken back after a release, until they have been read again.
    resumed_at: Option<Instant>,
    events: Events,
}

impl GpuInventory {
    pub(crate) fn new(events: Events) -> Self {
        Self {
            readings: Vec::new(),
            driver_problem: None,
            bookings: BTreeMap::new(),
            foreign_locks: BTreeMap::new(),
            overruns: Overruns::default(),
            is_released: watch::Sender::new(false),
            resumed_at: None,
            events,
        }
    }

    /// Returns the first probe, for [`update`](Self::update). Without this call the node has no cards.
    pub(crate) async fn start_probing(&self) -> GpuProbe {
        super::start_probing(self.events.clone(), self.is_released.subscribe()).await
    }

    /// Returns `None` on a node without cards.
    pub(crate) fn is_released(&self) -> Option<bool> {
        let has_cards = !self.readings.is_empty() || self.driver_problem.is_some();
        has_cards.then(|| *self.is_released.borrow())
    }

    pub(crate) fn set_released(&mut self, is_released: bool) {
        if self.is_released() != Some(!is_released) {
            return;
        }
        self.resumed_at = (!is_released).then(Instant::now);
        self.is_released.send_replace(is_released);
        for CardReading { card, processes, .. } in &mut self.readings {
            card.memory_used = None;
            card.utilization = None;
            card.foreign = None;
            processes.clear();
        }
    }

    /// Whether the readings are from before a release, during which anything may have been done to the cards.
    pub(crate) fn is_stale(&self) -> bool {
        self.resumed_at.is_some() && self.driver_problem.is_none()
    }

    pub(crate) fn inherited_mask(&self) -> Option<InheritedMask> {
        inherited::find(&self.readings)
    }

    pub(crate) fn set_bookings(&mut self, live: BTreeMap<AttemptId, GpuBooking>) {
        let mut has_any_ended = false;
        for (id, (_, ended_at)) in &mut self.bookings {
            if ended_at.is_none() && !live.contains_key(id) {
                *ended_at = Some(Instant::now());
                has_any_ended = true;
            }
        }
        if has_any_ended {
            self.forget_exited_processes();
        }
        // Without cards there is no further probe, which would forget them.
        if !self.readings.is_empty() {
            self.bookings.extend(live.into_iter().map(|(id, booking)| (id, (booking, None))));
        }
    }

    pub(crate) fn update(&mut self, probe: GpuProbe, live: BTreeMap<AttemptId, GpuBooking>) {
        let is_outdated = *self.is_released.borrow() || self.resumed_at.is_some_and(|at| probe.began < at);
        if is_outdated && probe.readings.is_ok() {
            return;
        }
        let problem = probe.readings.as_ref().err().cloned();
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.driver_problem) {
            tracing::warn!("{problem}");
        }
        self.driver_problem = problem;
        self.bookings.retain(|_, (_, end)| end.is_none_or(|end| end >= probe.began));
        let Ok(readings) = probe.readings else { return };
        self.resumed_at = None;
        self.merge(readings);
        self.set_bookings(live);

        let bookings: Vec<_> = self.bookings.values().map(|(booking, _)| booking).collect();
        for reading in &mut self.readings {
            occupancy::hide_ambiguous_processes(reading, &bookings);
            reading.card.foreign = occupancy::foreign_use(reading, &bookings, reading.card.foreign.as_ref());
        }
        self.overruns.record(self.readings.iter().map(|reading| &reading.card), probe.began);
        let others = self.readings.iter().filter(|reading| !bookings.iter().any(|booking| booking.has(&reading.card)));
        for uuid in others.filter_map(|reading| reading.card.uuid.clone()).collect::<Vec<_>>() {
            for access in [Access::Whole, Access::Shared] {
                let Some(reason) = lease::gpu_obstacle(&uuid, access) else { break };
                self.on_locked(uuid.clone(), access, reason);
            }
        }
    }

    /// Whether another probe is sure to come.
    pub(crate) fn is_probing(&self) -> bool {
        self.driver_problem.is_none() && self.is_released() == Some(false)
    }

    /// Returns a job that has lately been above its share on the cards of this booking.
    pub(crate) fn overrunning_neighbour(&self, booking: &GpuBooking) -> Option<JobId> {
        self.overruns.neighbour_of(booking.job?, &booking.gpus)
    }

    fn merge(&mut self, mut readings: Vec<CardReading>) {
        // When a GPU drops off the list, those behind it move up. They keep their numbers here, for `[node] gpus`.
        let gpus = |all: &[CardReading]| all.iter().map(|it| it.card.index).collect::<BTreeSet<_>>().len();
        let has_shrunk = gpus(&readings) < gpus(&self.readings);
        for new in readings.iter_mut().filter(|new| has_shrunk && new.card.uuid.is_some()) {
            if let Some(old) = self.readings.iter().find(|old| old.card.uuid == new.card.uuid) {
                new.card.index = old.card.index;
                new.card.links.clone_from(&old.card.links);
            }
        }
        for mut old in std::mem::replace(&mut self.readings, readings) {
            let same = |new: &Card| {
                if new.uuid.is_some() { new.uuid == old.card.uuid } else { new.label() == old.card.label() }
            };
            // MIG instances come and go as an admin splits the GPU.
            let is_split = self
                .readings
                .iter()
                .any(|new| new.card.index == old.card.index && new.card.mig.or(old.card.mig).is_some());
            let is_booked = self.is_booked(&old.card);
            if let Some(new) = self.readings.iter_mut().find(|new| same(&new.card)) {
                new.card.uuid = new.card.uuid.take().or(old.card.uuid);
                new.card.foreign = old.card.foreign;
            } else if old.card.uuid.is_some() && (!is_split || is_booked) {
                old.card.obstacle = Some(Obstacle::Broken("the driver no longer lists it".into()));
                old.card.memory_used = None;
                old.card.utilization = None;
                old.processes.clear();
                self.readings.push(old);
            }
        }
        self.readings.sort_by_key(|reading| reading.card.label());
    }

    fn is_booked(&self, card: &Card) -> bool {
        self.bookings.values().any(|(booking, end)| end.is_none() && booking.has(card))
    }

    /// A card is handed on when its last process is gone, without waiting for the next reading.
    fn forget_exited_processes(&mut self) {
        for CardReading { card, processes, .. } in &mut self.readings {
            let Some(foreign) = &mut card.foreign else { continue };
            let was_seen = |pid| processes.iter().any(|it| it.pid == pid && it.lineage.is_some());
            let dead = foreign.processes.extract_if(.., |it| was_seen(it.pid) && !process::exists(it.pid));
            foreign.memory = foreign.memory.saturating_sub(dead.filter_map(|occupant| occupant.memory).sum());
        }
    }

    /// Records that another queue holds the lock on a card, and waits on a thread until it lets go.
    pub(crate) fn on_locked(&mut self, uuid: GpuUuid, access: Access, reason: String) {
        if !self.foreign_locks.contains_key(&(uuid.clone(), access)) {
            let card = uuid.clone();
            let events = self.events.clone();
            let wait = move || {
                lease::wait_for_gpu(&card, access);
                events.send(AgentEvent::GpuUnlocked(card, access));
            };
            if std::thread::Builder::new().spawn(wait).is_ok() {
                self.foreign_locks.insert((uuid, access), reason);
            }
        }
    }

    pub(crate) fn on_unlocked(&mut self, uuid: GpuUuid, access: Access) {
        self.foreign_locks.remove(&(uuid, access));
        self.forget_exited_processes();
    }

    /// Returns samples of the cards that the attempt was given, and of any other on which it shows up.
    pub(crate) fn samples(&self, attempt: AttemptId) -> Vec<CardSample> {
        let bookings: Vec<_> = self.bookings.values().map(|(booking, _)| booking).collect();
        let Some((booking, _)) = self.bookings.get(&attempt).filter(|_| self.driver_problem.is_none()) else {
            return Vec::new();
        };
        let sample = |reading: &CardReading| {
            let card = &reading.card;
            let label = card.label();
            if !booking.has(card) {
                return booking.seen_on(reading).map(|(pid, _)| CardSample::WrongCard { label, pid });
            }
            let memory = occupancy::memory_of(booking, reading, &bookings);
            // A reading that began while the card was another job's is that job's.
            let is_fresh = !self.bookings.values().any(|(other, end)| end.is_some() && other.has(card));
            is_fresh.then_some(CardSample::Own {
                label,
                memory,
                total: card.memory_total,
                utilization: card.utilization,
            })
        };
        self.readings.iter().filter_map(sample).collect()
    }

    /// Names the assignment's cards as the runtime will know them now, and returns whether all of them work.
    pub(crate) fn resolve(&mut self, assignment: &mut Assignment) -> bool {
        if assignment.spec.vram.is_some() && self.finds_exclusive_card_taken(&assignment.gpus) {
            return false;
        }
        let working = || self.readings.iter().filter(|it| !it.card.is_broken() && self.driver_problem.is_none());
        let given = assignment.gpus.iter().map(|gpu| working().find(|it| it.card.uuid.as_ref() == Some(&gpu.uuid)));
        let Some(given) = given.collect::<Option<Vec<_>>>() else { return false };
        let local = &mut assignment.local;
        local.cards_on_node = self.readings.len();
        local.mask = mask::mask(&self.readings, &given);
        local.devices = assignment.spec.image.as_ref().map(|_| mask::devices(&given)).unwrap_or_default();
        let model = |(gpu, it): (&Gpu, &&CardReading)| GpuModel {
            index: gpu.index,
            uuid: gpu.uuid.clone(),
            name: it.card.name.clone(),
        };
        local.machine.gpus = assignment.gpus.iter().zip(&given).map(model).collect();
        local.machine.driver = given.first().and_then(|reading| reading.driver.clone());
        true
    }

    /// The lock lets two queues share any card, and the last probe may be from before the other's job.
    fn finds_exclusive_card_taken(&mut self, gpus: &[Gpu]) -> bool {
        let is_exclusive = |gpu: &&Gpu| {
            self.readings.iter().any(|it| it.card.is_exclusive && it.card.uuid.as_ref() == Some(&gpu.uuid))
        };
        let obstacle = |gpu: &Gpu| Some((gpu.uuid.clone(), lease::gpu_obstacle(&gpu.uuid, Access::Whole)?));
        let Some((uuid, reason)) = gpus.iter().filter(is_exclusive).find_map(obstacle) else { return false };
        self.on_locked(uuid, Access::Whole, reason);
        true
    }

    pub(crate) fn describe(&self) -> Gpus {
        if let Some(problem) = &self.driver_problem {
            return Gpus::Unknown(problem.clone());
        }
        let card = |reading: &CardReading| Card {
            obstacle: self.obstacle(reading),
            foreign: reading.card.foreign.clone().filter(|foreign| foreign.memory > 0),
            ..reading.card.clone()
        };
        Gpus::Known(self.readings.iter().map(card).collect())
    }

    /// Returns the most serious obstacle that keeps our jobs off a card.
    fn obstacle(&self, reading: &CardReading) -> Option<Obstacle> {
        let card = &reading.card;
        if card.obstacle.is_some() {
            return card.obstacle.clone();
        }
        let overlaps = |other: &Card| other.index == card.index && other.mig.is_some() != card.mig.is_some();
        if let Some(other) = self.readings.iter().map(|it| &it.card).find(|it| overlaps(it) && self.is_booked(it)) {
            let summary = format!("a job still has GPU {}, from before the change of MIG", other.label());
            return Some(Obstacle::Locked(summary));
        }
        let lock_refusal = |access| self.foreign_locks.get(&(card.uuid.clone()?, access)).cloned();
        if let Some(obstacle) =
            lock_refusal(Access::Shared).map(Obstacle::Locked).or_else(|| occupancy::blocker(reading))
        {
            return Some(obstacle);
        }
        // While a job of ours has a share, nobody can tell whether the other queue's is still there.
        let reason = lock_refusal(Access::Whole).filter(|_| !self.is_booked(card))?;
        Some(if card.is_exclusive { Obstacle::Locked(reason) } else { Obstacle::Foreign(reason) })
    }
}
