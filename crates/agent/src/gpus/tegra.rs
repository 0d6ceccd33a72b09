//! The GPU of a Jetson, which has no NVML before `JetPack` 6, and is known by its device file.

use std::path::Path;

use trainyard_model::GpuUuid;
use trainyard_model::card::Card;

use super::{CardReading, Vendor};

/// The control device of the nvgpu driver, by its new and its old name.
const DEVICES: [&str; 2] = ["/dev/nvgpu/igpu0/ctrl", "/dev/nvhost-ctrl-gpu"];

/// Nothing says what a job takes of it, so it runs one at a time.
pub(super) fn read() -> Option<CardReading> {
    DEVICES.iter().find(|device| Path::new(device).exists())?;
    let card = Card {
        uuid: Some(GpuUuid("GPU-tegra".to_owned())),
        name: Some("NVIDIA Tegra".to_owned()),
        is_exclusive: true,
        ..Card::default()
    };
    Some(CardReading::new(card, Vendor::Nvidia))
}
