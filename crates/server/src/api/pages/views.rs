use std::time::SystemTime;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::{Extension, Json};
use serde_json::{Value, json};
use trainyard_model::access::Caller;
use trainyard_model::api::{ArtifactsQuery, CompareRequest, Detail, DryRun, JobsQuery, Page};
use trainyard_model::job::StateName;
use trainyard_model::spec::{Program, shell};
use trainyard_model::{JobId, Selector};
use trainyard_pages::{self as pages, Excerpt, Frame, HistoryQuery, Overview};

use super::html;
use crate::Error;
use crate::api::access::Who;
use crate::api::input::{Body, Id, Query};
use crate::api::listing::{Listing, in_turns};
use crate::api::{Shared, compare, files, jobs, manifest, recipes, submit};
use crate::engine::Engine;

const RUNNING: u32 = 100;
const QUEUED: u32 = 20;
const HISTORY: u32 = 25;

async fn frame(api: &Shared, caller: &Caller) -> Result<Frame, Error> {
    let Json(status) = crate::api::status(api.clone(), Extension(caller.clone())).await?;
    Ok(Frame { caller: caller.clone(), status, now: SystemTime::now().into() })
}

pub(super) async fn overview(
    api: Shared,
    Extension(caller): Who,
    Query(asked): Query<HistoryQuery>,
) -> Result<Response, Error> {
    let frame = frame(&api, &caller).await?;
    let all = JobsQuery { recent: true, fold: true, by_turn: true, ..JobsQuery::default() };
    let queries = [
        (all.among(&StateName::ACTIVE), RUNNING),
        (all.among(&[StateName::Queued]), QUEUED),
        (asked.to_query().among(&StateName::FINISHED), HISTORY),
    ];
    let start = move |engine: &Engine| {
        let [running, queue, history] = queries.map(|(query, limit)| {
            let Some(query) = query else { return Ok(None) };
            match Listing::new(engine, JobsQuery { limit: Some(limit), detail: Detail::Brief, ..query }, caller.clone())
            {
                Err(Error::NotFound(_)) => Ok(None),
                listing => listing.map(Some),
            }
        });
        Ok((engine.gpus()?, [running?, queue?, history?]))
    };
    let (gpus, listings) = in_turns(&api, start, |(_, listings), engine| {
        for listing in listings.iter_mut().flatten() {
            if let Some(job) = listing.next_job(engine)? {
                listing.page.items.push(job);
                return Ok(true);
            }
        }
        Ok(false)
    })
    .await?;
    let [running, queue, history] = listings.map(|it| it.map_or_else(|| Page::whole(Vec::new()), |it| it.page));
    Ok(html(pages::overview(&frame, Overview { gpus, running, queue, history, asked })))
}

pub(super) async fn job(api: Shared, Extension(caller): Who, Id(id): Id) -> Result<Response, Error> {
    let (frame, by) = (frame(&api, &caller).await?, caller.clone());
    let job = api.server.read(move |engine| engine.job(id, &by)).await?;
    let why = match job.waiting {
        Some(_) => Some(jobs::why(api.clone(), Extension(caller.clone()), Id(id)).await?.0),
        None => None,
    };
    let attempts = job.attempts.iter().map(|it| it.id).filter(|_| caller.may_read(&job.owner)).collect();
    let names: Vec<_> = api.with_catalogue(attempts, |catalogue| Ok(catalogue.names().cloned().collect())).await?;
    Ok(html(pages::job(&frame, &job, why.as_ref(), names)))
}

/// Apart from the job's page, since it may have to ask the node.
pub(super) async fn files(api: Shared, Extension(caller): Who, Id(id): Id<JobId>) -> Result<Response, Error> {
    let manifest = manifest::assemble(&api, &api.readable(id, &caller).await?).await?;
    let listed = files::list(api, Extension(caller), Id(id), Query(ArtifactsQuery { live: true })).await;
    Ok(html(pages::files(&manifest, listed.map(|Json(files)| files).map_err(|error| error.to_string()))))
}

pub(super) async fn compare(
    api: Shared,
    Extension(caller): Who,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Response, Error> {
    let frame = frame(&api, &caller).await?;
    let texts: Vec<_> = pairs.iter().filter(|(key, _)| key == "jobs").map(|(_, text)| text.trim()).collect();
    // A name may have spaces.
    let words = texts.iter().flat_map(|text| text.split(|c| c == ',' || (c == ' ' && !text.starts_with('@'))));
    let comparison = match words
        .map(str::trim)
        .filter(|word| !word.is_empty())
        .map(str::parse)
        .collect::<Result<Vec<Selector>, _>>()
    {
        Ok(jobs) if jobs.is_empty() => None,
        Ok(jobs) => {
            let request = CompareRequest { jobs, sort: None, lowest: Vec::new(), highest: Vec::new() };
            Some(excerpt(api, request, caller).await.map_err(|error| error.to_string()))
        }
        Err(problem) => Some(Err(problem.to_string())),
    };
    Ok(html(pages::compare(&frame, &texts.join(" "), comparison)))
}

async fn excerpt(State(api): Shared, request: CompareRequest, caller: Caller) -> Result<Excerpt, Error> {
    let (columns, mut contenders) = compare::rank(api, request, caller).await?;
    let mut excerpt = Excerpt::new(columns, contenders.left());
    while excerpt.has_room()
        && let Some(contender) = contenders.next().await?
    {
        excerpt.add(contender);
        // Other requests are served on this thread too.
        tokio::task::yield_now().await;
    }
    Ok(excerpt)
}

pub(super) async fn nodes(api: Shared, Extension(caller): Who) -> Result<Response, Error> {
    let frame = frame(&api, &caller).await?;
    let now = frame.now;
    let (nodes, usage) = api.server.read(move |engine| Ok((engine.node_statuses(now), engine.usage(now)))).await?;
    Ok(html(pages::nodes(&frame, &nodes, &usage)))
}

pub(super) async fn submit(
    api: Shared,
    Extension(caller): Who,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Response, Error> {
    let (frame, gpus) = (frame(&api, &caller).await?, api.server.read(Engine::gpus).await?);
    let Json(recipes) = recipes::list(api, Extension(caller)).await?;
    let chosen = pairs.iter().find(|(key, _)| key == "recipe").map(|(_, name)| name.as_str());
    Ok(html(pages::submit(&frame, &recipes.items, chosen, &gpus)))
}

/// A dry run. A form that is half filled in is no error to the browser.
pub(super) async fn preview(State(api): Shared, Extension(caller): Who, body: Body) -> Result<Json<Value>, Error> {
    let mut submission = submit::read(&api, caller, &HeaderMap::new(), &body).await?;
    let is_sweep = submission.draft.is_sweep();
    if is_sweep && submission.by.is_limited() {
        submission.errors.add("sweep", "this makes many jobs, which your token may not");
    }
    match api.server.read(move |engine| engine.dry_run(submission)).await {
        Ok(DryRun { command, spec, warnings, jobs }) => {
            let line = if let Program::Shell(_) = spec.program {
                command.last().cloned()
            } else {
                Some(shell::join(&command))
            };
            Ok(Json(json!({ "command": line, "sweep": is_sweep.then_some(jobs), "warnings": warnings, "errors": {} })))
        }
        Err(Error::Invalid(errors)) => Ok(Json(json!({ "errors": errors.0 }))),
        Err(error) => Err(error),
    }
}
