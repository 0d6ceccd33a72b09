//! The arithmetic of booking: what a node has left, and which cards a job would get.

use trainyard_model::card::{Card, Obstacle};
use trainyard_model::node::Node;
use trainyard_model::{Amounts, Size};

use crate::topology;

/// The numbers are signed: a node that has shrunk under its jobs, or is kept for one, has less than nothing left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Room {
    pub(crate) slots: i64,
    pub(crate) cpus: i64,
    pub(crate) memory: i64,
    /// In the order of the node's list.
    spaces: Vec<Space>,
    /// These follow from `spaces`, and settle most questions without a look at them.
    free_cards: usize,
    largest_share: i64,
    /// It has no MIG instance, and each card has memory of its own.
    is_plain: bool,
    /// Slurm finds the cards, CPUs and memory, so only the slots count.
    is_cluster: bool,
    shares_cards: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Space {
    may_be_owned: bool,
    may_be_shared: bool,
    is_mig: bool,
    /// How many jobs may share it.
    seats: i32,
    /// Absent for a card that uses the host's memory.
    vram: Option<i64>,
    owners: i32,
    sharers: i32,
}

/// What one attempt takes of a [`Room`].
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) amounts: Amounts,
    /// Places in the node's list.
    pub(crate) cards: Vec<usize>,
}

/// What a node has left.
#[derive(Default)]
pub struct Vacancy {
    pub cpus: u32,
    pub memory: Size,
    /// For each card: whether the whole of it is free, and the largest share that would fit.
    pub cards: Vec<(bool, Size)>,
}

/// Far above any real size, and far below an overflow.
fn signed(size: Option<Size>) -> i64 {
    size.map_or(0, |size| size.0.min(1 << 52).cast_signed())
}

pub(crate) fn unsigned(bytes: i64) -> Size {
    Size(bytes.max(0).cast_unsigned())
}

impl Space {
    fn is_free(self) -> bool {
        self.may_be_owned && self.owners == 0 && self.sharers == 0
    }

    fn has_seat(self) -> bool {
        self.owners == 0 && self.sharers < self.seats
    }
}

impl Room {
    /// With every card in order, and nobody on it.
    pub(crate) fn bare(node: &Node) -> Self {
        Self::new(node, |_| (true, true, Size(0)))
    }

    /// As it would be with none of our jobs.
    pub(crate) fn vacant(node: &Node) -> Self {
        Self::new(node, |card| {
            let may_be_shared = card.uuid.is_some() && matches!(card.obstacle, None | Some(Obstacle::Foreign(_)));
            (may_be_shared && card.obstacle.is_none(), may_be_shared, card.foreign_memory())
        })
    }

    fn new(node: &Node, judge: impl Fn(&Card) -> (bool, bool, Size)) -> Self {
        let space = |card: &Card| {
            let (may_be_owned, may_be_shared, taken) = judge(card);
            let vram = card.memory_total.map(|total| signed(Some(Size(total))) - signed(Some(taken)));
            let seats = if card.is_exclusive { 1 } else { i32::MAX };
            Space { may_be_owned, may_be_shared, is_mig: card.mig.is_some(), seats, vram, owners: 0, sharers: 0 }
        };
        let on_host =
            node.gpus.cards().iter().filter(|card| card.memory_total.is_none()).map(|card| signed(Some(judge(card).2)));
        let mut room = Self {
            slots: i64::try_from(node.settings.max_parallel).unwrap_or(i64::MAX),
            cpus: node.cpus().into(),
            memory: signed(Some(node.memory)) - on_host.sum::<i64>(),
            spaces: node.gpus.cards().iter().map(space).collect(),
            is_cluster: node.is_cluster(),
            shares_cards: node.capabilities.shares_cards,
            ..Self::default()
        };
        room.is_plain = room.spaces.iter().all(|space| !space.is_mig && space.vram.is_some());
        room.sum_up();
        room
    }

    pub(crate) fn book(&mut self, claim: &Claim) {
        self.add(claim, 1);
    }

    pub(crate) fn release(&mut self, claim: &Claim) {
        self.add(claim, -1);
    }

    fn add(&mut self, Claim { amounts, cards }: &Claim, times: i32) {
        let share = i64::from(times) * signed(amounts.vram);
        self.slots -= i64::from(times);
        self.cpus -= i64::from(times) * i64::from(amounts.cpus);
        self.memory -= i64::from(times) * signed(amounts.memory);
        for &at in cards {
            // A reservation may be older than the node's list of cards.
            let Some(space) = self.spaces.get_mut(at) else { continue };
            *if amounts.vram.is_some() { &mut space.sharers } else { &mut space.owners } += times;
            *space.vram.as_mut().unwrap_or(&mut self.memory) -= share;
        }
        self.sum_up();
    }

