//! What a node has to offer, as its agent sees it.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZero;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::capabilities::{Capabilities, ExecutorHealth, ExternalScheduler};
use crate::card::{Card, Obstacle};
use crate::spec::shell::quote;
use crate::{BootId, Duration, Label, NodeName, Size};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    /// The name of the agent's host.
    pub host: String,
    /// Hosts that give the same word here have the same files at the same paths.
    pub filesystem: Option<String>,
    /// The version of the node's agent.
    pub version: String,
    /// A random id from the work folder, which tells the node from another machine that has been given the same name.
    pub work_id: String,
    pub boot_id: BootId,
    pub settings: Settings,
    #[serde(default)]
    pub capabilities: Capabilities,
    #[serde(default)]
    pub health: ExecutorHealth,
    pub gpus: Gpus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited_mask: Option<InheritedMask>,
    /// Whether the agent has stopped reading the cards. This is absent on a node without any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has_released_gpus: Option<bool>,
    pub cores: u32,
    pub memory: Size,
    /// The parent of the jobs' output folders.
    pub outputs: PathBuf,
    /// Why the node can start nothing for now.
    #[serde(rename = "trouble")] // Stored records have this name.
    pub problem: Option<String>,
}

/// The mask that an agent was started with, if that hides some of the cards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InheritedMask {
    /// The mask as a shell would set it, such as `CUDA_VISIBLE_DEVICES=2,3`.
    pub variables: String,
    /// The `index` and `mig` of the cards that the mask shows.
    pub cards: Vec<(u32, Option<u32>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub labels: BTreeSet<Label>,
    /// The indices of the cards that jobs may have, in the order in which they get them. All by default.
    pub gpus: Option<Vec<u32>>,
    pub max_parallel: usize,
    /// With more than this in others' hands, a card is not free.
    pub foreign_vram: Size,
    /// How long it stays so after they have let go.
    pub foreign_cooldown: Duration,
}

/// Some of a node's [`Settings`]. Those of `node set` go before its agent's flags, and those before its config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Overrides {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeSet<Label>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<NonZero<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foreign_vram: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foreign_cooldown: Option<Duration>,
}

impl Overrides {
    pub const KEYS: [&str; 5] = ["labels", "gpus", "max_parallel", "foreign_vram", "foreign_cooldown"];

    #[must_use]
    pub fn over(self, older: Self) -> Self {
        Self {
            labels: self.labels.or(older.labels),
            gpus: self.gpus.or(older.gpus),
            max_parallel: self.max_parallel.or(older.max_parallel),
            foreign_vram: self.foreign_vram.or(older.foreign_vram),
            foreign_cooldown: self.foreign_cooldown.or(older.foreign_cooldown),
        }
    }

    pub fn apply(self, settings: Settings) -> Settings {
        Settings {
            labels: self.labels.unwrap_or(settings.labels),
            gpus: self.gpus.or(settings.gpus),
            max_parallel: self.max_parallel.map_or(settings.max_parallel, NonZero::get),
            foreign_vram: self.foreign_vram.unwrap_or(settings.foreign_vram),
            foreign_cooldown: self.foreign_cooldown.unwrap_or(settings.foreign_cooldown),
        }
    }

    pub fn to_flags(&self) -> Vec<(&'static str, String)> {
        fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
            items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
        }
        let flags = [
            ("--label", self.labels.as_ref().map(list)),
            ("--gpus", self.gpus.as_ref().map(list)),
            ("--max-parallel", self.max_parallel.map(|number| number.to_string())),
            ("--foreign-vram", self.foreign_vram.map(|size| size.to_string())),
            ("--foreign-cooldown", self.foreign_cooldown.map(|time| time.to_string())),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some((flag, value?))).collect()
    }
}

/// Shows the overrides as flags, as one would type them.
impl fmt::Display for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags: Vec<_> = self.to_flags().iter().map(|(flag, value)| format!("{flag} {}", quote(value))).collect();
        f.write_str(&flags.join(" "))
    }
}

/// What an admin has made of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeMode {
    Open,
    /// The node starts nothing more.
    Drained,
    /// The node is drained, and the jobs that have their output folders there may go elsewhere.
    Stopped,
    /// The node is stopped, and no longer listed.
    Removed,
}

impl Node {
    /// A node's problem from when it is put back in use until its agent knows the cards as they are now.
    pub const READING_GPUS: &str = "it is reading its GPUs again";

    pub fn external_scheduler(&self) -> Option<ExternalScheduler> {
        self.capabilities.external_scheduler
    }

    /// Whether an external scheduler places the node's jobs and assigns their cards.
    pub fn is_cluster(&self) -> bool {
        self.external_scheduler().is_some()
    }

    /// Returns the end of a sentence which says that the node has too few cards.
    pub fn why_cards_are_hidden(&self) -> String {
        let reason = |mask: &InheritedMask| format!(", since trainyard was started there with {}", mask.variables);
        self.inherited_mask.as_ref().map(reason).unwrap_or_default()
    }

    /// Returns how many CPUs jobs may book. A `max_parallel` above the number of cores stands in for that.
    pub fn cpus(&self) -> u32 {
        let slots = u32::try_from(self.settings.max_parallel).unwrap_or(u32::MAX);
        if self.is_cluster() { 0 } else { self.cores.max(slots) }
    }

    /// Returns the node as jobs get it: with only the allowed cards, in their order, and those that others use marked.
    #[must_use]
    pub fn with_overrides(mut self, overrides: &Overrides) -> Self {
        self.settings = overrides.clone().apply(self.settings);
        let Gpus::Known(cards) = &mut self.gpus else { return self };
        if let Some(allowed) = &self.settings.gpus {
            let position = |card: &Card| allowed.iter().position(|&index| index == card.index);
            cards.retain(|card| position(card).is_some());
            cards.sort_by_key(position);
            self.inherited_mask = None;
        } else if let Some(mask) = &self.inherited_mask {
            cards.retain(|card| mask.cards.contains(&(card.index, card.mig)));
        }
        let limit = self.settings.foreign_vram;
        for card in cards.iter_mut().filter(|card| card.obstacle.is_none()) {
            let above = card.foreign.as_ref().filter(|_| card.foreign_work() > limit);
            card.obstacle = above.map(|held| Obstacle::Foreign(format!("{held}, above [node] foreign_vram = {limit}")));
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gpus {
    /// The list is empty on a machine without GPUs.
    Known(Vec<Card>),
    /// The driver is there but does not work, so nobody knows how many cards there are.
    Unknown(String),
}

impl Default for Gpus {
    fn default() -> Self {
        Self::Known(Vec::new())
    }
}

impl Gpus {
    pub fn cards(&self) -> &[Card] {
        match self {
            Self::Known(cards) => cards,
            Self::Unknown(_) => &[],
        }
    }
}
