//! Cancel, hold, release and edit. Each changes all of its jobs, or none.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use trainyard_model::access::{Caller, HistoryEntry, Role};
use trainyard_model::api::{Changed, JobChange};
use trainyard_model::job::{Batch, JobEvent, State, StopReason};
use trainyard_model::spec::{Edit, FieldErrors, Spec};
use trainyard_model::{JobId, SchedulingSpec, Selector, Size, Timestamp, json_size, without_overlaps};

use crate::Error;
use crate::engine::views::TagScope;
use crate::engine::{Engine, EngineView, admission};
use crate::store::{JobEntry, Store};

const MAX_RUNNING_KEY: &str = "max_running";
/// The limit on the size of an edit's values times the number of its jobs, since each job keeps them on its record.
const MAX_EDIT_SIZE: Size = Size(128 << 20);

impl Engine {
    pub(crate) fn change_jobs(
        &mut self,
        selectors: &[Selector],
        change: &JobChange,
        by: &Caller,
        now: Timestamp,
    ) -> Result<Vec<Changed>, Error> {
        let ranges = changeable_ranges(self.view(now), selectors, by)?;
        let event = match change {
            JobChange::Cancel => JobEvent::StopRequested(StopReason::Cancel),
            JobChange::Hold => JobEvent::Held,
            JobChange::Release => JobEvent::Released,
            JobChange::Edit(edit) => return self.edit_jobs(&ranges, edit, by, now),
        };
        self.change_ranges(&ranges, by, &by.act(change.verb(), now), |entry| entry.job.apply(event.clone(), now))
    }

    fn edit_jobs(
        &mut self,
        ranges: &[(JobId, JobId)],
        edit: &Edit,
        by: &Caller,
        now: Timestamp,
    ) -> Result<Vec<Changed>, Error> {
        let mut plan = EditPlan::check(self.view(now), ranges, edit, by)?;
        if let Some(max_running) = &plan.max_running {
            for &batch in plan.batches.values() {
                let spec = with_max_running(&self.store, batch, max_running)?;
                self.store.replace_spec(batch, &spec)?;
                self.queue.set_max_running(batch, spec.max_running);
            }
        }
        self.change_ranges(ranges, by, &by.act(format!("edit {edit}"), now), |entry| plan.apply(entry, now))
    }

    /// Changes the caller's unfinished jobs, some at a time, since all of their records may not fit in memory.
    fn change_ranges(
        &mut self,
        ranges: &[(JobId, JobId)],
        by: &Caller,
        act: &HistoryEntry,
        mut change: impl FnMut(&mut JobEntry) -> bool,
    ) -> Result<Vec<Changed>, Error> {
        let mut outcomes = Vec::new();
        for &range in ranges {
            let mut scan = Store::scan(range);
            while let Some(mut entries) = self.store.next_entries(&mut scan)? {
                entries.retain(|entry| by.may_change(&entry.job.owner));
                for JobEntry { job, .. } in entries.extract_if(.., |entry| entry.job.finished_at().is_some()) {
                    outcomes.push(Changed { id: job.id, state: job.state().name(), changed: false });
                }
                outcomes.extend(self.update_jobs(entries, Some(act), act.at, &mut change)?);
            }
        }
        outcomes.sort_by_key(|job| job.id);
        Ok(outcomes)
    }
}

/// A range may hold other users' jobs, which are passed over, but it must hold some of the caller's.
fn changeable_ranges(view: EngineView<'_>, selectors: &[Selector], by: &Caller) -> Result<Vec<(JobId, JobId)>, Error> {
    let selected = view.select_each(selectors, by, TagScope::Own)?;
    let owner = (by.role != Role::Admin).then_some(by.user.as_str());
    for &(selector, (first, last)) in &selected {
        if by.may_change(&by.user) && view.store().has_job_between((first, last), owner)? {
            continue;
        }
        if first == last {
            return Err(Error::not_owner(&view.entry(first)?.job));
        }
        return Err(Error::Forbidden(format!("none of the jobs {selector} is yours")));
    }
    Ok(without_overlaps(selected.into_iter().map(|(_, range)| range)))
}

/// An edit that has passed all checks.
struct EditPlan {
    /// The values that each job keeps on its own record.
    per_job: Edit,
    /// `max_running` belongs to a whole sweep, and goes into its shared spec.
    max_running: Option<Value>,
    /// The batches of the unfinished jobs, by their first job.
    batches: BTreeMap<JobId, Batch>,
    /// What each waiting job will ask of the scheduler.
    new_scheduling: BTreeMap<JobId, Arc<SchedulingSpec>>,
}

