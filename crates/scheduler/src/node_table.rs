//! All nodes. A set of them is a set of bits, so that a pass need not look at one that has nothing to offer.

use std::collections::BTreeMap;
use std::ops::Deref;

use fixedbitset::FixedBitSet;
use trainyard_model::{Amounts, NodeName, Timestamp};

use crate::node::{Allocation, NodeEntry, NodeSnapshot, PreparingJob};

/// A node keeps its index for good, removed or not.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeTable {
    entries: Vec<NodeEntry>,
    by_name: BTreeMap<NodeName, usize>,
    /// The nodes that take jobs at present.
    pub(crate) up: FixedBitSet,
    /// Those of `up` that have a free slot and a free CPU.
    with_slot: FixedBitSet,
    /// Those of `with_slot` that have room on a card.
    with_gpu_room: FixedBitSet,
    /// Those of `up` that have a preemptible job.
    with_preemptible: FixedBitSet,
    /// For each node, the lowest priority of those jobs, and how many cards would be free without them. This is kept apart
    /// from the entries, so that a look at a thousand nodes stays within the processor's cache.
    preemptible: Vec<(i32, usize)>,
    /// Those of `up` on which a job runs on a loan.
    pub(crate) with_loans: FixedBitSet,
}

impl Deref for NodeTable {
    type Target = [NodeEntry];

    fn deref(&self) -> &[NodeEntry] {
        &self.entries
    }
}

impl NodeTable {
    /// Returns the node's index, and the entry that was there before.
    pub(crate) fn replace(&mut self, snapshot: NodeSnapshot) -> (usize, Option<NodeEntry>) {
        let index = *self.by_name.entry(snapshot.node.name.clone()).or_insert(self.entries.len());
        let entry = NodeEntry::new(snapshot);
        let before = if let Some(known) = self.entries.get_mut(index) {
            Some(std::mem::replace(known, entry))
        } else {
            self.entries.push(entry);
            self.preemptible.push((0, 0));
            for set in [
                &mut self.up,
                &mut self.with_slot,
                &mut self.with_gpu_room,
                &mut self.with_preemptible,
                &mut self.with_loans,
            ] {
                set.grow(index + 1);
            }
            None
        };
        self.update_sets(index);
        (index, before)
    }

    pub(crate) fn allocate(&mut self, index: usize, allocation: Allocation) {
        self.entries[index].allocate(allocation);
        self.update_sets(index);
    }

    pub(crate) fn note_stop_request(&mut self, index: usize, position: usize, now: Timestamp) {
        self.entries[index].snapshot.allocations[position].work.stop_requested_at = Some(now);
    }

    pub(crate) fn preparing_mut(&mut self, index: usize) -> &mut Vec<PreparingJob> {
        &mut self.entries[index].snapshot.preparing
    }

    pub(crate) fn index_of(&self, name: &NodeName) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn named(&self, name: &NodeName) -> Option<&NodeEntry> {
        self.index_of(name).map(|index| &self.entries[index])
    }

    /// Returns the nodes of `among` where a job fits now, if nothing is reserved there.
    pub(crate) fn fitting(&self, among: &FixedBitSet, amounts: Amounts) -> impl Iterator<Item = usize> + use<'_> {
        let likely = intersection(among, if amounts.gpus > 0 { &self.with_gpu_room } else { &self.with_slot });
        likely.into_ones().filter(move |&index| self.entries[index].free.fits(&amounts))
    }

    pub(crate) fn lowest_preemptible_priority(&self) -> Option<i32> {
        self.with_preemptible.ones().map(|index| self.preemptible[index].0).min()
    }

    /// Returns the nodes of `among` that have a preemptible job, but for those where a job is sure not to fit without them.
    pub(crate) fn could_be_cleared(
        &self,
        among: &FixedBitSet,
        amounts: &Amounts,
    ) -> impl Iterator<Item = usize> + use<'_> {
        let whole_cards = if amounts.vram.is_some() { 0 } else { amounts.gpus.into() };
        intersection(among, &self.with_preemptible)
            .into_ones()
            .filter(move |&index| self.preemptible[index].1 >= whole_cards)
    }

    /// Returns the nodes of `among` that take jobs at present.
    pub(crate) fn up_among(&self, among: &FixedBitSet) -> FixedBitSet {
        intersection(among, &self.up)
    }

    fn update_sets(&mut self, index: usize) {
        let entry = &self.entries[index];
        self.up.set(index, entry.takes_jobs());
        self.with_slot.set(index, self.up[index] && entry.free.has_slot_and_cpu());
        self.with_gpu_room.set(index, self.with_slot[index] && entry.free.has_gpu_room());
        self.with_preemptible.set(index, self.up[index] && entry.preemptible.lowest_priority.is_some());
        self.preemptible[index] =
            (entry.preemptible.lowest_priority.unwrap_or(i32::MAX), entry.without_preemptible().free_cards());
        self.with_loans.set(index, self.up[index] && entry.has_loans);
    }
}

pub(crate) fn intersection(a: &FixedBitSet, b: &FixedBitSet) -> FixedBitSet {
    let mut both = a.clone();
    both.intersect_with(b);
    both
}
