//! Cancel, hold, release and edit. Each changes all of its jobs, or none.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use trainyard_model::access::{Act, Caller, Role};
use trainyard_model::api::{Changed, JobChange};
use trainyard_model::job::{Batch, Event, State, StopReason};
use trainyard_model::spec::{Edit, FieldErrors};
use trainyard_model::{JobId, Selector, Size, Terms, Timestamp, json_size, without_overlaps};

use super::Engine;
use crate::Error;
use crate::store::{Entry, Store};

const MAX_RUNNING: &str = "max_running";
/// The bytes of an edit's values times its jobs, each of which keeps them on its record.
const MAX_EDIT: Size = Size(128 << 20);

/// An edit that has passed all checks.
struct CheckedEdit {
    /// What each job keeps. `max_running` belongs to the whole sweep.
    own: Edit,
    is_throttle: bool,
    new_terms: BTreeMap<JobId, Arc<Terms>>,
}

impl CheckedEdit {
    fn apply(&mut self, entry: &mut Entry, now: Timestamp) -> bool {
        let Some(terms) = self.new_terms.remove(&entry.job.id) else { return self.is_throttle };
        entry.terms = terms;
        entry.job.edit.0.extend(self.own.0.clone());
        // It may have prepared on a node that no longer suits it, or wait in Slurm for other things.
        let stays = *entry.job.state() == State::Pending && self.own.0.keys().eq(["priority"]);
        if !stays && let Some(id) = entry.job.active_lead().map(|attempt| attempt.id) {
            entry.job.apply(Event::StopRequested(StopReason::Eviction(id)), now);
        }
        true
    }
}

impl Engine {
    pub(crate) fn change_jobs(
        &mut self,
        selectors: &[Selector],
        change: &JobChange,
        by: &Caller,
        now: Timestamp,
    ) -> Result<Vec<Changed>, Error> {
        let ranges = self.changeable(selectors, by)?;
        let event = match change {
            JobChange::Cancel => Event::StopRequested(StopReason::Cancel),
            JobChange::Hold => Event::Held,
            JobChange::Release => Event::Released,
            JobChange::Edit(edit) => {
                let mut checked = self.check_edit(&ranges, edit, by)?;
                let act = by.act(format!("edit {edit}"), now);
                return self.change_each(&ranges, by, &act, |entry| checked.apply(entry, now));
            }
        };
        self.change_each(&ranges, by, &by.act(change.verb(), now), |entry| entry.job.apply(event.clone(), now))
    }

    /// A range passes over other users' jobs, but must hold some of the caller's.
    fn changeable(&self, selectors: &[Selector], by: &Caller) -> Result<Vec<(JobId, JobId)>, Error> {
        let ranges =
            selectors.iter().map(|selector| self.resolve(selector, &by.user)).collect::<Result<Vec<_>, _>>()?;
        let owner = (by.role != Role::Admin).then_some(by.user.as_str());
        for (selector, &(first, last)) in selectors.iter().zip(&ranges) {
            if by.may_change(&by.user) && self.store.has_job_between((first, last), owner)? {
                continue;
            }
            if first == last {
                return Err(Error::not_yours(first, &self.entry(first)?.job.owner));
            }
            return Err(Error::Forbidden(format!("none of the jobs {selector} is yours")));
        }
        Ok(without_overlaps(ranges))
    }

    /// Changes the caller's unfinished jobs, some at a time, since all of their records may not fit in memory.
    fn change_each(
        &mut self,
        ranges: &[(JobId, JobId)],
        by: &Caller,
        act: &Act,
        mut change: impl FnMut(&mut Entry) -> bool,
    ) -> Result<Vec<Changed>, Error> {
        let mut all = Vec::new();
        for &range in ranges {
            let mut scan = Store::scan(range);
            while let Some(mut entries) = self.store.next_entries(&mut scan)? {
                entries.retain(|entry| by.may_change(&entry.job.owner));
                for Entry { job, .. } in entries.extract_if(.., |entry| entry.job.finished_at().is_some()) {
                    all.push(Changed { id: job.id, state: job.state().name(), changed: false });
                }
                all.extend(self.alter(entries, Some(act), act.at, &mut change)?);
            }
        }
        all.sort_by_key(|job| job.id);
        Ok(all)
    }

