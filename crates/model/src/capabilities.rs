//! What a node's executor can do. The scheduler and the engine decide by this, and never by the executor's name.

use serde::{Deserialize, Serialize};

use crate::{Backend, Warning};

/// The default is that of a host that runs its jobs itself and has no container engine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities {
    /// The scheduler that picks a host and cards for each job, unless ours does.
    pub external_scheduler: Option<ExternalScheduler>,
    pub runs_containers: bool,
    /// Jobs with `vram` can share a card.
    pub shares_cards: bool,
    /// Attempts go on running when the agent's host restarts, so the node's boot id is not that of the host.
    pub outlives_reboot: bool,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self { external_scheduler: None, runs_containers: false, shares_cards: true, outlives_reboot: false }
    }
}

/// The scheduler of a cluster. Such a node has no cards, cores or memory of its own: as far as we know it has whatever
/// a job asks for, and its scheduler says when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExternalScheduler {
    /// This gives the words of messages, and says which of a job's options the node takes.
    pub backend: Backend,
    /// The most jobs that may wait in its queue. The others wait with the server.
    pub max_pending: usize,
}

/// What is wrong with a node's executor at present.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorHealth {
    /// The warnings that the node shows.
    pub warnings: Vec<Warning>,
    /// The warning that each of the node's jobs shows too, because their state cannot be observed.
    pub outage: Option<Warning>,
}
