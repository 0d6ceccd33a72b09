//! Which finished jobs may go, and deleting their records. The engine keeps nothing of finished jobs in memory, so this
//! changes only the store.
//!
//! The files that a job leaves on disks are recorded as pending deletions in the commit that deletes the job. The
//! service layer removes the files afterwards.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::access::{Caller, HistoryEntry};
use trainyard_model::content::Digest;
use trainyard_model::job::{Batch, Job, StateName};
use trainyard_model::prune::{Part, PendingDeletion, PruneRequest, Retention};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, NodeName, Selector, Timestamp, Warning, WarningKind, count, without_overlaps};

use super::views::TagScope;
use super::{EngineView, queue};
use crate::Error;
use crate::store::{JobDependency, JobEntry, Need, Store};

/// Who prunes, and whose jobs.
#[derive(Clone)]
pub(crate) struct PruneScope {
    pub(crate) by: Caller,
    /// `None` stands for all owners.
    pub(crate) owner: Option<String>,
}

pub(crate) struct PrunePlan {
    pub(crate) jobs: BTreeSet<JobId>,
    pub(crate) warnings: Vec<Warning>,
}

/// Chooses the jobs that the request names, or, if it names none, those that `retention` no longer keeps.
pub(crate) fn plan(
    view: EngineView<'_>,
    request: &PruneRequest,
    retention: Retention,
    scope: &PruneScope,
) -> Result<PrunePlan, Error> {
    let tag_scope = if scope.owner.is_some() { TagScope::Own } else { TagScope::Everyone };
    let selected = view.select_each(&request.jobs, &scope.by, tag_scope)?;
    let mut jobs = if request.names_jobs() {
        let ranges = without_overlaps(selected.iter().map(|&(_, range)| range));
        requested_jobs(view, request, &ranges, scope)?
    } else {
        expired_jobs(view, retention, scope)?
    };
    let named_alone = selected.iter().filter(|(selector, (first, last))| first == last && !selector.is_tag());
    let mut warnings = check_single_jobs(view, named_alone.map(|&(_, (id, _))| id), scope)?;
    warnings.extend(keep_tuned_jobs(view, &mut jobs, &request.only));
    warnings.extend(keep_needed_jobs(view.store, &mut jobs, &request.only)?);
    Ok(PrunePlan { jobs, warnings })
}

/// Prunes the jobs, and returns those that it has pruned. With parts in `only`, their records stay.
pub(crate) fn prune(
    store: &mut Store,
    mut ids: BTreeSet<JobId>,
    only: &[Part],
    act: &HistoryEntry,
) -> Result<Vec<JobId>, Error> {
    // A job that needs one of these may have been submitted since the plan.
    keep_needed_jobs(store, &mut ids, only)?;
    for &id in &ids {
        let Some(mut entry) = store.entry(id)? else { continue };
        for deletion in deletions_of(store, &entry.job, only)? {
            store.insert_pending_deletion(&deletion)?;
        }
        if only.is_empty() {
            store.delete(&entry.job)?;
        } else {
            entry.job.history.push(act.clone());
            store.update(&[(entry.job.state().name(), entry)])?;
        }
    }
    Ok(ids.into_iter().collect())
}

/// Returns the deletions that [`prune`] would record, for a dry run.
pub(crate) fn preview_deletions(store: &Store, ids: &[JobId], only: &[Part]) -> Result<Vec<PendingDeletion>, Error> {
    let mut deletions = Vec::new();
    for &id in ids {
        if let Some(entry) = store.entry(id)? {
            deletions.extend(deletions_of(store, &entry.job, only)?);
        }
    }
    Ok(deletions)
}

/// Returns, by owner, the stored trees that a data set or a job refers to. The jobs in `ignored` do not count.
pub(crate) fn trees_in_use(
    store: &Store,
    ignored: &BTreeSet<JobId>,
) -> Result<BTreeMap<String, BTreeSet<Digest>>, Error> {
    let mut in_use = BTreeMap::<_, BTreeSet<_>>::new();
    for (owner, tree, first, last) in store.trees()? {
        let has_ignored_job = ignored.range(first..=last).next().is_some();
        if !has_ignored_job || store.ids_between((first, last))?.iter().any(|(id, _)| !ignored.contains(id)) {
            in_use.entry(owner).or_default().insert(tree);
        }
    }
    for set in store.data_sets(None)? {
        in_use.entry(set.owner).or_default().insert(set.tree.sha256);
    }
    Ok(in_use)
}

