//! Replacing the selectors in a submit's `after`, `input` and `each` by the ids that they stand for at that moment.
//!
//! The best job of a sweep that has not ended is not known yet. Its selector gets the ids of the sweep, and the engine
//! pins the winner when the last of those ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use trainyard_model::access::Caller;
use trainyard_model::job::Job;
use trainyard_model::spec::{FieldErrors, MAX_AFTER, MAX_SWEEP, Spec, Table, unknown};
use trainyard_model::{JobId, Selector, without_overlaps};

use super::EngineView;
use super::views::{self, SweepStandings, TagScope};
use crate::Error;
use crate::store::Filter;

/// The `{{source.K}}` of a command are checked against this many submits, which is enough to find a typo.
const MAX_SUBMITS_CHECKED: usize = 100;

pub(super) fn resolve(view: EngineView<'_>, spec: &mut Spec, by: &Caller) -> Result<(), Error> {
    views::check_lookups(spec.prerequisites().chain(spec.sweep.sources()), "after")?;
    spec.after = resolve_after(view, &spec.after, by).map_err(in_field("after"))?;
    for (name, input) in &mut spec.input {
        input.job = resolve_input(view, &input.job, by).map_err(in_field(&format!("input.{name}")))?;
    }
    if !spec.sweep.each.is_empty() {
        resolve_each(view, spec, by).map_err(in_field("each"))?;
    }
    note_failed_sources(view, spec)?;
    pin_known_winners(view, spec)
}

/// Refuses a rerun that needs a job which has been pruned. A winner that has become known meanwhile is pinned.
pub(super) fn renew(view: EngineView<'_>, spec: &mut Spec, by: &Caller) -> Result<(), Error> {
    for after in &spec.after {
        check_not_pruned(view, after, by).map_err(in_field("after"))?;
    }
    for (name, input) in &spec.input {
        let jobs = input.job.contenders().unwrap_or_else(|| input.job.clone());
        if view.store.resolve(&jobs, &by.user)?.is_none() {
            return Err(FieldErrors::single(&format!("input.{name}"), format!("job {jobs} has been pruned")).into());
        }
    }
    note_failed_sources(view, spec)?;
    pin_known_winners(view, spec)
}

/// Whoever asks for a file of a job that has failed already wants it as it is. A failure after the submit still cancels.
fn note_failed_sources(view: EngineView<'_>, spec: &mut Spec) -> Result<(), Error> {
    let sources: BTreeSet<_> = spec.input.values().filter_map(|input| input.job.ends()).collect();
    spec.provenance.failed_sources.clear();
    for (id, _) in sources {
        let job = view.entry(id)?.job;
        if job.finished_at().is_some() && !job.state().name().has_ended_well() && job.last_started().is_some() {
            spec.provenance.failed_sources.push(id);
        }
    }
    Ok(())
}

/// Returns the parameters that a job of `each` takes over from `source`.
pub(super) fn params_as_source(view: EngineView<'_>, source: &Job) -> Result<Table, Error> {
    let outline = views::outline(view, source)?;
    Ok(view.store.redactor(source.batch)?.redact(outline).params_as_source())
}

/// A job that is missing is a fault of the field that names it, and not of the request's path.
fn in_field(field: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::NotFound(problem) | Error::Conflict(problem) => FieldErrors::single(field, problem).into(),
        error => error,
    }
}

fn resolve_after(view: EngineView<'_>, selectors: &[Selector], by: &Caller) -> Result<Vec<Selector>, Error> {
    let mut resolved = Vec::new();
    for selector in selectors {
        if let Some(best) = with_ids_of_sweep(view, selector, by)? {
            resolved.push(best);
            continue;
        }
        // An id whose job has been pruned gets that as its answer, and not that there is no such job.
        if selector.ends().is_some() {
            check_not_pruned(view, selector, by)?;
        }
        for (first, last) in view.select(std::slice::from_ref(selector), by)? {
            let jobs = Selector::between(first, last);
            if selector.ends().is_none() {
                check_not_pruned(view, &jobs, by)?;
            }
            view.entry(first)?;
            view.entry(last)?;
            resolved.push(jobs);
        }
        check_range_count(&resolved)?;
    }
    Ok(resolved)
}

fn resolve_input(view: EngineView<'_>, selector: &Selector, by: &Caller) -> Result<Selector, Error> {
    if let Some(best) = with_ids_of_sweep(view, selector, by)? {
        return Ok(best);
    }
    match view.select(std::slice::from_ref(selector), by)?[..] {
        [(first, last)] if first == last => {
            check_readable(view, (first, last), by)?;
            Ok(Selector::Id(first))
        }
        _ => Err(Error::Conflict(format!(
            "{selector} names several jobs; give the id of one or best@NAME, or use each for all of them"
        ))),
    }
}