impl EditPlan {
    fn check(view: EngineView<'_>, ranges: &[(JobId, JobId)], edit: &Edit, by: &Caller) -> Result<Self, Error> {
        if edit.is_empty() {
            let problem = format!("nothing to change; give any of {}", Edit::KEYS.join(", "));
            return Err(FieldErrors::single("jobs", problem).into());
        }
        let mut per_job = edit.clone();
        let max_running = per_job.0.remove(MAX_RUNNING_KEY);
        let mut plan = Self { per_job, max_running, batches: BTreeMap::new(), new_scheduling: BTreeMap::new() };
        plan.add_jobs(view, ranges, by)?;

        let max_jobs = MAX_EDIT_SIZE.0 / json_size(&plan.per_job) as u64;
        if plan.new_scheduling.len() as u64 > max_jobs {
            let problem = format!(
                "each job keeps these values, and all together would be above {MAX_EDIT_SIZE}; edit up to {max_jobs} \
                 at once"
            );
            return Err(FieldErrors::single("jobs", problem).into());
        }
        if let Some(max_running) = &plan.max_running {
            // The edited specs are not kept, so that only one is in memory at a time.
            for &batch in plan.batches.values() {
                admission::check_max_running(&with_max_running(view.store(), batch, max_running)?)?;
            }
        }
        Ok(plan)
    }

    fn add_jobs(&mut self, view: EngineView<'_>, ranges: &[(JobId, JobId)], by: &Caller) -> Result<(), Error> {
        // Neighbours in a sweep are mostly alike, and then share their new scheduling spec.
        let mut previous: Option<(JobEntry, Arc<SchedulingSpec>)> = None;
        for &range in ranges {
            let mut scan = Store::scan(range);
            while let Some(entries) = view.store().next_entries(&mut scan)? {
                for entry in entries {
                    let job = &entry.job;
                    if !by.may_change(&job.owner) || job.finished_at().is_some() {
                        continue;
                    }
                    self.batches.insert(job.batch.first, job.batch);
                    if !job.is_waiting() || self.per_job.is_empty() {
                        continue;
                    }
                    let scheduling = match previous {
                        Some((other, scheduling)) if asks_for_the_same(&other, &entry) => scheduling,
                        _ => edited_scheduling_spec(view, &entry, &self.per_job, by)?,
                    };
                    self.new_scheduling.insert(job.id, Arc::clone(&scheduling));
                    previous = Some((entry, scheduling));
                }
            }
        }
        Ok(())
    }

    /// Edits one job, and returns whether the edit concerns it.
    fn apply(&mut self, entry: &mut JobEntry, now: Timestamp) -> bool {
        let Some(scheduling) = self.new_scheduling.remove(&entry.job.id) else { return self.max_running.is_some() };
        entry.scheduling = scheduling;
        entry.job.edit.0.extend(self.per_job.0.clone());
        // The job may have prepared on a node that no longer suits it, or wait in a cluster's queue for other things.
        let keeps_its_place = *entry.job.state() == State::Pending && self.per_job.0.keys().eq(["priority"]);
        if !keeps_its_place && let Some(id) = entry.job.active_lead().map(|attempt| attempt.id) {
            entry.job.apply(JobEvent::StopRequested(StopReason::Eviction(id)), now);
        }
        true
    }
}

fn asks_for_the_same(a: &JobEntry, b: &JobEntry) -> bool {
    a.job.batch == b.job.batch && a.job.edit == b.job.edit && a.scheduling == b.scheduling
}

fn edited_scheduling_spec(
    view: EngineView<'_>,
    entry: &JobEntry,
    edit: &Edit,
    by: &Caller,
) -> Result<Arc<SchedulingSpec>, Error> {
    let spec = edit.apply(view.store().spec(&entry.job)?)?;
    if by.role != Role::Admin && edit.0.contains_key("priority") {
        admission::check_priority(view, &spec)?;
    }
    admission::check_can_ever_run(view, &spec)?;
    let mut scheduling = SchedulingSpec::of(&entry.job.owner, &spec, entry.scheduling.needs.submit_host.clone());
    scheduling.needs.earlier_node.clone_from(&entry.scheduling.needs.earlier_node);
    Ok(scheduling.into())
}

fn with_max_running(store: &Store, batch: Batch, max_running: &Value) -> Result<Spec, Error> {
    let edit = Edit([(MAX_RUNNING_KEY.to_owned(), max_running.clone())].into_iter().collect());
    Ok(edit.apply(Arc::unwrap_or_clone(store.shared_spec(batch)?))?)
}
