//! Cancel, hold, release and edit. Each changes all of its jobs, or none.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use trainyard_model::access::{Act, Caller, Role};
use trainyard_model::api::{Changed, JobChange};
use trainyard_model::job::{Batch, Event, State};
use trainyard_model::spec::{Edit, FieldErrors};
use trainyard_model::{JobId, Selector, Terms, Timestamp, without_overlaps};

use super::Engine;
use crate::Error;
use crate::store::Entry;

const MAX_RUNNING: &str = "max_running";

impl Engine {
    pub(crate) fn change_jobs(
        &mut self,
        selectors: &[Selector],
        change: &JobChange,
        by: &Caller,
        now: Timestamp,
    ) -> Result<Vec<Changed>, Error> {
        let (entries, finished) = self.changeable(selectors, by)?;
        let act = by.act(change.verb(), now);
        let mut apply =
            |entries, event: Event| self.alter(entries, Some(&act), now, |entry| entry.job.apply(event.clone(), now));
        let mut all = match change {
            JobChange::Cancel => apply(entries, Event::CancelRequested),
            JobChange::Hold => apply(entries, Event::Held),
            JobChange::Release => apply(entries, Event::Released),
            JobChange::Edit(edit) => self.edit(entries, edit, by, &by.act(format!("edit {edit}"), now)),
        }?;
        all.extend(finished);
        all.sort_by_key(|job| job.id);
        Ok(all)
    }

    /// The unfinished jobs, and the others. A range passes over other users' jobs, but must hold some of the caller's.
    fn changeable(&self, selectors: &[Selector], by: &Caller) -> Result<(Vec<Entry>, Vec<Changed>), Error> {
        let ranges =
            selectors.iter().map(|selector| self.resolve(selector, &by.user)).collect::<Result<Vec<_>, _>>()?;
        let (mut entries, mut finished) = (BTreeMap::new(), BTreeMap::new());
        for range in without_overlaps(ranges.iter().copied()) {
            self.store.for_each_between(range, |entry| {
                let (id, state) = (entry.job.id, entry.job.state().name());
                match by.may_change(&entry.job.owner) {
                    true if state.is_finished() => drop(finished.insert(id, Changed { id, state, changed: false })),
                    true => drop(entries.insert(id, entry)),
                    false => {}
                }
                Ok(())
            })?;
        }
        for (selector, (first, last)) in selectors.iter().zip(ranges) {
            if entries.range(first..=last).next().is_some() || finished.range(first..=last).next().is_some() {
                continue;
            }
            if first == last {
                return Err(Error::not_yours(first, &self.entry(first)?.job.owner));
            }
            return Err(Error::Forbidden(format!("none of the jobs {selector} is yours")));
        }
        Ok((entries.into_values().collect(), finished.into_values().collect()))
    }

    fn edit(&mut self, entries: Vec<Entry>, edit: &Edit, by: &Caller, act: &Act) -> Result<Vec<Changed>, Error> {
        if edit.is_empty() {
            return Err(FieldErrors::single(
                "jobs",
                format!("nothing to change; give any of {}", Edit::KEYS.join(", ")),
            )
            .into());
        }
        // This one belongs to the whole sweep.
        let mut own = edit.clone();
        let throttle = own.0.remove(MAX_RUNNING);

        let mut new_terms: BTreeMap<JobId, Arc<Terms>> = BTreeMap::new();
        let mut last: Option<(&Entry, Arc<Terms>)> = None;
        for entry in entries.iter().filter(|entry| entry.job.is_waiting() && !own.is_empty()) {
            let is_alike = |(other, _): &(&Entry, _)| {
                (other.job.batch, &other.job.edit, &other.terms) == (entry.job.batch, &entry.job.edit, &entry.terms)
            };
            let terms =
                last.filter(is_alike).map_or_else(|| self.edited_terms(entry, &own, by), |(_, terms)| Ok(terms))?;
            new_terms.insert(entry.job.id, Arc::clone(&terms));
            last = Some((entry, terms));
        }
        let batches: BTreeMap<_, _> = entries.iter().map(|entry| (entry.job.batch.first, entry.job.batch)).collect();
        if let Some(most) = &throttle {
            self.throttle(batches.values().copied(), most)?;
        }

        self.alter(entries, Some(act), act.at, |entry| {
            let Some(terms) = new_terms.remove(&entry.job.id) else { return throttle.is_some() };
            entry.terms = terms;
            entry.job.edit.0.extend(own.0.clone());
            // It may have prepared on a node that no longer suits it, or wait in Slurm for other things.
            let stays = *entry.job.state() == State::Pending && own.0.keys().eq(["priority"]);
            entry
                .job
                .active_attempt()
                .filter(|_| !stays)
                .map(|attempt| attempt.id)
                .map(|id| entry.job.apply(Event::Evicted(id), act.at));
            true
        })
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

    fn throttle(&mut self, batches: impl Iterator<Item = Batch>, most: &Value) -> Result<(), Error> {
        let edit = Edit([(MAX_RUNNING.to_owned(), most.clone())].into_iter().collect());
        let edited = |batch| Ok((batch, edit.apply(Arc::unwrap_or_clone(self.store.shared_spec(batch)?))?));
        let specs = batches.map(edited).collect::<Result<Vec<_>, Error>>()?;
        specs.iter().try_for_each(|(_, spec)| super::admit::check_throttle(spec))?;
        for (batch, spec) in specs {
            self.store.replace_spec(batch, &spec)?;
            self.work.gates.of(batch).into_iter().for_each(|gate| gate.max_running = spec.max_running);
        }
        Ok(())
    }
}