fn resolve_each(view: EngineView<'_>, spec: &mut Spec, by: &Caller) -> Result<(), Error> {
    let mut known = Vec::new();
    let mut winners = Vec::new();
    for selector in spec.sweep.sources() {
        match with_ids_of_sweep(view, selector, by)? {
            Some(best) if winners.contains(&best) => {}
            Some(best) => winners.push(best),
            None => known.push(selector.clone()),
        }
    }
    let too_many =
        || Error::Conflict(format!("that makes more than {MAX_SWEEP} jobs, which is the limit in one submit"));
    let ranges = view.select_each(&known, by, TagScope::OwnFirst)?.into_iter().map(|(_, range)| range);
    let mut ids = Vec::new();
    for range in without_overlaps(ranges) {
        ids.extend(view.store.page(&Filter { ids: vec![range], ..Filter::default() }, 0, MAX_SWEEP + 1)?);
        if ids.len() > MAX_SWEEP as usize {
            return Err(too_many());
        }
        check_readable(view, range, by)?;
    }
    let mut sources = Selector::covering(ids.into_iter().map(|id| (id, id)));
    sources.extend(winners);
    check_range_count(&sources)?;

    let sources: Arc<[Selector]> = sources.into();
    for each in spec.sweep.each.values_mut() {
        each.jobs = Arc::clone(&sources);
    }
    if spec.sweep.size() > MAX_SWEEP.into() {
        return Err(too_many());
    }
    check_source_params(view, spec)
}

/// Returns `None` unless `selector` asks for the best job of a sweep.
fn with_ids_of_sweep(view: EngineView<'_>, selector: &Selector, by: &Caller) -> Result<Option<Selector>, Error> {
    if selector.contenders().is_none() {
        return Ok(None);
    }
    let (first, last) = views::contenders(view, selector, by)?;
    Ok(Some(Selector::BestOf(first, last)))
}

/// A job that needs the winner of a sweep which has ended without one is refused.
fn pin_known_winners(view: EngineView<'_>, spec: &mut Spec) -> Result<(), Error> {
    for jobs in spec.awaited_winners() {
        if view.store.dependency_status(jobs)?.unfinished > 0 {
            continue;
        }
        let best = Selector::BestOf(jobs.0, jobs.1);
        let input = spec.input.iter().find(|(_, input)| input.job == best);
        let field = match input {
            Some((name, _)) => format!("input.{name}"),
            None if spec.after.contains(&best) => "after".to_owned(),
            None => "each".to_owned(),
        };
        let winner = SweepStandings::read(view, jobs).map_err(in_field(&field))?.winner();
        let refusal = |why| FieldErrors::single(&field, format!("{best} names no job, since {why}"));
        spec.pin_winner(jobs, winner.map_err(refusal)?);
    }
    Ok(())
}

/// Refuses a dependency on a pruned job, since it is no longer known whether that succeeded.
fn check_not_pruned(view: EngineView<'_>, after: &Selector, by: &Caller) -> Result<(), Error> {
    let Some((first, last)) = after.ends().or(view.store.resolve(after, &by.user)?) else { return Ok(()) };
    let on_record = view.store.ids_between((first, last))?;
    let next_id = view.store.next_job_id();
    let mut issued = (first.0.max(1)..next_id.0).take_while(|&id| id <= last.0).map(JobId);
    match issued.find(|id| on_record.binary_search_by_key(id, |&(id, _)| id).is_err()) {
        Some(id) => Err(Error::NotFound(format!("job {id} has been pruned, so its outcome is unknown"))),
        None => Ok(()),
    }
}

fn check_readable(view: EngineView<'_>, jobs: (JobId, JobId), by: &Caller) -> Result<(), Error> {
    let Some(id) = view.store.first_job_of_others(jobs, &by.user)? else { return Ok(()) };
    let job = view.entry(id)?.job;
    if by.may_read(&job.owner) { Ok(()) } else { Err(Error::not_owner(&job)) }
}

fn check_range_count(selectors: &[Selector]) -> Result<(), Error> {
    if selectors.len() > MAX_AFTER {
        return Err(Error::Conflict(format!("those jobs are in more than {MAX_AFTER} separate ranges of ids")));
    }
    Ok(())
}

/// Refuses a `{{source.K}}` that a source will not fill.
fn check_source_params(view: EngineView<'_>, spec: &Spec) -> Result<(), Error> {
    let needed = spec.needed_source_params();
    if needed.is_empty() {
        return Ok(());
    }
    for source in one_job_of_each_submit(view, spec.sweep.sources())? {
        // Examples stand in for the values that a search has yet to draw.
        let example = view.store.outline(source.batch)?.member(source.position());
        let offered = view.store.redactor(source.batch)?.redact(example).params_as_source();
        if let Some(name) = needed.iter().find(|name| !offered.contains_key(*name)) {
            let known: Vec<_> = offered.keys().map(String::as_str).collect();
            let advice = unknown("name", name, &known);
            return Err(Error::NotFound(format!("job {} passes on no value for {{{{{name}}}}}: {advice}", source.id)));
        }
    }
    Ok(())
}

fn one_job_of_each_submit(view: EngineView<'_>, sources: &[Selector]) -> Result<Vec<Job>, Error> {
    let ranges: BTreeSet<_> = sources.iter().filter_map(|it| it.ends().or_else(|| it.contenders()?.ends())).collect();
    let filter = Filter { ids: ranges.into_iter().collect(), ..Filter::default() };
    let mut jobs = Vec::<Job>::new();
    while jobs.len() < MAX_SUBMITS_CHECKED {
        let after = jobs.last().map_or(0, |job| job.batch.last.0.into());
        let Some(id) = view.store.page(&filter, after, 1)?.pop() else { break };
        jobs.push(view.entry(id)?.job);
    }
    Ok(jobs)
}
