//! The stored GPU time of each owner: how much it is, for fair share, and how much of it has brought nothing.

use std::collections::BTreeMap;

use trainyard_model::job::Waste;
use trainyard_scheduler::Spent;

use crate::store::{self, Store, UsageRecord};

#[derive(Default)]
pub(super) struct UsageRecords(BTreeMap<String, UsageRecord>);

impl UsageRecords {
    pub(super) fn load(store: &Store) -> Result<Self, store::Error> {
        Ok(Self(store.usage()?.into_iter().collect()))
    }

    pub(super) fn spent(&self) -> impl Iterator<Item = (&str, Spent)> {
        self.0.iter().map(|(owner, record)| (owner.as_str(), record.spent))
    }

    pub(super) fn waste(&self, owner: &str) -> Waste {
        self.0.get(owner).map(|record| record.waste).unwrap_or_default()
    }

    pub(super) fn change(
        &mut self,
        owner: &str,
        store: &Store,
        change: impl FnOnce(&mut UsageRecord),
    ) -> Result<(), store::Error> {
        let record = self.0.entry(owner.to_owned()).or_default();
        change(record);
        store.save_usage(owner, record)
    }
}
