//! The ways in which real drivers and machines differ. Each variant cites its source, where `nvml.h` is NVIDIA's header.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::{ComputeMode, FakeCard, FakeMachine};

const MIB: u64 = 1 << 20;
/// A pid that no process has: it is above the largest that Linux gives out.
const DESKTOP_PID: u32 = 6_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Personality {
    /// A server with a recent driver.
    #[default]
    Current,
    /// Only the first version of each call, with process records of 16 bytes, and no MIG (NVIDIA/go-nvml#21).
    Driver440,
    /// Neither `MemoryInfo_v2` nor the `_v3` lists (`nvitop/api/libnvml.py`).
    Driver470,
    /// Process records of 32 bytes, from 535.43 to 535.86 (XuehaiPan/nvitop#89, and its `libnvml.py`).
    Driver535,
    /// As [`Self::Wsl`], but `MemoryInfo_v2` answers `Unknown` (XuehaiPan/nvitop#30), and it has no `_v3` lists, lists no
    /// process and gives no utilization (Syllo/nvtop#124).
    Wsl516,
    /// Windows holds 2.8G under no pid, and no process has a size (XuehaiPan/nvitop#49, Syllo/nvtop#432).
    Wsl,
    /// A consumer card that drives a screen, with graphics processes that hold 3.3G, and neither ECC nor MIG (`nvml.h`).
    Desktop,
    /// Both memory calls answer `NotSupported`, as on a GB10 (`nvml.h`, XuehaiPan/nvitop#208).
    Unified,
    /// Each card is the one instance of a GPU, whose own memory and processes need privileges (`nvml.h`).
    Mig,
    /// Compute mode `EXCLUSIVE_PROCESS` (`nvml.h`).
    Exclusive,
    /// Exclusive mode, in which the one process is the server of MPS, and its clients have a list of their own (`nvml.h`).
    Mps,
}

impl Personality {
    pub(crate) fn is_wsl(self) -> bool {
        matches!(self, Self::Wsl | Self::Wsl516)
    }

    /// The functions that this driver's library lacks, without their prefix `nvmlDeviceGet`.
    fn missing(self) -> Vec<&'static str> {
        let since_535 = ["RunningProcessDetailList", "ConfComputeMemSizeInfo"];
        let v3 = ["ComputeRunningProcesses_v3", "GraphicsRunningProcesses_v3", "MPSComputeRunningProcesses_v3"];
        let v2 = ["ComputeRunningProcesses_v2", "GraphicsRunningProcesses_v2", "MPSComputeRunningProcesses_v2"];
        match self {
            Self::Driver440 => [&since_535[..], &v3, &v2, &["MemoryInfo_v2", "MigMode"]].concat(),
            Self::Driver470 => [&since_535[..], &v3, &["MemoryInfo_v2"]].concat(),
            Self::Wsl516 => [&since_535[..], &v3].concat(),
            Self::Driver535 => vec!["RunningProcessDetailList"],
            _ => Vec::new(),
        }
    }

    /// Installs the `library` that this crate builds at `target`. If the personality lacks some functions, they are
    /// renamed in a copy, so that the loader really does not find them.
    pub fn install(self, library: &Path, target: &Path) -> io::Result<()> {
        if self.missing().is_empty() {
            return std::os::unix::fs::symlink(library, target);
        }
        let mut bytes = fs::read(library)?;
        for name in self.missing() {
            let name = format!("nvmlDeviceGet{name}\0");
            // The first match is in the dynamic symbol table, which comes before any other text.
            let at = bytes.windows(name.len()).position(|window| window == name.as_bytes());
            bytes[at.ok_or(io::ErrorKind::InvalidData)?] = b'_';
        }
        fs::write(target, bytes)
    }
}

impl FakeMachine {
    /// Changes each card as the machine's personality demands.
    pub(crate) fn with_personality(mut self) -> Self {
        for card in &mut self.cards {
            match self.personality {
                Personality::Wsl | Personality::Wsl516 => {
                    card.graphics.push((DESKTOP_PID, 0));
                    card.nameless += 2844 * MIB;
                    card.has_display = true;
                }
                Personality::Desktop => {
                    card.graphics.extend([(DESKTOP_PID, 1500 * MIB), (DESKTOP_PID + 1, 1900 * MIB)]);
                    card.nameless += 200 * MIB;
                    card.has_display = true;
                }
                Personality::Unified => card.memory = None,
                Personality::Mig => {
                    let uuid = format!("GPU-around-{}", card.uuid);
                    *card = FakeCard { uuid, mig: Some(vec![Some(card.clone())]), ..card.clone() };
                }
                Personality::Exclusive => card.compute_mode = ComputeMode::ExclusiveProcess,
                Personality::Mps => {
                    card.compute_mode = ComputeMode::ExclusiveProcess;
                    card.mps_clients.append(&mut card.processes);
                    card.processes.extend(self.mps_server.map(|pid| (pid, 28 * MIB)));
                }
                Personality::Current | Personality::Driver440 | Personality::Driver470 | Personality::Driver535 => {}
            }
        }
        self
    }
}
