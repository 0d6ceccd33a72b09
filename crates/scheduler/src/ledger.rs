//! How much GPU time each owner has had. Old use fades, so that nobody pays for ever for one large sweep.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trainyard_model::Timestamp;

const HALF_LIFE_S: f64 = 7.0 * 24.0 * 3600.0;
const DECAY: f64 = std::f64::consts::LN_2 / HALF_LIFE_S;
/// The weight of one whole card.
pub(crate) const WHOLE: u64 = 1000;

/// An attempt, as it adds to its owner's account.
#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    pub(crate) owner: &'a str,
    pub(crate) gpus: u16,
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
    /// With that of the attempts that still run.
    pub spent: Spent,
    /// How many these have, shared or not.
    pub gpus: u32,
}

#[derive(Clone, Debug, Default)]
struct Account {
    ended: Spent,
    running: Spent,
    weight: u64,
    gpus: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    accounts: Vec<Account>,
    by_owner: BTreeMap<String, usize>,
}

impl Spent {
    /// As it stands at `now`, if cards of this `weight` have been held all the while.
    #[expect(clippy::cast_precision_loss)]
    fn carried(self, weight: u64, now: Timestamp) -> Self {
        let (seconds, gpus) =
            (std::time::Duration::from(now.since(self.at)).as_secs_f64(), weight as f64 / WHOLE as f64);
        let faded = -(-DECAY * seconds).exp_m1();
        Self { recent: self.recent * (1.0 - faded) + gpus * faded / DECAY, total: self.total + gpus * seconds, at: now }
    }

    fn of(meter: Meter<'_>, now: Timestamp) -> Self {
        Self { at: meter.since, ..Self::default() }.carried(meter.weight, now)
    }

    fn plus(self, sign: f64, other: Self) -> Self {
        let sum = |a: f64, b: f64| (a + sign * b).max(0.0);
        Self { recent: sum(self.recent, other.recent), total: sum(self.total, other.total), at: self.at }
    }
}

impl Account {
    fn balance(&self, now: Timestamp) -> Balance {
        Balance { spent: self.ended.carried(0, now).plus(1.0, self.running.carried(self.weight, now)), gpus: self.gpus }
    }
}

impl Ledger {
    /// The number of the owner's account.
    pub(crate) fn enter(&mut self, owner: &str) -> usize {
        self.find(owner).unwrap_or_else(|| {
            self.by_owner.insert(owner.to_owned(), self.accounts.len());
            self.accounts.push(Account::default());
            self.accounts.len() - 1
        })
    }

    pub(crate) fn find(&self, owner: &str) -> Option<usize> {
        self.by_owner.get(owner).copied()
    }

    pub(crate) fn open(&mut self, meter: Meter<'_>, now: Timestamp) {
        let account = self.account(meter.owner);
        account.running = account.running.carried(account.weight, now).plus(1.0, Spent::of(meter, now));
        account.weight += meter.weight;
        account.gpus += u32::from(meter.gpus);
    }

    /// Takes back all that [`open`](Self::open) has added.
    pub(crate) fn close(&mut self, meter: Meter<'_>, now: Timestamp) {
        let account = self.account(meter.owner);
        account.running = account.running.carried(account.weight, now).plus(-1.0, Spent::of(meter, now));
        account.weight -= meter.weight;
        account.gpus -= u32::from(meter.gpus);
        // Rounding, and jumps of the clock, leave a rest.
        if account.gpus == 0 {
            account.running = Spent::default();
        }
    }

    pub(crate) fn charge(&mut self, meter: Meter<'_>, end: Timestamp) -> Spent {
        let account = self.account(meter.owner);
        let at = end.max(account.ended.at);
        account.ended = account.ended.carried(0, at).plus(1.0, Spent::of(meter, end).carried(0, at));
        account.ended
    }

    pub(crate) fn restore(&mut self, owner: &str, spent: Spent) {
        self.account(owner).ended = spent;
    }

    pub(crate) fn balances(&self, now: Timestamp) -> impl Iterator<Item = (&str, Balance)> {
        self.by_owner.iter().map(move |(owner, &at)| (owner.as_str(), self.accounts[at].balance(now)))
    }

    /// By the numbers of the accounts.
    pub(crate) fn in_order(&self, now: Timestamp) -> impl Iterator<Item = Balance> {
        self.accounts.iter().map(move |account| account.balance(now))
    }

    fn account(&mut self, owner: &str) -> &mut Account {
        let at = self.enter(owner);
        &mut self.accounts[at]
    }
}
