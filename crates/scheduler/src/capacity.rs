//! The arithmetic of booking: what a node has left, and which cards a job would get.

use trainyard_model::card::{Card, Obstacle};
use trainyard_model::node::Node;
use trainyard_model::{Amounts, Size};

use crate::topology;

/// The numbers are signed: a node that has shrunk under its jobs, or is reserved, has less than nothing left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Capacity {
    pub(crate) slots: i64,
    pub(crate) cpus: i64,
    pub(crate) memory: i64,
    cards: Vec<CardCapacity>,
    /// This and the next follow from `cards`, and settle most questions without a look at them.
    free_cards: usize,
    largest_share: i64,
    /// The node has no MIG instance, and each card has memory of its own.
    has_plain_cards: bool,
    /// An external scheduler finds the cards, CPUs and memory, so only the slots count.
    is_cluster: bool,
    shares_cards: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct CardCapacity {
    may_be_owned: bool,
    may_be_shared: bool,
    is_mig: bool,
    max_sharers: i32,
    /// The memory that is left. This is absent for a card that uses the host's.
    vram: Option<i64>,
    /// The number of jobs that have the whole card, and of those that have a share.
    owners: i32,
    sharers: i32,
}

/// What is assumed of a card before any job is booked on it.
struct CardCondition {
    may_be_owned: bool,
    may_be_shared: bool,
    foreign_memory: Size,
}

/// What one attempt or reservation takes of a [`Capacity`].
#[derive(Clone, Debug)]
pub(crate) struct ResourceClaim {
    pub(crate) amounts: Amounts,
    pub(crate) cards: Vec<usize>,
}

/// What a node has left.
#[derive(Default)]
pub struct FreeCapacity {
    pub cpus: u32,
    pub memory: Size,
    /// For each card: whether the whole of it is free, and the largest share that would fit.
    pub cards: Vec<(bool, Size)>,
}

/// The cap is far above any real size, and far below an overflow.
fn signed(size: Option<Size>) -> i64 {
    size.map_or(0, |size| size.0.min(1 << 52).cast_signed())
}

pub(crate) fn unsigned(bytes: i64) -> Size {
    Size(bytes.max(0).cast_unsigned())
}

impl CardCapacity {
    fn is_free(self) -> bool {
        self.may_be_owned && self.owners == 0 && self.sharers == 0
    }

    fn can_take_sharer(self) -> bool {
        self.owners == 0 && self.sharers < self.max_sharers
    }
}

/// Booking.
impl Capacity {
    /// Returns the capacity with every card in order and unused.
    pub(crate) fn nominal(node: &Node) -> Self {
        Self::new(node, |_| CardCondition { may_be_owned: true, may_be_shared: true, foreign_memory: Size(0) })
    }

    /// Returns the capacity as it would be now without any of our jobs.
    pub(crate) fn when_idle(node: &Node) -> Self {
        Self::new(node, |card| CardCondition {
            may_be_owned: card.uuid.is_some() && card.obstacle.is_none(),
            may_be_shared: card.uuid.is_some() && matches!(card.obstacle, None | Some(Obstacle::Foreign(_))),
            foreign_memory: card.foreign_memory(),
        })
    }

    fn new(node: &Node, condition_of: impl Fn(&Card) -> CardCondition) -> Self {
        let mut capacity = Self {
            slots: i64::try_from(node.settings.max_parallel).unwrap_or(i64::MAX),
            cpus: node.cpus().into(),
            memory: signed(Some(node.memory)),
            cards: Vec::with_capacity(node.gpus.cards().len()),
            is_cluster: node.is_cluster(),
            shares_cards: node.capabilities.shares_cards,
            ..Self::default()
        };
        for card in node.gpus.cards() {
            let CardCondition { may_be_owned, may_be_shared, foreign_memory } = condition_of(card);
            let taken = signed(Some(foreign_memory));
            if card.memory_total.is_none() {
                capacity.memory -= taken;
            }
            capacity.cards.push(CardCapacity {
                may_be_owned,
                may_be_shared,
                is_mig: card.mig.is_some(),
                max_sharers: if card.is_exclusive { 1 } else { i32::MAX },
                vram: card.memory_total.map(|total| signed(Some(Size(total))) - taken),
                owners: 0,
                sharers: 0,
            });
        }
        capacity.has_plain_cards = capacity.cards.iter().all(|card| !card.is_mig && card.vram.is_some());
        capacity.update_summary();
        capacity
    }

    pub(crate) fn book(&mut self, claim: &ResourceClaim) {
        self.subtract(claim, 1);
    }

    /// Books what is kept for a waiting job. One of the jobs that it waits for will leave it a slot.
    pub(crate) fn keep(&mut self, claim: &ResourceClaim) {
        self.book(claim);
        self.slots += 1;
    }

    pub(crate) fn release(&mut self, claim: &ResourceClaim) {
        self.subtract(claim, -1);
    }

    fn subtract(&mut self, ResourceClaim { amounts, cards }: &ResourceClaim, times: i32) {
        let share = i64::from(times) * signed(amounts.vram);
        self.slots -= i64::from(times);
        self.cpus -= i64::from(times) * i64::from(amounts.cpus);
        self.memory -= i64::from(times) * signed(amounts.memory);
        for &index in cards {
            // A reservation may be older than the node's list of cards.
            let Some(card) = self.cards.get_mut(index) else { continue };
            if amounts.vram.is_some() {
                card.sharers += times;
            } else {
                card.owners += times;
            }
            match &mut card.vram {
                Some(vram) => *vram -= share,
                None => self.memory -= share,
            }
        }
        self.update_summary();
    }

