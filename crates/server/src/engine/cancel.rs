use std::collections::BTreeSet;

use trainyard_model::access::{Caller, Role};
use trainyard_model::api::Cancellation;
use trainyard_model::job::Event;
use trainyard_model::{JobId, Selector, Timestamp};

use super::Engine;
use crate::Error;
use crate::store::Filter;

impl Engine {
    /// Cancels all of the jobs, or none.
    pub(crate) fn cancel(
        &mut self,
        selectors: &[Selector],
        by: &Caller,
        now: Timestamp,
    ) -> Result<Vec<Cancellation>, Error> {
        let act = by.act("cancel", now);
        let ids = self.changeable(selectors, by)?;
        let cancel = |id| {
            let (state, changed) = self.apply(id, Event::CancelRequested, Some(&act), now)?;
            Ok(Cancellation { id, state, changed })
        };
        ids.into_iter().map(cancel).collect()
    }

    /// A range passes over other users' jobs, but each selector has to name some of the caller's.
    fn changeable(&self, selectors: &[Selector], by: &Caller) -> Result<BTreeSet<JobId>, Error> {
        let mut all = BTreeSet::new();
        let owner = (by.role != Role::Admin).then(|| by.user.clone());
        for selector in selectors {
            let (first, last) = self.resolve(selector, &by.user)?;
            let ids = if first == last {
                let owner = self.entry(first)?.job.owner;
                by.may_change(&owner).then(|| vec![first]).ok_or_else(|| Error::not_yours(first, &owner))?
            } else {
                let filter = Filter { ids: vec![(first, last)], owner: owner.clone(), ..Filter::default() };
                self.store.page(&filter, 0, u32::MAX)?
            };
            if ids.is_empty() {
                return Err(Error::Forbidden(format!("none of the jobs {selector} is yours")));
            }
            all.extend(ids);
        }
        Ok(all)
    }
}
