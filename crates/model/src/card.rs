//! A GPU, and who is using it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GpuUuid, JobId, Size};

/// A whole GPU, or one MIG instance of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Card {
    /// Its place in PCI order, as `nvidia-smi` counts, or for AMD in the kernel's order.
    pub index: u32,
    /// Its number among the instances of the GPU with that index.
    pub mig: Option<u32>,
    /// Unknown for a card that never answered.
    pub uuid: Option<GpuUuid>,
    pub name: Option<String>,
    /// In bytes. A card that has none of its own uses the host's.
    pub memory_total: Option<u64>,
    pub memory_used: Option<u64>,
    /// In percent.
    pub utilization: Option<u32>,
    /// It takes one job at a time, even of those with `vram`.
    #[serde(default)]
    pub is_exclusive: bool,
    /// How it reaches the GPU of each index.
    #[serde(default)]
    pub links: Vec<Link>,
    /// What is in use beyond our jobs' bookings.
    pub foreign: Option<ForeignUse>,
    /// What keeps it from our jobs, other than one of them.
    pub obstacle: Option<Obstacle>,
}

impl Card {
    pub fn label(&self) -> CardLabel {
        CardLabel(self.index, self.mig)
    }

    pub fn link_to(&self, other: &Self) -> Link {
        self.links.get(other.index as usize).copied().unwrap_or(Link::System)
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.obstacle, Some(Obstacle::Broken(_)))
    }

    pub fn foreign_memory(&self) -> Size {
        Size(self.foreign.as_ref().map_or(0, |foreign| foreign.memory))
    }

    /// Returns the memory that others hold for more than showing a desktop.
    pub fn foreign_work(&self) -> Size {
        Size(self.foreign.as_ref().map_or(0, |foreign| foreign.memory.saturating_sub(foreign.desktop)))
    }

    pub fn as_gpu(&self) -> Option<Gpu> {
        Some(Gpu { index: self.index, mig: self.mig, uuid: self.uuid.clone()? })
    }
}

/// A card as given to an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    pub index: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mig: Option<u32>,
    pub uuid: GpuUuid,
}

impl Gpu {
    pub fn label(&self) -> CardLabel {
        CardLabel(self.index, self.mig)
    }
}

/// What people call a card: `1`, or `1:0` for a MIG instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CardLabel(u32, Option<u32>);

impl fmt::Display for CardLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        self.1.map_or(Ok(()), |instance| write!(f, ":{instance}"))
    }
}

/// The way from one GPU to another, fastest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    Same,
    /// `NVLink`, or AMD's XGMI.
    Direct,
    /// Through `PCIe` switches alone.
    Switch,
    /// Through one host bridge.
    Bridge,
    /// Within one NUMA node.
    Numa,
    /// Between sockets, or unknown.
    System,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ForeignUse {
    /// In bytes.
    pub memory: u64,
    /// The part of that which is taken for a desktop's, and keeps no job away.
    #[serde(default)]
    pub desktop: u64,
    /// The largest first. Perhaps not all of them: containers and WSL hide processes.
    pub processes: Vec<Occupant>,
    /// They have let go, and it still counts for `foreign_cooldown`.
    #[serde(default)]
    pub is_cooling: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Occupant {
    pub pid: u32,
    /// Unknown for a process that the agent cannot see.
    pub user: Option<String>,
    /// In bytes.
    pub memory: Option<u64>,
    /// Set for a job of ours that is above its share, or on a card that it was not given.
    pub job: Option<JobId>,
}

/// Shows the use as in `18G held by pid 4121 of user bob`.
impl fmt::Display for ForeignUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_NAMED: usize = 3;
        let name = |it: &Occupant| {
            let who = match (it.job, &it.user) {
                (Some(job), _) => format!("job {job} outside its booking"),
                (None, Some(user)) => format!("pid {} of user {user}", it.pid),
                (None, None) => format!("pid {}", it.pid),
            };
            it.memory
                .filter(|_| self.processes.len() > 1)
                .map_or(who.clone(), |bytes| format!("{who} ({})", Size(bytes)))
        };
        let mut holders: Vec<_> = self.processes.iter().take(MAX_NAMED).map(name).collect();
        if holders.is_empty() || self.processes.len() > MAX_NAMED {
            holders.push("other processes".to_owned());
        }
        write!(
            f,
            "{} {} by {}",
            Size(self.memory),
            if self.is_cooling { "lately held" } else { "held" },
            holders.join(", ")
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "summary", rename_all = "snake_case")]
pub enum Obstacle {
    /// Someone else is using it. A `vram` job may have what they leave.
    Foreign(String),
    /// Its host-wide lock cannot be had, even to share.
    Locked(String),
    Broken(String),
}
