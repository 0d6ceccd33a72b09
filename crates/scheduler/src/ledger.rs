//! How much GPU time each owner has had. Old use fades, so that nobody pays for ever for one large sweep.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trainyard_model::Timestamp;

use crate::quota::{GpusInUse, Tenure};

const HALF_LIFE_S: f64 = 7.0 * 24.0 * 3600.0;
const DECAY: f64 = std::f64::consts::LN_2 / HALF_LIFE_S;
/// The weight of one whole card.
pub(crate) const WHOLE_CARD: u64 = 1000;

/// An attempt, as it adds to its owner's usage while it runs.
#[derive(Clone, Copy)]
pub(crate) struct UsageMeter<'a> {
    pub(crate) owner: &'a str,
    pub(crate) gpus: u16,
    pub(crate) tenure: Tenure,
    pub(crate) weight: u64,
    pub(crate) since: Timestamp,
}

/// GPU time in seconds, as it stood at some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub recent: f64,
    pub total: f64,
    at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Balance {
    /// This includes the time of the attempts that still run.
    pub spent: Spent,
    /// The number of GPUs that those attempts have, shared or not.
    pub gpus: u32,
}

#[derive(Clone, Debug, Default)]
struct LedgerEntry {
    ended: Spent,
    running: Spent,
    weight: u64,
    gpus: GpusInUse,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    owners: Vec<LedgerEntry>,
    by_owner: BTreeMap<String, usize>,
}

impl Spent {
    /// Returns the time as it stands at `now`, if cards of this `weight` have been held all the while.
    #[expect(clippy::cast_precision_loss)]
    fn advanced_to(self, weight: u64, now: Timestamp) -> Self {
        let seconds = std::time::Duration::from(now.since(self.at)).as_secs_f64();
        let gpus = weight as f64 / WHOLE_CARD as f64;
        let faded = -(-DECAY * seconds).exp_m1();
        Self { recent: self.recent * (1.0 - faded) + gpus * faded / DECAY, total: self.total + gpus * seconds, at: now }
    }

    fn of(meter: UsageMeter<'_>, now: Timestamp) -> Self {
        Self { at: meter.since, ..Self::default() }.advanced_to(meter.weight, now)
    }

    fn plus(self, sign: f64, other: Self) -> Self {
        let sum = |a: f64, b: f64| (a + sign * b).max(0.0);
        Self { recent: sum(self.recent, other.recent), total: sum(self.total, other.total), at: self.at }
    }
}

impl LedgerEntry {
    fn balance(&self, now: Timestamp) -> Balance {
        Balance {
            spent: self.ended.advanced_to(0, now).plus(1.0, self.running.advanced_to(self.weight, now)),
            gpus: self.gpus.all,
        }
    }
}

impl Ledger {
    /// Returns the owner's index.
    pub(crate) fn find_or_add(&mut self, owner: &str) -> usize {
        self.find(owner).unwrap_or_else(|| {
            self.by_owner.insert(owner.to_owned(), self.owners.len());
            self.owners.push(LedgerEntry::default());
            self.owners.len() - 1
        })
    }

    pub(crate) fn find(&self, owner: &str) -> Option<usize> {
        self.by_owner.get(owner).copied()
    }

    /// Begins to count an attempt that runs.
    pub(crate) fn open(&mut self, meter: UsageMeter<'_>, now: Timestamp) {
        let usage = self.usage(meter.owner);
        usage.running = usage.running.advanced_to(usage.weight, now).plus(1.0, Spent::of(meter, now));
        usage.weight += meter.weight;
        usage.gpus.add(meter.tenure, meter.gpus);
    }

    /// Takes back all that [`open`](Self::open) has added.
    pub(crate) fn close(&mut self, meter: UsageMeter<'_>, now: Timestamp) {
        let usage = self.usage(meter.owner);
        usage.running = usage.running.advanced_to(usage.weight, now).plus(-1.0, Spent::of(meter, now));
        usage.weight -= meter.weight;
        usage.gpus.remove(meter.tenure, meter.gpus);
        // Rounding, and jumps of the clock, leave a remainder.
        if usage.gpus.all == 0 {
            usage.running = Spent::default();
        }
    }

    /// Adds an attempt that has ended, and returns its owner's new total of those.
    pub(crate) fn charge(&mut self, meter: UsageMeter<'_>, end: Timestamp) -> Spent {
        let usage = self.usage(meter.owner);
        let at = end.max(usage.ended.at);
        usage.ended = usage.ended.advanced_to(0, at).plus(1.0, Spent::of(meter, end).advanced_to(0, at));
        usage.ended
    }

    pub(crate) fn restore(&mut self, owner: &str, spent: Spent) {
        self.usage(owner).ended = spent;
    }

    pub(crate) fn balances(&self, now: Timestamp) -> impl Iterator<Item = (&str, Balance)> {
        self.by_owner.iter().map(move |(owner, &index)| (owner.as_str(), self.owners[index].balance(now)))
    }

    pub(crate) fn balances_by_index(&self, now: Timestamp) -> impl Iterator<Item = Balance> {
        self.owners.iter().map(move |usage| usage.balance(now))
    }

    /// Returns the GPUs of each owner, by their index.
    pub(crate) fn gpus_in_use(&self) -> impl Iterator<Item = &GpusInUse> {
        self.owners.iter().map(|usage| &usage.gpus)
    }

    /// Returns the owners who have more GPUs than `limit`, each with how many more.
    pub(crate) fn beyond(&self, limit: u32) -> impl Iterator<Item = (&str, u32)> {
        let excess = self
            .by_owner
            .iter()
            .map(move |(owner, &index)| (owner.as_str(), self.owners[index].gpus.all.saturating_sub(limit)));
        excess.filter(|&(_, gpus)| gpus > 0)
    }

    fn usage(&mut self, owner: &str) -> &mut LedgerEntry {
        let index = self.find_or_add(owner);
        &mut self.owners[index]
    }
}
