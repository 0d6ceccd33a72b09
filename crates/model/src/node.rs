//! What a node has to offer, as its agent sees it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{BootId, GpuUuid, NodeName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub boot_id: BootId,
    /// How many jobs it runs at once.
    pub slots: usize,
    pub gpus: Gpus,
    /// Where its jobs' output folders go.
    pub outputs: PathBuf,
    /// Why it can start nothing for now.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gpus {
    /// Empty on a machine without GPUs.
    Known(Vec<Card>),
    /// The driver is there but does not work, so nobody knows how many cards there are.
    Unknown(String),
}

impl Gpus {
    pub fn cards(&self) -> &[Card] {
        match self {
            Self::Known(cards) => cards,
            Self::Unknown(_) => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// Its place in PCI order, as `nvidia-smi` counts.
    pub index: u32,
    /// Unknown for a card that never answered.
    pub uuid: Option<GpuUuid>,
    pub name: Option<String>,
    /// In bytes.
    pub memory_total: Option<u64>,
    pub memory_used: Option<u64>,
    /// In percent.
    pub utilization: Option<u32>,
    /// What keeps it from our jobs, other than one of them.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "summary", rename_all = "snake_case")]
pub enum Obstacle {
    /// Someone else is using it.
    Foreign(String),
    Broken(String),
}

/// A card as given to an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub index: u32,
    pub uuid: GpuUuid,
}
