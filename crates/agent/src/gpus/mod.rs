//! Finding the node's cards, and keeping track of who else has them. A task probes the driver every two seconds, and
//! the [`GpuInventory`] merges each probe with what the node's own attempts have booked.

mod amd;
mod crowding;
mod inherited;
mod inventory;
mod mask;
mod nvml;
mod occupancy;
mod tegra;

use std::time::{Duration, Instant};

pub(crate) use inventory::GpuInventory;
pub(crate) use occupancy::GpuBooking;
use tokio::sync::{oneshot, watch};
use trainyard_model::card::{Card, CardLabel};
use trainyard_supervisor::process::Lineage;

use crate::event::{AgentEvent, Events};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// A call to a failing driver can hang for good.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct GpuProbe {
    began: Instant,
    /// The error says what is wrong with the driver.
    readings: Result<Vec<CardReading>, String>,
}

/// What a driver says of one card.
#[derive(Clone)]
struct CardReading {
    card: Card,
    vendor: Vendor,
    /// The driver's version.
    driver: Option<String>,
    processes: Vec<GpuProcess>,
    /// The card drives a screen.
    has_display: bool,
    /// The card is the graphics of the processor.
    is_integrated: bool,
}

impl CardReading {
    fn new(card: Card, vendor: Vendor) -> Self {
        Self { card, vendor, driver: None, processes: Vec::new(), has_display: false, is_integrated: false }
    }

    fn has_mps(&self) -> bool {
        self.processes.iter().any(|process| process.role == GpuProcessRole::MpsServer)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Vendor {
    Nvidia,
    Amd {
        /// The card's number among those that the runtime can open.
        ordinal: u32,
        /// The runtime knows the card by its UUID too.
        has_uuid: bool,
        render_minor: u64,
    },
}

#[derive(Clone)]
struct GpuProcess {
    pid: u32,
    memory: Option<u64>,
    role: GpuProcessRole,
    /// This is absent for a process that is hidden, as the host's processes are in a container.
    lineage: Option<Lineage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum GpuProcessRole {
    Computes,
    Draws,
    ComputesAndDraws,
    MpsServer,
}

impl GpuProcess {
    fn new(pid: u32, memory: Option<u64>, role: GpuProcessRole) -> Self {
        Self { pid, memory, role, lineage: Lineage::of(pid) }
    }
}

/// Returns the first probe. Later ones come as events, unless the machine has no GPU or the cards are released.
async fn start_probing(events: Events, is_released: watch::Receiver<bool>) -> GpuProbe {
    let (first, answer) = oneshot::channel();
    let mut first = Some(first);
    tokio::spawn(probe_repeatedly(is_released, move |probe| match first.take() {
        // If nobody waits for the first probe, nobody needs it.
        Some(first) => drop(first.send(probe)),
        None => events.send(AgentEvent::GpusProbed(probe)),
    }));
    answer.await.unwrap_or_else(|_| GpuProbe { began: Instant::now(), readings: Err("the GPU probe crashed".into()) })
}

/// What an agent that started now would find.
pub struct GpuSurvey {
    pub cards: Vec<Card>,
    /// The driver's version.
    pub driver: Option<String>,
    /// The NVIDIA cards that podman has no device for.
    pub without_cdi: Vec<CardLabel>,
}

/// The error says what is wrong with the driver.
pub async fn survey() -> Result<GpuSurvey, String> {
    let readings = read_once().await?;
    Ok(GpuSurvey {
        driver: readings.iter().find_map(|reading| reading.driver.clone()),
        without_cdi: mask::without_cdi(&readings),
        cards: readings.into_iter().map(|reading| reading.card).collect(),
    })
}

/// Returns the mask that this process was started with, as a shell would set it, if that hides any card.
pub async fn inherited_mask() -> Option<String> {
    // Without one, the driver is not asked.
    inherited::variables()?;
    Some(inherited::find(&read_once().await.ok()?)?.variables)
}

async fn read_once() -> Result<Vec<CardReading>, String> {
    start_probing(Events::channel().0, watch::channel(false).1).await.readings
}

#[derive(Default)]
struct Drivers {
    nvidia: nvml::NvmlDriver,
    has_seen_nvidia: bool,
    has_seen_discrete: bool,
}

impl Drivers {
    /// The graphics of the processor count only on a machine that has never had another GPU.
    fn read(&mut self) -> Result<Vec<CardReading>, String> {
        let nvidia = self.nvidia.read();
        let has_answered = nvidia.iter().flatten().any(|reading| reading.card.uuid.is_some());
        if !has_answered
            && !self.has_seen_nvidia
            && let Some(tegra) = tegra::read()
        {
            return Ok(vec![tegra]);
        }
        self.has_seen_nvidia |= nvidia.as_ref().is_ok_and(|readings| !readings.is_empty());
        let mut amd = if self.has_seen_nvidia { Vec::new() } else { amd::read() };
        self.has_seen_discrete |= !amd.iter().all(|reading| reading.is_integrated);
        amd.retain(|reading| !(self.has_seen_discrete && reading.is_integrated));
        // NVIDIA's library may be installed where there is no card for it.
        if self.has_seen_nvidia || (nvidia.is_err() && !self.has_seen_discrete) { nvidia } else { Ok(amd) }
    }
}

async fn probe_repeatedly(mut is_released: watch::Receiver<bool>, mut publish: impl FnMut(GpuProbe)) {
    let mut driver = Drivers::default();
    let mut has_gpus = false;
    loop {
        let began = Instant::now();
        let mut call = tokio::task::spawn_blocking(move || (driver.read(), driver));
        let answer = if let Ok(answer) = tokio::time::timeout(DRIVER_TIMEOUT, &mut call).await {
            answer
        } else {
            publish(GpuProbe {
                began,
                readings: Err(format!("the GPU driver has not answered for {DRIVER_TIMEOUT:?}")),
            });
            call.await
        };
        let Ok((readings, returned)) = answer else { return };
        driver = returned;
        has_gpus |= !readings.as_ref().is_ok_and(Vec::is_empty);
        publish(GpuProbe { began, readings });
        if !has_gpus {
            return;
        }
        if let Ok(Err(_agent_is_gone)) = tokio::time::timeout(PROBE_INTERVAL, is_released.changed()).await {
            return;
        }
        if *is_released.borrow_and_update() {
            // The driver neither resets a card nor turns MIG on while any process has the library open.
            let library = std::mem::take(&mut driver.nvidia);
            let closed = tokio::task::spawn_blocking(|| drop(library)).await;
            if closed.is_err() || is_released.wait_for(|is_released| !is_released).await.is_err() {
                return;
            }
        }
    }
}
