//! NVIDIA cards, through the driver's own library, which is loaded at run time.

mod card;
mod versions;

use std::error::Error;
use std::path::Path;

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};
use nvml_wrapper::error::NvmlError;
use trainyard_model::GpuUuid;
use trainyard_model::card::Link;
use trainyard_supervisor::host;

use super::CardReading;

/// The library that Windows provides to WSL if it has a card, which is then on no PCI bus under its own name.
const WSL_LIBRARY: &str = "/usr/lib/wsl/lib/libnvidia-ml.so.1";
/// `NVML_ERROR_GPU_NOT_FOUND`, which is newer than the binding.
const GPU_NOT_FOUND: u32 = 28;

#[derive(Default)]
pub(super) struct NvmlDriver {
    library: Option<Nvml>,
    /// The link from each GPU to each. Asking takes many calls, so that is done again only when the cards change.
    links: Vec<Vec<Link>>,
    linked_cards: Vec<Option<GpuUuid>>,
}

impl NvmlDriver {
    /// After an error the library is loaded again, so that a repaired driver is found.
    pub(super) fn read(&mut self) -> Result<Vec<CardReading>, String> {
        let broken = |error: NvmlError| format!("the NVIDIA driver does not work: {}", describe(&error));
        let nvml = match self.library.take().map_or_else(Nvml::init, Ok) {
            Ok(nvml) => nvml,
            Err(error) if means_no_card(&error) => return Ok(Vec::new()),
            Err(error) => return Err(broken(error)),
        };
        let count = nvml.device_count().map_err(broken)?;
        let mut readings: Vec<_> = (0..count).flat_map(|index| card::read_gpu(&nvml, index)).collect();
        let uuids: Vec<_> = readings.iter().map(|reading| reading.card.uuid.clone()).collect();
        if self.linked_cards != uuids {
            let links_of = |from| (0..count).map(|to| link(&nvml, from, to).unwrap_or(Link::System)).collect();
            self.links = (0..count).map(links_of).collect();
            self.linked_cards = uuids;
        }
        let version = nvml.sys_driver_version().ok();
        for CardReading { card, driver, .. } in &mut readings {
            driver.clone_from(&version);
            card.links = self.links.get(card.index as usize).cloned().unwrap_or_default();
        }
        self.library = Some(nvml);
        Ok(readings)
    }
}

/// Whether the error only says that this host has nothing of NVIDIA's. A CPU machine may have the library of a GPU
/// image.
fn means_no_card(error: &NvmlError) -> bool {
    if Path::new("/dev/nvidiactl").exists() {
        return false;
    }
    match error {
        NvmlError::LibloadingError(_) => describe(error).contains("No such file"),
        NvmlError::DriverNotLoaded | NvmlError::UnexpectedVariant(GPU_NOT_FOUND) => {
            !host::has_nvidia_card() && !Path::new(WSL_LIBRARY).exists()
        }
        _ => false,
    }
}

/// The loader's own words are at the end of the chain.
fn describe(error: &NvmlError) -> String {
    match error {
        NvmlError::GpuLost => return "it fell off the bus".to_owned(),
        NvmlError::Unknown => return "the driver answers with an unknown error".to_owned(),
        _ => {}
    }
    let chain = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

fn link(nvml: &Nvml, from: u32, to: u32) -> Result<Link, NvmlError> {
    if from == to {
        return Ok(Link::Same);
    }
    let from = nvml.device_by_index(from)?;
    let to = nvml.device_by_index(to)?;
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
