//! Reading one GPU. What a healthy card or an old driver may lack is left out. Any other failure sets the card aside.

use std::collections::BTreeMap;

use nvml_wrapper::enum_wrappers::device::{ComputeMode, EccCounter, MemoryError};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use trainyard_model::card::{Card, Obstacle};
use trainyard_model::{GpuUuid, count};

use super::describe;
use super::versions::{self, ProcessList};
use crate::gpus::{CardReading, GpuProcess, GpuProcessRole, Vendor};

/// `nvidia-cuda-mps-server`, as the kernel cuts it.
const MPS_SERVER: &str = "nvidia-cuda-mps";

/// A GPU that is split gives its instances, and is not offered itself.
pub(super) fn read_gpu(nvml: &Nvml, index: u32) -> Vec<CardReading> {
    let device = match nvml.device_by_index(index) {
        Ok(device) => device,
        Err(error) => return vec![read_card(index, None, Err(error))],
    };
    let (mut readings, problem) = match read_instances(index, &device) {
        Ok(Some(instances)) if !instances.is_empty() => (instances, None),
        Ok(Some(_)) => (Vec::new(), Some("MIG is on, and it has no instance".to_owned())),
        Ok(None) => (Vec::new(), None),
        Err(error) => (Vec::new(), Some(describe(&error))),
    };
    let problem = problem.or_else(|| damage(&device));
    if readings.is_empty() {
        readings.push(read_card(index, None, Ok(device)));
    }
    if let Some(problem) = problem {
        for reading in &mut readings {
            reading.card.obstacle = Some(Obstacle::Broken(problem.clone()));
        }
    }
    readings
}

/// Returns `None` if MIG is off.
fn read_instances(index: u32, device: &Device<'_>) -> Result<Option<Vec<CardReading>>, NvmlError> {
    if if_supported(device.mig_mode())?.is_none_or(|mode| mode.current != 1) {
        return Ok(None);
    }
    // That count is the most there can be.
    let slots = (0..device.mig_device_count()?).map(|slot| (slot, device.mig_device_by_index(slot)));
    let filled = slots.filter(|(_, instance)| !matches!(instance, Err(NvmlError::NotFound)));
    Ok(Some(filled.map(|(slot, instance)| read_card(index, Some(slot), instance)).collect()))
}

/// The volatile count starts from 0 when the card is reset.
fn damage(device: &Device<'_>) -> Option<String> {
    let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile).ok().filter(|&it| it > 0)?;
    Some(format!("it has had {}; drain the node and reset the card", count(errors, "uncorrected ECC error")))
}

fn read_card(index: u32, mig: Option<u32>, device: Result<Device<'_>, NvmlError>) -> CardReading {
    let mut reading = CardReading::new(Card { index, mig, ..Card::default() }, Vendor::Nvidia);
    if let Err(error) = device.and_then(|device| fill(&mut reading, &device)) {
        reading.card.obstacle = Some(Obstacle::Broken(describe(&error)));
    }
    reading
}

fn fill(reading: &mut CardReading, device: &Device<'_>) -> Result<(), NvmlError> {
    let card = &mut reading.card;
    card.uuid = Some(GpuUuid(device.uuid()?));
    card.name = optional(device.name())?;
    card.utilization = optional(device.utilization_rates())?.map(|rates| rates.gpu);
    reading.has_display = optional(device.is_display_active())?.unwrap_or(false);
    match versions::memory(device) {
        Ok(memory) if memory.total > 0 => {
            card.memory_total = Some(memory.total);
            card.memory_used = Some(memory.used);
        }
        // It has unified memory.
        Ok(_) | Err(NvmlError::NotSupported) => {}
        Err(error) => return Err(error),
    }

    let mode = if_supported(device.compute_mode())?.unwrap_or(ComputeMode::Default);
    if mode == ComputeMode::Prohibited {
        let problem = "its compute mode is Prohibited; `nvidia-smi -c DEFAULT` allows jobs";
        card.obstacle = Some(Obstacle::Broken(problem.to_owned()));
    }
    let is_exclusive = matches!(mode, ComputeMode::ExclusiveProcess | ComputeMode::ExclusiveThread);
    // Otherwise the memory in use tells whether the card is free. With a display, that could pass for the desktop's.
    let needs_processes = is_exclusive || card.memory_used.is_none() || reading.has_display;
    reading.processes = read_processes(device, needs_processes)?;
    // The one process that such a card allows may be the server of MPS, which takes many clients.
    reading.card.is_exclusive = is_exclusive && !reading.has_mps();
    Ok(())
}

fn read_processes(device: &Device<'_>, are_needed: bool) -> Result<Vec<GpuProcess>, NvmlError> {
    let computing = versions::processes(device, ProcessList::Compute);
    let computing = if are_needed { if_supported(computing)? } else { optional(computing)? };
    let clients = optional(versions::processes(device, ProcessList::MpsClients))?;
    let drawing = optional(versions::processes(device, ProcessList::Graphics))?;

    let mut all = BTreeMap::new();
    for (pid, memory) in computing.into_iter().chain(clients).flatten() {
        let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        let role = if name.trim_end() == MPS_SERVER { GpuProcessRole::MpsServer } else { GpuProcessRole::Computes };
        all.insert(pid, (memory, role));
    }
    for (pid, memory) in drawing.into_iter().flatten() {
        all.entry(pid)
            .and_modify(|(_, role)| *role = GpuProcessRole::ComputesAndDraws)
            .or_insert((memory, GpuProcessRole::Draws));
    }
    Ok(all.into_iter().map(|(pid, (memory, role))| GpuProcess::new(pid, memory, role)).collect())
}

/// This is for a reading that decides who may have the card. Some calls refuse the handle of a MIG instance as an
/// argument.
fn if_supported<T>(reading: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match reading {
        Err(
            NvmlError::NotSupported
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::InvalidArg,
        ) => Ok(None),
        reading => reading.map(Some),
    }
}

/// This is for a reading that the card can do without. Only an error that speaks of the card counts against it.
fn optional<T>(reading: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match reading {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired | NvmlError::InsufficientPower)) => Err(error),
        reading => Ok(reading.ok()),
    }
}
