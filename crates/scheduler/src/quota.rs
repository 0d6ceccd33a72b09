//! What each owner has left of `gpus_per_user` during a pass.
//!
//! A preemptible job never keeps a firmer one of its owner from starting. It is then beyond the limit itself, and makes
//! way for anyone.

use std::collections::BTreeMap;

use trainyard_model::Needs;

/// What one owner's attempts have.
#[derive(Clone, Debug, Default)]
pub(crate) struct GpusInUse {
    pub(crate) all: u32,
    /// Those of preemptible jobs, by their priority.
    pub(crate) preemptible: BTreeMap<i32, u32>,
}

/// How firmly a job has its cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
    Firm,
    Preemptible { priority: i32 },
}

pub(crate) struct Quotas {
    limit: Option<u32>,
    /// By the index of the owner. This includes what is held for their waiting jobs, and is empty without a limit.
    in_use: Vec<GpusInUse>,
}

impl Tenure {
    pub(crate) fn of(needs: &Needs, priority: i32) -> Self {
        if needs.is_preemptible { Self::Preemptible { priority } } else { Self::Firm }
    }

    /// Whether the cards of a job with this tenure count against one with the `other`.
    pub(crate) fn counts_against(self, other: Self) -> bool {
        match (self, other) {
            (Self::Firm, _) => true,
            (Self::Preemptible { .. }, Self::Firm) => false,
            (Self::Preemptible { priority }, Self::Preemptible { priority: other }) => priority >= other,
        }
    }
}

impl GpusInUse {
    pub(crate) fn add(&mut self, tenure: Tenure, gpus: u16) {
        self.all += u32::from(gpus);
        if let Tenure::Preemptible { priority } = tenure {
            *self.preemptible.entry(priority).or_default() += u32::from(gpus);
        }
    }

    pub(crate) fn remove(&mut self, tenure: Tenure, gpus: u16) {
        self.all -= u32::from(gpus);
        if let Tenure::Preemptible { priority } = tenure {
            *self.preemptible.entry(priority).or_default() -= u32::from(gpus);
            self.preemptible.retain(|_, gpus| *gpus > 0);
        }
    }

    pub(crate) fn counting_against(&self, tenure: Tenure) -> u32 {
        let yields = |&(&priority, _): &(&i32, &u32)| !Tenure::Preemptible { priority }.counts_against(tenure);
        self.all - self.preemptible.iter().filter(yields).map(|(_, gpus)| gpus).sum::<u32>()
    }
}

impl Quotas {
    pub(crate) fn new<'a>(limit: Option<u32>, in_use: impl Iterator<Item = &'a GpusInUse>) -> Self {
        Self { limit, in_use: if limit.is_some() { in_use.cloned().collect() } else { Vec::new() } }
    }

    pub(crate) fn limit(&self) -> Option<u32> {
        self.limit
    }

    pub(crate) fn allows(&self, owner: usize, tenure: Tenure, gpus: u16) -> bool {
        gpus == 0
            || self.limit.is_none_or(|limit| self.in_use[owner].counting_against(tenure) + u32::from(gpus) <= limit)
    }

    pub(crate) fn take(&mut self, owner: usize, tenure: Tenure, gpus: u16) {
        if let Some(in_use) = self.in_use.get_mut(owner) {
            in_use.add(tenure, gpus);
        }
    }
}
