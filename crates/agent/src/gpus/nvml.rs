//! NVIDIA cards, through the driver's own library, which is loaded at run time.

use std::error::Error;
use std::path::Path;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use trainyard_model::GpuUuid;
use trainyard_model::node::{Card, Obstacle};

use super::Reading;

#[derive(Default)]
pub(super) struct Driver(Option<Nvml>);

impl Driver {
    /// After an error the library is loaded afresh, so that a mended driver is found.
    pub(super) fn read(&mut self) -> Result<Vec<Reading>, String> {
        let broken = |error: NvmlError| format!("the NVIDIA driver does not work: {}", describe(&error));
        let nvml = match self.0.take().map_or_else(Nvml::init, Ok) {
            Ok(nvml) => nvml,
            Err(error) if is_not_installed(&error) => return Ok(Vec::new()),
            Err(error) => return Err(broken(error)),
        };
        let readings = (0..nvml.device_count().map_err(broken)?).map(|index| read_card(&nvml, index)).collect();
        self.0 = Some(nvml);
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

fn read_card(nvml: &Nvml, index: u32) -> Reading {
    let mut card = Card { index, ..Card::default() };
    let mut read = || {
        let device = nvml.device_by_index(index)?;
        card.uuid = Some(GpuUuid(device.uuid()?));
        card.name = optional(device.name())?;
        (card.memory_total, card.memory_used) = optional(device.memory_info())?.map(|it| (it.total, it.used)).unzip();
        card.utilization = optional(device.utilization_rates())?.map(|rates| rates.gpu);
        Ok(optional(device.running_compute_processes())?.iter().flatten().map(|process| process.pid).collect())
    };
    let pids = read().unwrap_or_else(|error| {
        card.obstacle = Some(Obstacle::Broken(describe(&error)));
        Vec::new()
    });
    Reading { card, pids }
}

/// Healthy cards and old drivers lack all sorts of readings. Only an error that speaks of the card counts against it.
fn optional<T>(reading: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match reading {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired | NvmlError::InsufficientPower)) => Err(error),
        reading => Ok(reading.ok()),
    }
}
