//! Which finished jobs may go, and deleting their records. The engine keeps nothing of finished jobs in memory, so this
//! needs only the store.
//!
//! The files that a job leaves on disks are recorded as pending deletions in the commit that deletes the job. The
//! service layer removes the files afterwards.

use std::collections::{BTreeMap, BTreeSet};

use trainyard_model::access::{Caller, HistoryEntry};
use trainyard_model::content::Digest;
use trainyard_model::job::{Job, StateName};
use trainyard_model::prune::{Part, PendingDeletion, PruneRequest, Retention};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, NodeName, Timestamp, Warning, WarningKind, count, without_overlaps};

use super::EngineView;
use crate::Error;
use crate::store::{JobDependency, JobEntry, Store};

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
    let mut jobs = if request.names_jobs() {
        requested_jobs(view, request, scope)?
    } else {
        expired_jobs(view, retention, scope)?
    };
    let mut warnings = check_single_jobs(view, request, scope)?;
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

fn requested_jobs(view: EngineView<'_>, request: &PruneRequest, scope: &PruneScope) -> Result<BTreeSet<JobId>, Error> {
    if let Some(state) = request.states.iter().find(|state| !state.is_finished()) {
        let problem = format!("a job that is {state} cannot be pruned; cancel it first");
        return Err(FieldErrors::single("states", problem).into());
    }
    let ranges = without_overlaps(view.resolve_all(&request.jobs, &scope.by.user)?);
    let states = if request.states.is_empty() { &StateName::FINISHED[..] } else { &request.states };
    let finished = latest_first(view.store, states, scope.owner.as_deref(), &ranges)?;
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
fn check_single_jobs(view: EngineView<'_>, request: &PruneRequest, scope: &PruneScope) -> Result<Vec<Warning>, Error> {
    let mut warnings = Vec::new();
    for (id, last) in view.resolve_all(&request.jobs, &scope.by.user)? {
        if id != last {
            continue;
        }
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

/// Takes the jobs that other jobs need out of `candidates`, and returns a warning if there are any.
///
/// A job needs its inputs for as long as it can be rerun, and the jobs that it comes after until it has finished. It
/// has a higher id than all that it needs, so one pass from the latest job settles a whole pipeline.
fn keep_needed_jobs(store: &Store, candidates: &mut BTreeSet<JobId>, only: &[Part]) -> Result<Option<Warning>, Error> {
    let removes_outputs = only.is_empty() || only.contains(&Part::Outputs);
    let Some(&oldest) = candidates.first().filter(|_| removes_outputs) else { return Ok(None) };
    let mut kept = Vec::new();
    for JobDependency { by, jobs: (first, last), is_input } in store.needs(oldest)? {
        if candidates.range(first..=last).next().is_none() {
            continue;
        }
        let mut dependents = store.ids_between(by)?.into_iter();
        let dependent = dependents.find(|&(id, is_finished)| !is_finished || (is_input && !candidates.contains(&id)));
        if let Some((dependent, _)) = dependent {
            kept.extend(candidates.extract_if(first..=last, |_| true).map(|id| (id, dependent)));
        }
    }
    let Some(&(id, dependent)) = kept.first() else { return Ok(None) };
    let others = match kept.len() - 1 {
        0 => String::new(),
        1 => ", and so does 1 other".to_owned(),
        others => format!(", and so do {}", count(others, "other")),
    };
    Ok(Some(Warning::new(WarningKind::Kept, format!("job {id} stays, since job {dependent} needs it{others}"))))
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
