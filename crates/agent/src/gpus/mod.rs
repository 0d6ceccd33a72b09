//! Finding the node's cards, and keeping track of who else has them.

mod amd;
mod inventory;
mod mask;
mod nvml;
mod occupancy;

use std::time::{Duration, Instant};

pub(crate) use inventory::Inventory;
pub(crate) use occupancy::Tenant;
use tokio::sync::{mpsc, oneshot};
use trainyard_model::card::{Card, Label};
use trainyard_supervisor::process::Lineage;

use crate::{Event, Events};

const INTERVAL: Duration = Duration::from_secs(2);
/// A call to a failing driver can hang for good.
const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Probe {
    began: Instant,
    /// The error says what is wrong with the driver.
    readings: Result<Vec<Reading>, String>,
}

#[derive(Clone)]
struct Reading {
    card: Card,
    vendor: Vendor,
    /// Its version.
    driver: Option<String>,
    processes: Vec<GpuProcess>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Vendor {
    Nvidia,
    /// With its number among the cards that the runtime can open, and whether that knows it by its UUID too.
    Amd {
        ordinal: u32,
        has_uuid: bool,
        render_minor: u64,
    },
}

#[derive(Clone)]
struct GpuProcess {
    pid: u32,
    memory: Option<u64>,
    /// Absent for one that is hidden, as the host's processes are in a container.
    lineage: Option<Lineage>,
}

impl GpuProcess {
    fn new(pid: u32, memory: Option<u64>) -> Self {
        Self { pid, memory, lineage: Lineage::of(pid) }
    }
}

/// Gives the first probe. Later ones come as events, unless the machine has no GPU.
pub(crate) async fn start_probing(events: Events) -> Probe {
    let (first, answer) = oneshot::channel();
    let mut first = Some(first);
    tokio::spawn(probe_repeatedly(move |probe| match first.take() {
        Some(first) => drop(first.send(probe)),
        None => drop(events.send(Event::Probed(probe))),
    }));
    answer.await.unwrap_or_else(|_| Probe { began: Instant::now(), readings: Err("the GPU probe crashed".into()) })
}

/// What an agent that started now would find.
pub struct Survey {
    pub cards: Vec<Card>,
    /// Its version.
    pub driver: Option<String>,
    /// The NVIDIA cards that podman has no device for.
    pub without_cdi: Vec<Label>,
}

/// The error says what is wrong with the driver.
pub async fn survey() -> Result<Survey, String> {
    let readings = start_probing(mpsc::unbounded_channel().0).await.readings?;
    Ok(Survey {
        driver: readings.iter().find_map(|reading| reading.driver.clone()),
        without_cdi: mask::without_cdi(&readings),
        cards: readings.into_iter().map(|reading| reading.card).collect(),
    })
}

#[derive(Default)]
struct Drivers {
    nvidia: nvml::Driver,
    has_seen_nvidia: bool,
    has_seen_discrete: bool,
}

impl Drivers {
    /// The graphics of the processor count only on a machine that has never had another GPU.
    fn read(&mut self) -> Result<Vec<Reading>, String> {
        let nvidia = self.nvidia.read();
        self.has_seen_nvidia |= nvidia.as_ref().is_ok_and(|readings| !readings.is_empty());
        let mut amd = if self.has_seen_nvidia { Vec::new() } else { amd::read() };
        self.has_seen_discrete |= !amd.iter().all(amd::is_integrated);
        amd.retain(|reading| !(self.has_seen_discrete && amd::is_integrated(reading)));
        // NVIDIA's library may be installed where there is no card for it.
        if self.has_seen_nvidia || (nvidia.is_err() && !self.has_seen_discrete) { nvidia } else { Ok(amd) }
    }
}

async fn probe_repeatedly(mut publish: impl FnMut(Probe)) {
    let mut driver = Drivers::default();
    let mut has_gpus = false;
    loop {
        let began = Instant::now();
        let mut call = tokio::task::spawn_blocking(move || (driver.read(), driver));
        let answer = if let Ok(answer) = tokio::time::timeout(DEADLINE, &mut call).await {
            answer
        } else {
            publish(Probe { began, readings: Err(format!("the GPU driver has not answered for {DEADLINE:?}")) });
            call.await
        };
        let Ok((readings, returned)) = answer else { return };
        driver = returned;
        has_gpus |= !readings.as_ref().is_ok_and(Vec::is_empty);
        publish(Probe { began, readings });
        if !has_gpus {
            return;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
