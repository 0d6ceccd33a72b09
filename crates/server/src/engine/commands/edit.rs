//! `edit`: new needs for jobs that wait, and a new time limit for those that run. It changes all of its jobs, or none.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::Changed;
use trainyard_model::job::{AttemptPart, Batch, JobEvent, Loan, NewTimeLimit, State, StopReason};
use trainyard_model::spec::{Edit, FieldErrors, Spec};
use trainyard_model::{Duration, JobId, SchedulingSpec, Size, Timestamp, json_size};

use crate::Error;
use crate::engine::nodes::LiveNode;
use crate::engine::{Engine, EngineView, admission};
use crate::store::{JobEntry, Store};

const MAX_RUNNING_KEY: &str = "max_running";
/// The limit on the size of an edit's values times the number of its jobs, since each job keeps them on its record.
const MAX_EDIT_SIZE: Size = Size(128 << 20);

impl Engine {
    pub(super) fn edit_jobs(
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
}

/// An edit that has passed all checks.
struct EditPlan {
    /// The values that each job keeps on its own record.
    per_job: Edit,
    /// `max_running` belongs to a whole sweep, and goes into its shared spec.
    max_running: Option<Value>,
    /// The batches of the unfinished jobs, by their first job.
    batches: BTreeMap<JobId, Batch>,
    edited: BTreeMap<JobId, Arc<EditedJob>>,
}

/// What an edit makes of one job.
struct EditedJob {
    edit: Edit,
    scheduling: Arc<SchedulingSpec>,
    time_limit: Option<Duration>,
}

impl EditPlan {
    fn check(view: EngineView<'_>, ranges: &[(JobId, JobId)], edit: &Edit, by: &Caller) -> Result<Self, Error> {
        if edit.is_empty() {
            let problem = format!("nothing to change; give any of {}", Edit::KEYS.join(", "));
            return Err(FieldErrors::single("jobs", problem).into());
        }
        let mut per_job = edit.clone();
        let max_running = per_job.0.remove(MAX_RUNNING_KEY);
        let mut plan = Self { per_job, max_running, batches: BTreeMap::new(), edited: BTreeMap::new() };
        plan.add_jobs(view, ranges, by)?;

        let max_jobs = MAX_EDIT_SIZE.0 / json_size(&plan.per_job) as u64;
        if plan.edited.len() as u64 > max_jobs {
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
        let mut previous: Option<(JobEntry, Arc<EditedJob>)> = None;
        for &range in ranges {
            let mut scan = Store::scan(range);
            while let Some(entries) = view.store().next_entries(&mut scan)? {
                for entry in entries {
                    let job = &entry.job;
                    if !by.may_change(&job.owner) || job.finished_at().is_some() {
                        continue;
                    }
                    self.batches.insert(job.batch.first, job.batch);
                    let takes_new_limit = *job.state() == State::Running && self.per_job.is_only_time_limit();
                    if !(job.is_waiting() || takes_new_limit) || self.per_job.is_empty() {
                        continue;
                    }
                    let edited = match previous {
                        Some((other, edited)) if asks_for_the_same(&other, &entry) => edited,
                        _ => edited_job(view, &entry, &self.per_job, by)?.into(),
                    };
                    if let Some(attempt) = job.active_lead().filter(|_| takes_new_limit) {
                        let refusal = |problem| FieldErrors::single("time_limit", format!("job {} {problem}", job.id));
                        check_running(view, &entry, attempt, &edited).map_err(refusal)?;
                    }
                    self.edited.insert(job.id, Arc::clone(&edited));
                    previous = Some((entry, edited));
                }
            }
        }
        Ok(())
    }

    /// Edits one job, and returns whether the edit concerns it.
    fn apply(&mut self, entry: &mut JobEntry, now: Timestamp) -> bool {
        let Some(edited) = self.edited.remove(&entry.job.id) else { return self.max_running.is_some() };
        entry.scheduling = Arc::clone(&edited.scheduling);
        entry.job.edit.0.extend(edited.edit.0.clone());
        if *entry.job.state() == State::Running {
            entry.job.apply(JobEvent::TimeLimitEdited(NewTimeLimit { limit: edited.time_limit }), now);
            return true;
        }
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

fn edited_job(view: EngineView<'_>, entry: &JobEntry, edit: &Edit, by: &Caller) -> Result<EditedJob, Error> {
    let spec = view.store().spec(&entry.job)?;
    let edit = edit.for_job(&spec)?;
    let spec = edit.apply(spec)?;
    if by.role != Role::Admin && edit.0.contains_key("priority") {
        admission::check_priority(view, &spec)?;
    }
    if by.role != Role::Admin && edit.0.contains_key("time_limit") {
        admission::check_time_limit(view, &spec)?;
    }
    if entry.job.is_waiting() {
        admission::check_can_ever_run(view, &spec)?;
    }
    let old = &entry.scheduling.needs;
    let mut scheduling = SchedulingSpec::of(&entry.job.owner, &spec, old.submit_host.clone());
    scheduling.needs.earlier_node.clone_from(&old.earlier_node);
    scheduling.needs.is_returning = old.is_returning;
    // The job's own spec has left its search behind.
    scheduling.is_tuned = entry.scheduling.is_tuned;
    Ok(EditedJob { edit, scheduling: scheduling.into(), time_limit: spec.time_limit })
}

/// The error says why the attempt cannot take its new time limit, in words that follow the job's id.
fn check_running(
    view: EngineView<'_>,
    entry: &JobEntry,
    attempt: &AttemptPart,
    edited: &EditedJob,
) -> Result<(), String> {
    let node = &attempt.node;
    if attempt.external.is_some() {
        return Err(format!("runs on the cluster {node}, whose scheduler holds it to the limit that it began with"));
    }
    if !attempt.start().is_some_and(|start| start.takes_new_limit) {
        return Err("was started by an earlier release, and keeps its limit for this attempt".to_owned());
    }
    if !view.nodes.get(node).is_some_and(LiveNode::is_connected) {
        return Err(format!("runs on {node}, which is unreachable"));
    }
    let since = attempt.running_since().unwrap_or(view.now);
    let runtime = view.now.since(since);
    if edited.time_limit.is_some_and(|limit| limit <= runtime) {
        let runtime = runtime.rounded_down(2);
        return Err(format!("has run for {runtime} already; the limit counts from its start, and +2h adds to it"));
    }
    let Some(Loan { lender, due: Some(due) }) = attempt.loan else { return Ok(()) };
    let longest = entry.scheduling.span.unwrap_or_default().max(due.since(since));
    if edited.scheduling.span.is_none_or(|span| span > longest) {
        let longest = longest.rounded_down(2);
        return Err(format!(
            "has borrowed what is kept for job {lender}, so its limit and its grace must end within {longest}"
        ));
    }
    Ok(())
}

fn with_max_running(store: &Store, batch: Batch, max_running: &Value) -> Result<Spec, Error> {
    let edit = Edit([(MAX_RUNNING_KEY.to_owned(), max_running.clone())].into_iter().collect());
    Ok(edit.apply(Arc::unwrap_or_clone(store.shared_spec(batch)?))?)
}