fn requested_jobs(
    view: EngineView<'_>,
    request: &PruneRequest,
    ranges: &[(JobId, JobId)],
    scope: &PruneScope,
) -> Result<BTreeSet<JobId>, Error> {
    if let Some(state) = request.states.iter().find(|state| !state.is_finished()) {
        let problem = format!("a job that is {state} cannot be pruned; cancel it first");
        return Err(FieldErrors::single("states", problem).into());
    }
    let states = if request.states.is_empty() { &StateName::FINISHED[..] } else { &request.states };
    let finished = latest_first(view.store, states, scope.owner.as_deref(), ranges)?;
    let older = finished.into_iter().skip(request.keep_last.unwrap_or(0) as usize);
    let old_enough = older.filter(|&(end, _)| request.older_than.is_none_or(|age| end + age <= view.now));
    Ok(old_enough.map(|(_, id)| id).collect())
}

fn expired_jobs(view: EngineView<'_>, retention: Retention, scope: &PruneScope) -> Result<BTreeSet<JobId>, Error> {
    let Retention { keep, max_jobs, .. } = retention;
    let mut expired = BTreeSet::new();
    if keep.is_none() && max_jobs.is_none() {
        return Ok(expired);
    }
    // `max_jobs` counts the jobs of all owners, even if only one owner's are pruned.
    for (newer_jobs, (end, id)) in (0u32..).zip(latest_first(view.store, &StateName::FINISHED, None, &[])?) {
        if keep.is_some_and(|keep| end + keep <= view.now) || max_jobs.is_some_and(|limit| newer_jobs >= limit) {
            expired.insert(id);
        }
    }
    let Some(owner) = &scope.owner else { return Ok(expired) };
    let own = latest_first(view.store, &StateName::FINISHED, Some(owner), &[])?;
    Ok(own.into_iter().map(|(_, id)| id).filter(|id| expired.contains(id)).collect())
}

/// Returns the finished jobs in `states`, each with its end. No ranges stand for all ids.
fn latest_first(
    store: &Store,
    states: &[StateName],
    owner: Option<&str>,
    ranges: &[(JobId, JobId)],
) -> Result<Vec<(Timestamp, JobId)>, Error> {
    let mut jobs = Vec::new();
    for state in states.iter().copied().collect::<BTreeSet<_>>() {
        if ranges.is_empty() {
            jobs.extend(store.ends(state, owner, None)?);
        }
        for &range in ranges {
            jobs.extend(store.ends(state, owner, Some(range))?);
        }
    }
    jobs.sort_unstable_by(|a, b| b.cmp(a));
    Ok(jobs)
}

/// A range silently passes over jobs that cannot be pruned, but a job that is named by itself gets an answer.
fn check_single_jobs(
    view: EngineView<'_>,
    ids: impl Iterator<Item = JobId>,
    scope: &PruneScope,
) -> Result<Vec<Warning>, Error> {
    let mut warnings = Vec::new();
    for id in ids {
        let Some(JobEntry { job, .. }) = view.store.entry(id)? else { continue };
        if scope.owner.as_ref().is_some_and(|owner| *owner != job.owner) {
            return Err(Error::Forbidden(format!("job {id} belongs to {}; an admin can add --all-users", job.owner)));
        }
        let state = job.state().name();
        if !state.is_finished() {
            warnings.push(Warning::new(WarningKind::Kept, format!("job {id} stays, since it is {state}")));
        }
    }
    Ok(warnings)
}

/// Takes the jobs of unfinished sweeps that have a search, a goal or a budget out of `candidates`, unless their records
/// are to stay anyway. Returns a warning if there are any.
fn keep_tuned_jobs(view: EngineView<'_>, candidates: &mut BTreeSet<JobId>, only: &[Part]) -> Option<Warning> {
    let mut kept = Vec::new();
    for Batch { first, last, .. } in view.tuners.batches().filter(|_| only.is_empty()) {
        kept.extend(candidates.extract_if(first..=last, |_| true).map(|id| (id, Selector::between(first, last))));
    }
    let (id, sweep) = kept.first()?;
    Some(kept_warning(*id, &format!("its sweep {sweep} has not ended"), kept.len() - 1))
}

