//! All nodes. A set of them is a set of bits, so that a pass need not look at one that has nothing to offer.

use std::collections::BTreeMap;
use std::ops::Deref;

use fixedbitset::FixedBitSet;
use trainyard_model::{Amounts, NodeName};

use crate::guests::Guest;
use crate::host::{Holder, Host, NodeState};

/// A node keeps its place for good, removed or not.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hosts {
    all: Vec<Host>,
    by_name: BTreeMap<NodeName, usize>,
    /// Those that take jobs; of these, those with a slot; of these, those with room on a card.
    pub(crate) up: FixedBitSet,
    open: FixedBitSet,
    roomy: FixedBitSet,
}

impl Deref for Hosts {
    type Target = [Host];

    fn deref(&self) -> &[Host] {
        &self.all
    }
}

impl Hosts {
    /// Gives its place, and what was there before.
    pub(crate) fn replace(&mut self, state: NodeState) -> (usize, Option<Host>) {
        let at = *self.by_name.entry(state.node.name.clone()).or_insert(self.all.len());
        let before = if let Some(known) = self.all.get_mut(at) {
            Some(std::mem::replace(known, Host::new(state)))
        } else {
            self.all.push(Host::new(state));
            [&mut self.up, &mut self.open, &mut self.roomy].into_iter().for_each(|set| set.grow(at + 1));
            None
        };
        self.classify(at);
        (at, before)
    }

    pub(crate) fn admit(&mut self, at: usize, holder: Holder) {
        self.all[at].admit(holder);
        self.classify(at);
    }

    pub(crate) fn guests_mut(&mut self, at: usize) -> &mut Vec<Guest> {
        &mut self.all[at].state.guests
    }

    pub(crate) fn position(&self, name: &NodeName) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn named(&self, name: &NodeName) -> Option<&Host> {
        self.position(name).map(|at| &self.all[at])
    }

    /// Those of `able` where a job fits now, if nothing is kept there.
    pub(crate) fn fitting(&self, able: &FixedBitSet, amounts: Amounts) -> impl Iterator<Item = usize> + use<'_> {
        let hopeful = both(able, if amounts.gpus > 0 { &self.roomy } else { &self.open });
        hopeful.into_ones().filter(move |&at| self.all[at].room.fits(&amounts))
    }

    fn classify(&mut self, at: usize) {
        let host = &self.all[at];
        self.up.set(at, host.takes_jobs());
        self.open.set(at, self.up[at] && host.room.is_open());
        self.roomy.set(at, self.open[at] && host.room.has_gpu_room());
    }
}

pub(crate) fn both(a: &FixedBitSet, b: &FixedBitSet) -> FixedBitSet {
    let mut both = a.clone();
    both.intersect_with(b);
    both
}
