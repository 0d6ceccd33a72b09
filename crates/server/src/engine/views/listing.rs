//! Which jobs a list has. Only ids are chosen here, since the jobs themselves may be too much to read in one step.

use trainyard_model::access::Caller;
use trainyard_model::api::{JobsQuery, MAX_PAGE, Page, SweepSummary};
use trainyard_model::job::StateName;
use trainyard_model::{JobId, Selector, Timestamp, without_overlaps};

use super::{EngineView, waiting};
use crate::Error;
use crate::store::{Filter, is_folded};

const DEFAULT_PAGE_SIZE: u32 = 100;

pub(crate) fn choose_jobs(view: EngineView<'_>, query: &JobsQuery, caller: &Caller) -> Result<Page<JobId>, Error> {
    let filter = filter_for(view, query, caller)?;
    let limit = query.limit.unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE);
    if query.recent {
        return recent_jobs(view, query, &filter, limit, caller);
    }
    // One job more than the page holds shows whether there is a next page.
    let mut ids = view.store.page(&filter, query.after.unwrap_or(0), limit + 1)?;
    let has_next_page = ids.len() > limit as usize;
    ids.truncate(limit as usize);
    let next = ids.last().filter(|_| has_next_page).map(|id| id.0.into());
    Ok(Page { next, ..Page::whole(ids) })
}

/// Returns the first `limit` ids that the selectors name.
pub(crate) fn first_ids(
    view: EngineView<'_>,
    selectors: &[Selector],
    caller: &Caller,
    limit: usize,
) -> Result<Vec<JobId>, Error> {
    let mut ids = Vec::new();
    for range in without_overlaps(view.select(selectors, caller)?) {
        let Ok(room @ 1..) = u32::try_from(limit - ids.len()) else { break };
        ids.extend(view.store.page(&Filter { ids: vec![range], ..Filter::default() }, 0, room)?);
    }
    Ok(ids)
}

/// Returns whether the query selects by nothing but state and owner.
fn is_broad(query: &JobsQuery) -> bool {
    query.jobs.is_empty() && query.tags.is_empty() && query.search.is_none() && query.before.is_none()
}

fn filter_for(view: EngineView<'_>, query: &JobsQuery, caller: &Caller) -> Result<Filter, Error> {
    let ended_before = match query.before {
        Some(id) => Some((view.entry(id)?.job.finished_at().unwrap_or_default(), id)),
        None => None,
    };
    let names_no_state_but_queued = query.states.iter().all(|&state| state == StateName::Queued);
    let mut filter = Filter {
        ids: view.select(&query.jobs, caller)?,
        states: query.states.clone(),
        owner: query.user.clone(),
        tags: query.tags.clone(),
        name: query.search.clone(),
        ended_before,
        folds: query.fold && query.recent && is_broad(query) && names_no_state_but_queued,
    };
    view.store.narrow(&mut filter)?;
    Ok(filter)
}

/// Chooses the jobs that matter most: those that run, the next to start, and the latest to finish. If the filter folds
/// large sweeps, each of those is one summary in place of its jobs.
fn recent_jobs(
    view: EngineView<'_>,
    query: &JobsQuery,
    filter: &Filter,
    limit: u32,
    caller: &Caller,
) -> Result<Page<JobId>, Error> {
    let mut ids = view.store.recent(filter, limit)?;
    let is_in_queue_order =
        query.by_turn && is_broad(query) && filter.owner.is_none() && filter.states == [StateName::Queued];
    if is_in_queue_order {
        ids = in_queue_order(view, ids, filter.folds, limit as usize)?;
    }
    let sweeps = if filter.folds { folded_sweeps(view, filter, &ids, limit, caller)? } else { Vec::new() };
    let in_sweeps: u32 = sweeps.iter().map(|sweep| matching_jobs(sweep, filter)).sum();
    let shown = in_sweeps + u32::try_from(ids.len()).unwrap_or(limit);

    if let Some(after) = query.after {
        match ids.iter().position(|id| u64::from(id.0) == after) {
            Some(place) => ids = ids.split_off(place + 1),
            // That job has left the queue, and so mostly have those before it.
            None if is_in_queue_order => {}
            None => ids.retain(|id| u64::from(id.0) > after),
        }
    }
    Ok(Page { items: ids, next: None, more: Some(view.store.count_beyond(filter, shown)?), sweeps })
}

/// Returns the jobs that are next to start, and then the `others`, which may be held or wait for another job.
fn in_queue_order(
    view: EngineView<'_>,
    mut others: Vec<JobId>,
    folds: bool,
    limit: usize,
) -> Result<Vec<JobId>, Error> {
    let mut next = Vec::new();
    for id in view.queue.scheduler().next_in_line(limit, view.now) {
        let job = view.entry(id)?.job;
        if job.is_queued() && !(folds && is_folded(job.batch)) {
            next.push(id);
        }
    }
    others.retain(|id| !next.contains(id));
    Ok(next.into_iter().chain(others).take(limit).collect())
}

/// Returns the summaries that belong on the page with `ids`, each with why the sweep's next job waits.
fn folded_sweeps(
    view: EngineView<'_>,
    filter: &Filter,
    ids: &[JobId],
    limit: u32,
    caller: &Caller,
) -> Result<Vec<SweepSummary>, Error> {
    let finished_since = if !filter.states.is_empty() {
        // Only queued jobs are asked for, so no finished sweep is wanted.
        Timestamp(i64::MAX)
    } else if ids.len() == limit as usize {
        // A full page goes back only as far as its oldest job.
        view.store.earliest_end(ids)?.unwrap_or_default()
    } else {
        Timestamp::default()
    };
    let mut sweeps = view.store.sweeps(filter.owner.as_deref(), finished_since, limit)?;
    sweeps.retain(|sweep| matching_jobs(sweep, filter) > 0);
    for sweep in &mut sweeps {
        if !caller.may_read(&sweep.owner) {
            sweep.best = None;
        }
        let Some(id) = view.store.first_queued(sweep)? else { continue };
        let next = view.entry(id)?;
        let redactor = view.redactor(&next.job, caller)?;
        sweep.waiting = waiting::waiting_reason(view, &next).map(|reason| redactor.redact(reason));
    }
    Ok(sweeps)
}

fn matching_jobs(sweep: &SweepSummary, filter: &Filter) -> u32 {
    let states = sweep.states.iter().filter(|(state, _)| filter.states.is_empty() || filter.states.contains(state));
    states.map(|(_, jobs)| jobs).sum()
}
