use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use tokio::sync::watch;
use trainyard_model::card::{Card, Gpu, Obstacle};
use trainyard_model::manifest::GpuModel;
use trainyard_model::node::{Gpus, InheritedMask};
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, GpuUuid};
use trainyard_supervisor::lease::{self, Access};
use trainyard_supervisor::process;

use super::{Probe, Reading, Tenant, inherited, mask, occupancy};
use crate::reading::CardSample;
use crate::{Event, Events};

pub(crate) struct Inventory {
    /// Every GPU that was ever seen, so that one that vanishes is set aside rather than forgotten.
    readings: Vec<Reading>,
    driver_problem: Option<String>,
    /// With when it ended, for one whose memory the next reading may still show.
    tenants: BTreeMap<AttemptId, (Tenant, Option<Instant>)>,
    /// The ways in which a card's host-wide lock cannot be had, and why.
    taken: BTreeMap<(GpuUuid, Access), String>,
    /// Tells the probe to close the driver, and to open it again.
    is_released: watch::Sender<bool>,
    /// When the cards were last taken back after a release, until they have been read again.
    resumed_at: Option<Instant>,
    events: Events,
}

impl Inventory {
    pub(crate) fn new(events: Events, is_released: watch::Sender<bool>) -> Self {
        let (readings, driver_problem, tenants, taken) = Default::default();
        Self { readings, driver_problem, tenants, taken, is_released, resumed_at: None, events }
    }