    /// Once nothing is left to refuse, it sets `max_running`.
    fn check_edit(&mut self, ranges: &[(JobId, JobId)], edit: &Edit, by: &Caller) -> Result<CheckedEdit, Error> {
        if edit.is_empty() {
            let problem = format!("nothing to change; give any of {}", Edit::KEYS.join(", "));
            return Err(FieldErrors::single("jobs", problem).into());
        }
        let mut own = edit.clone();
        let throttle = own.0.remove(MAX_RUNNING);

        let (mut new_terms, mut batches) = (BTreeMap::new(), BTreeMap::new());
        let mut last: Option<(Entry, Arc<Terms>)> = None;
        for &range in ranges {
            let mut scan = Store::scan(range);
            while let Some(mut entries) = self.store.next_entries(&mut scan)? {
                entries.retain(|entry| by.may_change(&entry.job.owner) && entry.job.finished_at().is_none());
                batches.extend(entries.iter().map(|entry| (entry.job.batch.first, entry.job.batch)));
                for entry in entries.into_iter().filter(|entry| entry.job.is_waiting() && !own.is_empty()) {
                    let is_alike = |(other, _): &(Entry, _)| {
                        (other.job.batch, &other.job.edit, &other.terms)
                            == (entry.job.batch, &entry.job.edit, &entry.terms)
                    };
                    let terms = match last.filter(is_alike) {
                        Some((_, terms)) => terms,
                        None => self.edited_terms(&entry, &own, by)?,
                    };
                    new_terms.insert(entry.job.id, Arc::clone(&terms));
                    last = Some((entry, terms));
                }
            }
        }
        let most_jobs = MAX_EDIT.0 / json_size(&own) as u64;
        if new_terms.len() as u64 > most_jobs {
            let problem = format!(
                "each job keeps these values, and all together would be above {MAX_EDIT}; edit up to {most_jobs} at once"
            );
            return Err(FieldErrors::single("jobs", problem).into());
        }
        if let Some(most) = &throttle {
            self.throttle(&batches.into_values().collect::<Vec<_>>(), most)?;
        }
        Ok(CheckedEdit { own, is_throttle: throttle.is_some(), new_terms })
    }

    fn edited_terms(&self, Entry { job, terms }: &Entry, edit: &Edit, by: &Caller) -> Result<Arc<Terms>, Error> {
        let spec = edit.apply(self.store.spec(job)?)?;
        if by.role != Role::Admin && edit.0.contains_key("priority") {
            self.check_priority(&spec)?;
        }
        self.check_size(&spec)?;
        let mut edited = Terms::of(&job.owner, &spec, terms.needs.site.clone());
        edited.needs.earlier_node.clone_from(&terms.needs.earlier_node);
        Ok(edited.into())
    }

    /// Each spec is read twice, so that only one is in memory at a time.
    fn throttle(&mut self, batches: &[Batch], most: &Value) -> Result<(), Error> {
        let edit = Edit([(MAX_RUNNING.to_owned(), most.clone())].into_iter().collect());
        let edited =
            |store: &Store, batch| Ok::<_, Error>(edit.apply(Arc::unwrap_or_clone(store.shared_spec(batch)?))?);
        for &batch in batches {
            super::admit::check_throttle(&edited(&self.store, batch)?)?;
        }
        for &batch in batches {
            let spec = edited(&self.store, batch)?;
            self.store.replace_spec(batch, &spec)?;
            self.work.gates.of(batch).into_iter().for_each(|gate| gate.max_running = spec.max_running);
        }
        Ok(())
    }
}