    fn sum_up(&mut self) {
        self.free_cards = self.spaces.iter().filter(|space| space.is_free()).count();
        self.largest_share = (0..self.spaces.len()).map(|at| self.share_left(at)).max().unwrap_or(0);
    }

    pub(crate) fn share_left(&self, card: usize) -> i64 {
        let space = self.spaces[card];
        if space.may_be_shared && space.has_seat() { space.vram.unwrap_or(self.memory) } else { 0 }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.slots > 0 && (self.cpus > 0 || self.is_cluster)
    }

    pub(crate) fn has_gpu_room(&self) -> bool {
        self.free_cards > 0 || self.largest_share > 0 || self.is_cluster
    }

    /// Whether some of the card is unused.
    pub(crate) fn is_partly_idle(&self, card: usize) -> bool {
        self.spaces[card].has_seat()
    }

    pub(crate) fn fits(&self, amounts: &Amounts) -> bool {
        self.slots > 0 && self.has_cards(amounts) && self.has_cpus(amounts) && self.has_memory(amounts)
    }

    /// How many such jobs fit, at most.
    pub(crate) fn most_at_once(&self, amounts: &Amounts) -> usize {
        let slots = usize::try_from(self.slots).unwrap_or(0);
        let takes_whole_cards = amounts.gpus > 0 && amounts.vram.is_none() && !self.is_cluster;
        if takes_whole_cards { slots.min(self.free_cards / usize::from(amounts.gpus)) } else { slots }
    }

    pub(crate) fn has_cpus(&self, amounts: &Amounts) -> bool {
        self.cpus >= amounts.cpus.into() || self.is_cluster
    }

    pub(crate) fn has_memory(&self, amounts: &Amounts) -> bool {
        amounts.memory.is_none() || self.memory >= signed(amounts.memory) || self.is_cluster
    }

    pub(crate) fn has_cards(&self, amounts: &Amounts) -> bool {
        if amounts.vram.is_some() && !self.shares_cards {
            return false;
        }
        if self.is_cluster {
            return true;
        }
        let wanted = usize::from(amounts.gpus);
        let may_have = amounts.vram.map_or(self.free_cards >= wanted, |_| self.largest_share >= signed(amounts.vram));
        let is_sure = self.is_plain && (amounts.vram.is_none() || wanted == 1);
        wanted == 0 || (may_have && (is_sure || self.suitable(amounts).nth(wanted - 1).is_some()))
    }

    /// The cards that could be among those of such a job.
    pub(crate) fn suitable(&self, amounts: &Amounts) -> impl Iterator<Item = usize> + Clone {
        let (share, gpus, memory) = (signed(amounts.vram), amounts.gpus, signed(amounts.memory));
        (0..self.spaces.len()).filter(move |&at| match self.spaces[at] {
            // A process can use only one MIG instance.
            Space { is_mig: true, .. } if gpus > 1 => false,
            space if share == 0 => space.is_free(),
            Space { vram: None, .. } => self.share_left(at) - memory >= share.saturating_mul(gpus.into()),
            _ => self.share_left(at) >= share,
        })
    }

    /// The cards that a job gets, if it [`fits`](Self::fits).
    pub(crate) fn pick(&self, amounts: &Amounts, node: &Node) -> Vec<usize> {
        let (mut cards, wanted): (Vec<_>, _) = (self.suitable(amounts).collect(), amounts.gpus.into());
        if amounts.vram.is_none() && !self.is_cluster {
            // A card that shows a desktop has less to give, so it is the last resort.
            let is_clear = |&at: &usize| node.gpus.cards()[at].foreign_memory() <= node.settings.foreign_vram;
            if cards.iter().filter(|at| is_clear(at)).count() >= wanted {
                cards.retain(is_clear);
            }
            return topology::choose(node, cards, wanted);
        }
        cards.sort_by_key(|&at| (self.spaces[at].is_free(), self.share_left(at)));
        cards.truncate(wanted);
        cards.sort_unstable();
        cards
    }

    /// What a job that fits would spoil here for larger ones. Of several nodes it goes to that with the least.
    pub(crate) fn waste(&self, amounts: &Amounts) -> (usize, i64) {
        let begun = self.suitable(amounts).filter(|&at| amounts.vram.is_some() && !self.spaces[at].is_free());
        match usize::from(amounts.gpus).saturating_sub(begun.clone().count()) {
            _ if amounts.gpus == 0 => (0, 0),
            0 => (0, begun.map(|at| self.share_left(at)).min().unwrap_or(0)),
            untouched => (untouched, i64::try_from(self.free_cards).unwrap_or(i64::MAX)),
        }
    }

    pub(crate) fn vacancy(&self) -> Vacancy {
        let cards = (0..self.spaces.len()).map(|at| (self.spaces[at].is_free(), unsigned(self.share_left(at))));
        Vacancy { cpus: self.cpus.try_into().unwrap_or(0), memory: unsigned(self.memory), cards: cards.collect() }
    }
}