    /// Gives nothing where there is nothing to release.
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
        for Reading { card, processes, .. } in &mut self.readings {
            card.memory_used = None;
            card.utilization = None;
            card.foreign = None;
            processes.clear();
        }
    }

    /// Whether what it knows is from before a release, during which anything may have been done to the cards.
    pub(crate) fn is_stale(&self) -> bool {
        self.resumed_at.is_some() && self.driver_problem.is_none()
    }

    pub(crate) fn inherited_mask(&self) -> Option<InheritedMask> {
        inherited::find(&self.readings)
    }

    pub(crate) fn note_tenants(&mut self, live: BTreeMap<AttemptId, Tenant>) {
        let ended = self.tenants.iter_mut().filter(|(id, (_, end))| end.is_none() && !live.contains_key(id));
        if ended.map(|(_, (_, end))| *end = Some(Instant::now())).count() > 0 {
            self.forget_the_dead();
        }
        // Without cards there is no further probe, which would forget them.
        self.tenants.extend(live.into_iter().filter(|_| !self.readings.is_empty()).map(|(id, it)| (id, (it, None))));
    }

    pub(crate) fn update(&mut self, probe: Probe, live: BTreeMap<AttemptId, Tenant>) {
        let is_outdated = *self.is_released.borrow() || self.resumed_at.is_some_and(|at| probe.began < at);
        if is_outdated && probe.readings.is_ok() {
            return;
        }
        let problem = probe.readings.as_ref().err().cloned();
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.driver_problem) {
            tracing::warn!("{problem}");
        }
        self.driver_problem = problem;
        self.tenants.retain(|_, (_, end)| end.is_none_or(|end| end >= probe.began));
        let Ok(readings) = probe.readings else { return };
        self.resumed_at = None;
        self.merge(readings);
        self.note_tenants(live);

        let tenants: Vec<_> = self.tenants.values().map(|(tenant, _)| tenant).collect();
        for reading in &mut self.readings {
            occupancy::hide_the_ambiguous(reading, &tenants);
            reading.card.foreign = occupancy::foreign_use(reading, &tenants, reading.card.foreign.as_ref());
        }
        let others = self.readings.iter().filter(|reading| !tenants.iter().any(|tenant| tenant.has(&reading.card)));
        for uuid in others.filter_map(|reading| reading.card.uuid.clone()).collect::<Vec<_>>() {
            for access in [Access::Whole, Access::Shared] {
                let Some(reason) = lease::gpu_obstacle(&uuid, access) else { break };
                self.note_taken(uuid.clone(), access, reason);
            }
        }
    }

    fn merge(&mut self, mut readings: Vec<Reading>) {
        // When a GPU drops off the list, those behind it move up. They keep their numbers here, for `[node] gpus`.
        let gpus = |all: &[Reading]| all.iter().map(|it| it.card.index).collect::<BTreeSet<_>>().len();
        let has_shrunk = gpus(&readings) < gpus(&self.readings);
        for new in readings.iter_mut().filter(|new| has_shrunk && new.card.uuid.is_some()) {
            if let Some(old) = self.readings.iter().find(|old| old.card.uuid == new.card.uuid) {
                (new.card.index, new.card.links) = (old.card.index, old.card.links.clone());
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
                (new.card.uuid, new.card.foreign) = (new.card.uuid.take().or(old.card.uuid), old.card.foreign);
            } else if old.card.uuid.is_some() && (!is_split || is_booked) {
                old.card.obstacle = Some(Obstacle::Broken("the driver no longer lists it".into()));
                (old.card.memory_used, old.card.utilization, old.processes) = Default::default();
                self.readings.push(old);
            }
        }
        self.readings.sort_by_key(|reading| reading.card.label());
    }

    fn is_booked(&self, card: &Card) -> bool {
        self.tenants.values().any(|(tenant, end)| end.is_none() && tenant.has(card))
    }

    /// A card is handed on when its last process is gone, without waiting for the next reading.
    fn forget_the_dead(&mut self) {
        for Reading { card, processes, .. } in &mut self.readings {
            let Some(foreign) = &mut card.foreign else { continue };
            let was_seen = |pid| processes.iter().any(|it| it.pid == pid && it.lineage.is_some());
            let dead = foreign.processes.extract_if(.., |it| was_seen(it.pid) && !process::exists(it.pid));
            foreign.memory = foreign.memory.saturating_sub(dead.filter_map(|occupant| occupant.memory).sum());
        }
    }

    pub(crate) fn note_taken(&mut self, uuid: GpuUuid, access: Access, reason: String) {
        if !self.taken.contains_key(&(uuid.clone(), access)) {
            let (card, events) = (uuid.clone(), self.events.clone());
            let wait = move || {
                lease::wait_for_gpu(&card, access);
                let _ = events.send(Event::GpuReleased(card, access));
            };
            if std::thread::Builder::new().spawn(wait).is_ok() {
                self.taken.insert((uuid, access), reason);
            }
        }
    }

    pub(crate) fn note_released(&mut self, uuid: GpuUuid, access: Access) {
        self.taken.remove(&(uuid, access));
        self.forget_the_dead();
    }

    /// Of the cards that the attempt was given, and of any other on which it shows up.
    pub(crate) fn samples(&self, attempt: AttemptId) -> Vec<CardSample> {
        let tenants: Vec<_> = self.tenants.values().map(|(tenant, _)| tenant).collect();
        let Some((tenant, _)) = self.tenants.get(&attempt).filter(|_| self.driver_problem.is_none()) else {
            return Vec::new();
        };
        let sample = |reading: &Reading| {
            let (card, label) = (&reading.card, reading.card.label());
            if !tenant.has(card) {
                return tenant.seen_on(reading).map(|(pid, _)| CardSample::Trespass { label, pid });
            }
            let memory = occupancy::memory_of(tenant, reading, &tenants);
            // A reading that began while the card was another job's is that job's.
            let is_fresh = !self.tenants.values().any(|(other, end)| end.is_some() && other.has(card));
            is_fresh.then_some(CardSample::Own {
                label,
                memory,
                total: card.memory_total,
                utilization: card.utilization,
            })
        };
        self.readings.iter().filter_map(sample).collect()
    }

    /// Names the assignment's cards as the runtime will know them now, and says whether all of them work.
    pub(crate) fn resolve(&mut self, assignment: &mut Assignment) -> bool {
        if assignment.spec.vram.is_some() && self.finds_exclusive_card_taken(&assignment.gpus) {
            return false;
        }
        let working = || self.readings.iter().filter(|it| !it.card.is_broken() && self.driver_problem.is_none());
        let given = assignment.gpus.iter().map(|gpu| working().find(|it| it.card.uuid.as_ref() == Some(&gpu.uuid)));
        let (Some(given), local) = (given.collect::<Option<Vec<_>>>(), &mut assignment.local) else { return false };
        local.cards_on_node = self.readings.len();
        local.mask = mask::mask(&self.readings, &given);
        local.devices = assignment.spec.image.as_ref().map(|_| mask::devices(&given)).unwrap_or_default();
        let model = |(gpu, it): (&Gpu, &&Reading)| GpuModel {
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
        self.note_taken(uuid, Access::Whole, reason);
        true
    }

    pub(crate) fn describe(&self) -> Gpus {
        let card = |reading @ Reading { card, .. }: &Reading| {
            let taken = |access| self.taken.get(&(card.uuid.clone()?, access)).cloned();
            // While a job of ours has a share, nobody can tell whether the other queue's is still there.
            let shared = taken(Access::Whole).filter(|_| !self.is_booked(card));
            let shared = shared.map(if card.is_exclusive { Obstacle::Locked } else { Obstacle::Foreign });
            let overlaps =
                |other: &&Reading| other.card.index == card.index && other.card.mig.is_some() != card.mig.is_some();
            let resplit = self.readings.iter().filter(overlaps).find(|other| self.is_booked(&other.card));
            let resplit = resplit
                .map(|other| format!("a job still has GPU {}, from before the change of MIG", other.card.label()));
            let locked = resplit.or_else(|| taken(Access::Shared)).map(Obstacle::Locked);
            let locked = locked.or_else(|| occupancy::blocker(reading)).or(shared);
            let foreign = card.foreign.clone().filter(|foreign| foreign.memory > 0);
            Card { obstacle: card.obstacle.clone().or(locked), foreign, ..card.clone() }
        };
        self.driver_problem.clone().map_or_else(|| Gpus::Known(self.readings.iter().map(card).collect()), Gpus::Unknown)
    }
}
