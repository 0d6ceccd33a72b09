//! NVIDIA cards, through the driver's own library, which is loaded at run time.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use trainyard_model::GpuUuid;
use trainyard_model::card::{Card, Link, Obstacle};

use super::{GpuProcess, Reading, Vendor};

#[derive(Default)]
pub(super) struct Driver {
    library: Option<Nvml>,
    /// From each GPU to each. It takes many calls, and is asked again only when the cards are no longer these.
    links: (Vec<Option<GpuUuid>>, Vec<Vec<Link>>),
}

impl Driver {
    /// After an error the library is loaded afresh, so that a mended driver is found.
    pub(super) fn read(&mut self) -> Result<Vec<Reading>, String> {
        let broken = |error: NvmlError| format!("the NVIDIA driver does not work: {}", describe(&error));
        let nvml = match self.library.take().map_or_else(Nvml::init, Ok) {
            Ok(nvml) => nvml,
            Err(error) if is_not_installed(&error) => return Ok(Vec::new()),
            Err(error) => return Err(broken(error)),
        };
        let count = nvml.device_count().map_err(broken)?;
        let mut readings: Vec<_> = (0..count).flat_map(|index| read_gpu(&nvml, index)).collect();
        let uuids: Vec<_> = readings.iter().map(|reading| reading.card.uuid.clone()).collect();
        if self.links.0 != uuids {
            let links_of = |from| (0..count).map(|to| link(&nvml, from, to).unwrap_or(Link::System)).collect();
            self.links = (uuids, (0..count).map(links_of).collect());
        }
        let version = nvml.sys_driver_version().ok();
        for Reading { card, driver, .. } in &mut readings {
            driver.clone_from(&version);
            card.links = self.links.1.get(card.index as usize).cloned().unwrap_or_default();
        }
        self.library = Some(nvml);
        Ok(readings)
    }
}

fn is_not_installed(error: &NvmlError) -> bool {
    matches!(error, NvmlError::LibloadingError(_))
        && describe(error).contains("No such file")
        && !Path::new("/dev/nvidiactl").exists()
}

/// The loader's own words are at the end of the chain.
fn describe(error: &NvmlError) -> String {
    if matches!(error, NvmlError::GpuLost) {
        return "it fell off the bus".to_owned();
    }
    let chain = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

/// A GPU that is split gives its instances, and is not offered itself.
fn read_gpu(nvml: &Nvml, index: u32) -> Vec<Reading> {
    let device = match nvml.device_by_index(index) {
        Ok(device) if device.mig_mode().is_ok_and(|mode| mode.current == 1) => device,
        whole => return vec![read_card(index, None, whole)],
    };
    // That count is the most there can be.
    let slots = (0..device.mig_device_count().unwrap_or(0)).map(|slot| (slot, device.mig_device_by_index(slot)));
    let filled = slots.filter(|(_, instance)| !matches!(instance, Err(NvmlError::NotFound)));
    let mut instances: Vec<_> = filled.map(|(slot, instance)| read_card(index, Some(slot), instance)).collect();
    if instances.is_empty() {
        let unusable = Obstacle::Broken("MIG is on, and it has no instance".to_owned());
        instances.push_mut(read_card(index, None, Ok(device))).card.obstacle.get_or_insert(unusable);
    }
    instances
}

fn read_card(index: u32, mig: Option<u32>, device: Result<Device<'_>, NvmlError>) -> Reading {
    let mut card = Card { index, mig, ..Card::default() };
    let processes = device.and_then(|device| {
        card.uuid = Some(GpuUuid(device.uuid()?));
        card.name = optional(device.name())?;
        (card.memory_total, card.memory_used) = optional(device.memory_info())?.map(|it| (it.total, it.used)).unzip();
        card.utilization = optional(device.utilization_rates())?.map(|rates| rates.gpu);
        let lists = [optional(device.running_compute_processes())?, optional(device.running_graphics_processes())?];
        // A process that both computes and draws is in both.
        let memories = lists.into_iter().flatten().flatten().map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => (process.pid, Some(bytes)),
            UsedGpuMemory::Unavailable => (process.pid, None),
        });
        Ok(memories.collect::<BTreeMap<_, _>>().into_iter().map(|(pid, memory)| GpuProcess::new(pid, memory)).collect())
    });
    let processes = processes.unwrap_or_else(|error| {
        card.obstacle = Some(Obstacle::Broken(describe(&error)));
        Vec::new()
    });
    Reading { card, vendor: Vendor::Nvidia, driver: None, processes }
}

fn link(nvml: &Nvml, from: u32, to: u32) -> Result<Link, NvmlError> {
    if from == to {
        return Ok(Link::Same);
    }
    let (from, to) = (nvml.device_by_index(from)?, nvml.device_by_index(to)?);
    if matches!(from.p2p_status(&to, P2pCapabilitiesIndex::NvLink), Ok(P2pStatus::Ok)) {
        return Ok(Link::Direct);
    }
    Ok(match from.topology_common_ancestor(to)? {
        TopologyLevel::Internal | TopologyLevel::Single | TopologyLevel::Multiple => Link::Switch,
        TopologyLevel::HostBridge => Link::Bridge,
        TopologyLevel::Node => Link::Numa,
        TopologyLevel::System => Link::System,
    })
}

/// Healthy cards and old drivers lack all sorts of readings. Only an error that speaks of the card counts against it.
fn optional<T>(reading: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match reading {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired | NvmlError::InsufficientPower)) => Err(error),
        reading => Ok(reading.ok()),
    }
}