    fn update_summary(&mut self) {
        self.free_cards = self.cards.iter().filter(|card| card.is_free()).count();
        self.largest_share = (0..self.cards.len()).map(|index| self.share_left(index)).max().unwrap_or(0);
    }
}

/// Whether a job fits.
impl Capacity {
    pub(crate) fn share_left(&self, card: usize) -> i64 {
        let card = self.cards[card];
        if card.may_be_shared && card.can_take_sharer() { card.vram.unwrap_or(self.memory) } else { 0 }
    }

    pub(crate) fn has_slot_and_cpu(&self) -> bool {
        self.slots > 0 && (self.cpus > 0 || self.is_cluster)
    }

    pub(crate) fn has_gpu_room(&self) -> bool {
        self.free_cards > 0 || self.largest_share > 0 || self.is_cluster
    }

    /// Whether keeping `claim` could hold back any job.
    pub(crate) fn has_room_for_any(&self, ResourceClaim { amounts, cards }: &ResourceClaim) -> bool {
        let has_card = cards.iter().any(|&card| self.cards.get(card).is_some_and(|card| card.can_take_sharer()));
        self.has_slot_and_cpu() && (has_card || amounts.cpus > 0 || signed(amounts.memory) > 0)
    }

    pub(crate) fn free_cards(&self) -> usize {
        self.free_cards
    }

    pub(crate) fn can_take_sharer(&self, card: usize) -> bool {
        self.cards[card].can_take_sharer()
    }

    pub(crate) fn fits(&self, amounts: &Amounts) -> bool {
        self.slots > 0 && self.has_cards(amounts) && self.has_cpus(amounts) && self.has_memory(amounts)
    }

    /// Returns how many such jobs fit, at most.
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
        let wanted = usize::from(amounts.gpus);
        let wants_shares = amounts.vram.is_some();
        if wants_shares && !self.shares_cards {
            return false;
        }
        if self.is_cluster || wanted == 0 {
            return true;
        }
        let summary_allows =
            if wants_shares { self.largest_share >= signed(amounts.vram) } else { self.free_cards >= wanted };
        let is_summary_exact = self.has_plain_cards && (!wants_shares || wanted == 1);
        summary_allows && (is_summary_exact || self.suitable_cards(amounts).nth(wanted - 1).is_some())
    }

    /// Returns the cards that could be among those of such a job.
    pub(crate) fn suitable_cards(&self, amounts: &Amounts) -> impl Iterator<Item = usize> + Clone {
        let share = signed(amounts.vram);
        let memory = signed(amounts.memory);
        let gpus = amounts.gpus;
        (0..self.cards.len()).filter(move |&index| match self.cards[index] {
            // A process can use only one MIG instance.
            CardCapacity { is_mig: true, .. } if gpus > 1 => false,
            card if share == 0 => card.is_free(),
            // All of the job's shares, and its own memory, come out of the host's.
            CardCapacity { vram: None, .. } => self.share_left(index) - memory >= share.saturating_mul(gpus.into()),
            _ => self.share_left(index) >= share,
        })
    }

    pub(crate) fn free_capacity(&self) -> FreeCapacity {
        let cards = (0..self.cards.len()).map(|index| (self.cards[index].is_free(), unsigned(self.share_left(index))));
        FreeCapacity { cpus: self.cpus.try_into().unwrap_or(0), memory: unsigned(self.memory), cards: cards.collect() }
    }
}

/// Where a job that fits goes.
impl Capacity {
    pub(crate) fn pick_cards(&self, amounts: &Amounts, node: &Node) -> Vec<usize> {
        let mut cards: Vec<_> = self.suitable_cards(amounts).collect();
        let wanted = amounts.gpus.into();
        if amounts.vram.is_none() && !self.is_cluster {
            // A card that shows a desktop has less to give, so it is the last resort.
            let is_clear = |&index: &usize| node.gpus.cards()[index].foreign_memory() <= node.settings.foreign_vram;
            if cards.iter().filter(|index| is_clear(index)).count() >= wanted {
                cards.retain(is_clear);
            }
            return topology::choose(node, cards, wanted);
        }
        // Shares are packed as tightly as they fit, so that whole cards stay free.
        cards.sort_by_key(|&index| (self.cards[index].is_free(), self.share_left(index)));
        cards.truncate(wanted);
        cards.sort_unstable();
        cards
    }

    /// Rates what the job would spoil here for larger ones: first the free cards that it would break into, then how
    /// loosely it fits. Of several nodes it goes to the one with the least.
    pub(crate) fn fragmentation(&self, amounts: &Amounts) -> (usize, i64) {
        if amounts.gpus == 0 {
            return (0, 0);
        }
        let is_shared_already = |&index: &usize| amounts.vram.is_some() && !self.cards[index].is_free();
        let shared = self.suitable_cards(amounts).filter(is_shared_already);
        match usize::from(amounts.gpus).saturating_sub(shared.clone().count()) {
            0 => (0, shared.map(|index| self.share_left(index)).min().unwrap_or(0)),
            broken_into => (broken_into, i64::try_from(self.free_cards).unwrap_or(i64::MAX)),
        }
    }
}
