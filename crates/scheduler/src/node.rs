use trainyard_model::node::{Card, Gpu, Mode, Node, Obstacle};
use trainyard_model::{GpuUuid, JobId};

/// A node and what is booked on it.
#[derive(Clone, Debug)]
pub struct NodeState<'a> {
    pub node: &'a Node,
    pub mode: Mode,
    /// Its agent is in touch.
    pub connected: bool,
    pub holders: Vec<Holder>,
}

/// An attempt that holds a slot and some cards.
#[derive(Clone, Debug)]
pub struct Holder {
    /// Absent for an attempt that the server does not know.
    pub job: Option<JobId>,
    pub gpus: Vec<GpuUuid>,
}

impl NodeState<'_> {
    pub fn holder_of(&self, card: &Card) -> Option<&Holder> {
        let uuid = card.uuid.as_ref()?;
        self.holders.iter().find(|holder| holder.gpus.contains(uuid))
    }

    pub fn takes_jobs(&self) -> bool {
        self.mode == Mode::Open && self.connected && self.node.trouble.is_none()
    }

    pub fn is_free(&self, card: &Card) -> bool {
        card.obstacle.is_none() && card.uuid.is_some() && self.holder_of(card).is_none()
    }

    pub(crate) fn free_gpus(&self) -> impl Iterator<Item = Gpu> {
        let free = self.node.gpus.cards().iter().filter(|card| self.is_free(card));
        free.filter_map(|card| Some(Gpu { index: card.index, uuid: card.uuid.clone()? }))
    }

    /// The cards that waiting can bring.
    pub(crate) fn working_gpus(&self) -> usize {
        self.node.gpus.cards().iter().filter(|card| !matches!(card.obstacle, Some(Obstacle::Broken(_)))).count()
    }

    pub(crate) fn has_slot(&self) -> bool {
        self.holders.len() < self.node.settings.max_parallel
    }

    pub(crate) fn fits(&self, gpus: u16) -> bool {
        self.takes_jobs() && self.has_slot() && self.free_gpus().count() >= gpus.into()
    }
}