/// Takes the jobs that other jobs need out of `candidates`, and returns a warning if there are any.
///
/// A job needs its inputs for as long as it can be rerun, and the jobs that it comes after until it has finished. It
/// has a higher id than all that it needs, so one pass from the latest job settles a whole pipeline.
fn keep_needed_jobs(store: &Store, candidates: &mut BTreeSet<JobId>, only: &[Part]) -> Result<Option<Warning>, Error> {
    let removes_outputs = only.is_empty() || only.contains(&Part::Outputs);
    let Some(&oldest) = candidates.first().filter(|_| removes_outputs) else { return Ok(None) };
    let mut kept = Vec::new();
    for JobDependency { by, jobs: (first, last), need } in store.needs(oldest)? {
        if candidates.range(first..=last).next().is_none() {
            continue;
        }
        // A resume that has ended has its own copy of the checkpoint, and needs only the record with the curve.
        let need = if need == Need::Checkpoint && !only.is_empty() { Need::Outcome } else { need };
        if need == Need::Sources {
            kept.extend(keep_sources(store, candidates, by, (first, last))?);
        } else if let Some(dependent) = first_in_need(store, candidates, by, need)? {
            kept.extend(candidates.extract_if(first..=last, |_| true).map(|id| (id, dependent)));
        }
    }
    Ok(kept.first().map(|&(id, dependent)| kept_warning(id, &format!("job {dependent} needs it"), kept.len() - 1)))
}

/// Returns the first of the `dependents` that will still have its need after the prune.
fn first_in_need(
    store: &Store,
    candidates: &BTreeSet<JobId>,
    dependents: (JobId, JobId),
    need: Need,
) -> Result<Option<JobId>, Error> {
    let is_in_need =
        |&(id, is_finished): &(JobId, bool)| !is_finished || (need != Need::Outcome && !candidates.contains(&id));
    Ok(store.ids_between(dependents)?.into_iter().find(is_in_need).map(|(id, _)| id))
}

/// Takes the `sources` that a job of the submit `by` needs out of `candidates`, and returns each with that job.
fn keep_sources(
    store: &Store,
    candidates: &mut BTreeSet<JobId>,
    by: (JobId, JobId),
    sources: (JobId, JobId),
) -> Result<Vec<(JobId, JobId)>, Error> {
    let batch = Batch { first: by.0, last: by.1, is_dependent: true };
    let spec = store.shared_spec(batch)?;
    let mut kept = Vec::new();
    for &source in candidates.range(sources.0..=sources.1) {
        for job in queue::jobs_of_source(batch, &spec.sweep, &Selector::Id(source)) {
            if first_in_need(store, candidates, (job, job), Need::Sources)?.is_some() {
                kept.push((source, job));
                break;
            }
        }
    }
    for (source, _) in &kept {
        candidates.remove(source);
    }
    Ok(kept)
}

fn kept_warning(id: JobId, cause: &str, others: usize) -> Warning {
    let others = match others {
        0 => String::new(),
        1 => ", and so does 1 other".to_owned(),
        others => format!(", and so do {}", count(others, "other")),
    };
    Warning::new(WarningKind::Kept, format!("job {id} stays, since {cause}{others}"))
}

/// Returns what has to be deleted of the job on each node that it has been on.
fn deletions_of(store: &Store, job: &Job, only: &[Part]) -> Result<Vec<PendingDeletion>, Error> {
    let mut attempts_by_node = BTreeMap::<NodeName, Vec<_>>::new();
    for (node, attempt) in store.ended_attempts(job.id)? {
        attempts_by_node.entry(node).or_default().push(attempt);
    }
    let mut deletions = Vec::new();
    for (node, attempts) in attempts_by_node {
        let on_node = job.lead_parts().filter(|attempt| attempt.node == node);
        let output_dirs: BTreeSet<_> = on_node.map(|attempt| attempt.output_dir.clone()).collect();
        deletions.push(PendingDeletion {
            job: job.id,
            node,
            owner: job.owner.clone(),
            attempts,
            output_dirs: output_dirs.into_iter().collect(),
            only: only.into(),
        });
    }
    Ok(deletions)
}
