//! AMD cards, from what the kernel's KFD and amdgpu drivers put in sysfs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::disk;
use trainyard_model::GpuUuid;
use trainyard_model::card::{Card, Link, Obstacle};

use super::{CardReading, GpuProcess, GpuProcessRole, Vendor};

const KFD: &str = "/sys/devices/virtual/kfd/kfd";
const XGMI: u64 = 11;
/// The `heap_type`s of a card's own memory: what the processor can reach of it, and the rest.
const FRAME_BUFFER: [u64; 2] = [1, 2];
/// A card with no more VRAM than this is the graphics of the processor.
const MAX_INTEGRATED_VRAM: u64 = 2 << 30;

/// A node of KFD's topology that is a GPU.
struct TopologyNode {
    number: u32,
    folder: PathBuf,
    gpu_id: u64,
    properties: Properties,
}

struct Properties(HashMap<String, u64>);

impl Properties {
    fn read(folder: &Path) -> Self {
        let text = fs::read_to_string(folder.join("properties")).unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Self(pairs.filter_map(|(name, value)| Some((name.to_owned(), value.trim().parse().ok()?))).collect())
    }

    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }
}

pub(super) fn read() -> Vec<CardReading> {
    let nodes = numbered(&Path::new(KFD).join("topology/nodes")).into_iter().filter_map(|(number, folder)| {
        let gpu_id = read_number(&folder.join("gpu_id")).ok()?;
        let properties = Properties::read(&folder);
        (gpu_id != 0 && properties.get("simd_count") > 0).then_some(TopologyNode { number, folder, gpu_id, properties })
    });
    let nodes: Vec<_> = nodes.collect();
    let mut ordinal = 0;
    (0..).zip(&nodes).map(|(index, node)| node.read(index, &nodes, &mut ordinal)).collect()
}

impl TopologyNode {
    /// `next_ordinal` counts the cards that can be opened: the runtime passes over the others.
    fn read(&self, index: u32, all: &[Self], next_ordinal: &mut u32) -> CardReading {
        let property = |name| self.properties.get(name);
        let minor = property("drm_render_minor");
        let render = format!("/dev/dri/renderD{minor}");
        let device = PathBuf::from(format!("/sys/class/drm/renderD{minor}/device"));
        let try_open = |path: &str| {
            File::options().read(true).write(true).open(path).err().map(|error| format!("cannot open {path}: {error}"))
        };
        // Opening /dev/kfd would make the agent a user of every card.
        let unopenable =
            try_open(&render).or_else(|| (!Path::new("/dev/kfd").exists()).then(|| "there is no /dev/kfd".to_owned()));
        // The partitions of one card may have the same id.
        let id = property("unique_id");
        let has_uuid = id != 0 && all.iter().filter(|node| node.properties.get("unique_id") == id).count() == 1;
        let vendor = Vendor::Amd { ordinal: *next_ordinal, has_uuid, render_minor: minor };
        *next_ordinal += u32::from(unopenable.is_none());

        let used = read_number(&device.join("mem_info_vram_used"));
        let problem = match (unopenable, &used) {
            (Some(problem), _) => Some(problem),
            (None, Err(error)) if error.kind() != io::ErrorKind::NotFound || !device.exists() => {
                Some(format!("it does not answer: {error}"))
            }
            _ => None,
        };
        let uuid = if has_uuid { format!("GPU-{id:016x}") } else { format!("GPU-kfd-{}", self.gpu_id) };
        let version = property("gfx_target_version");
        let name = fs::read_to_string(device.join("product_name")).ok().filter(|name| !name.trim().is_empty());
        let name = name.map_or_else(
            || format!("AMD gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100),
            |it| it.trim().to_owned(),
        );
        let processes = self.processes();
        let vram = read_number(&device.join("mem_info_vram_total")).ok().filter(|&total| total > 0);
        let total = self.memory().or(vram);
        let busy = read_number(&device.join("gpu_busy_percent")).ok().and_then(|percent| percent.try_into().ok());
        let (memory_used, utilization) = match (total.zip(vram), used.ok()) {
            // An APU computes in the host's memory, beside the little that is set apart as its VRAM.
            (Some((total, vram)), Some(used)) if total > vram => {
                (Some(used + read_number(&device.join("mem_info_gtt_used")).unwrap_or(0)), busy)
            }
            (Some((total, vram)), Some(used)) if total > vram / 4 * 3 => (Some(used), busy),
            // Of a partitioned card, the first partition has the figures of the whole, and the others have none.
            _ => (Some(processes.iter().filter_map(|process| process.memory).sum()), None),
        };
        let card = Card {
            index,
            uuid: Some(GpuUuid(uuid)),
            name: Some(name),
            memory_total: total,
            memory_used,
            utilization,
            links: self.links(all),
            obstacle: problem.map(Obstacle::Broken),
            ..Card::default()
        };
        // The driver that comes with the kernel has no version of its own.
        let driver = ["/sys/module/amdgpu/version", "/proc/sys/kernel/osrelease"]
            .iter()
            .find_map(|it| fs::read_to_string(it).ok());
        CardReading {
            card,
            vendor,
            driver: driver.map(|version| format!("amdgpu {}", version.trim())),
            processes,
            has_display: has_display(&device),
            is_integrated: vram.is_some_and(|vram| vram <= MAX_INTEGRATED_VRAM),
        }
    }

    /// Returns the memory that the runtime offers to a program.
    fn memory(&self) -> Option<u64> {
        let banks = numbered(&self.folder.join("mem_banks")).into_iter().map(|(_, folder)| Properties::read(&folder));
        let own = banks.filter(|bank| FRAME_BUFFER.contains(&bank.get("heap_type")));
        Some(own.map(|bank| bank.get("size_in_bytes")).sum()).filter(|&size| size > 0)
    }

    fn links(&self, all: &[Self]) -> Vec<Link> {
        let io_links = numbered(&self.folder.join("io_links")).into_iter().map(|(_, folder)| Properties::read(&folder));
        let direct: Vec<_> = io_links.filter(|link| link.get("type") == XGMI).map(|link| link.get("node_to")).collect();
        let link = |other: &Self| match other.number {
            number if number == self.number => Link::Same,
            number if direct.contains(&number.into()) => Link::Direct,
            _ => Link::System,
        };
        all.iter().map(link).collect()
    }

    fn processes(&self) -> Vec<GpuProcess> {
        let holding = numbered(&Path::new(KFD).join("proc")).into_iter().filter_map(|(pid, folder)| {
            let memory = read_number(&folder.join(format!("vram_{}", self.gpu_id))).ok().filter(|&bytes| bytes > 0)?;
            Some(GpuProcess::new(pid, Some(memory), GpuProcessRole::Computes))
        });
        holding.collect()
    }
}

/// Whether one of the card's connectors is in use, such as `drm/card0/card0-DP-1`.
fn has_display(device: &Path) -> bool {
    let mut connectors = disk::children(&device.join("drm")).into_iter().flat_map(|card| disk::children(&card));
    connectors.any(|it| fs::read_to_string(it.join("enabled")).is_ok_and(|state| state.trim() == "enabled"))
}

/// Returns the entries that are named by a number, in the order of those numbers.
fn numbered(folder: &Path) -> Vec<(u32, PathBuf)> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut all: Vec<_> = entries.filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.path()))).collect();
    all.sort();
    all
}

fn read_number(file: &Path) -> io::Result<u64> {
    fs::read_to_string(file)?.trim().parse().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
