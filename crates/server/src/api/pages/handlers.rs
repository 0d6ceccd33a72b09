//! One handler for each page.

use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use serde_json::{Value, json};
use trainyard_model::access::Caller;
use trainyard_model::api::{CompareRequest, ComparedItem, Detail, DryRun, Job, JobsQuery, Page, RankBy, SweepQuery};
use trainyard_model::job::StateName;
use trainyard_model::spec::{Program, shell};
use trainyard_model::{ParseError, Selector};
use trainyard_pages::{self as pages, Excerpt, Frame, HistoryQuery, Overview};

use super::html;
use crate::api::input::{Authenticated, Body, Id, Query, WithServices};
use crate::engine::{EngineView, views};
use crate::service::listing::{self, ChunkPermit, Listing};
use crate::service::{artifacts, compare, jobs, manifest, recipes, submit, sweeps};
use crate::{Error, Server, Services};

const RUNNING_JOBS_SHOWN: u32 = 100;
const QUEUED_JOBS_SHOWN: u32 = 20;
const FINISHED_JOBS_SHOWN: u32 = 25;

/// Reads what every page shows around its content.
async fn frame(services: &Services, caller: &Caller) -> Result<Frame, Error> {
    let status = services.status(caller).await?;
    Ok(Frame { caller: caller.clone(), status, now: std::time::SystemTime::now().into() })
}

pub(super) async fn overview(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Query(asked): Query<HistoryQuery>,
) -> Result<Response, Error> {
    let server = &services.server;
    let frame = frame(&services, &caller).await?;
    let history_query = asked.to_query().among(&StateName::FINISHED);
    // The jobs of all tables are chosen and read at one moment, so that a job that moves on is in exactly one of them.
    let choose = move |view: EngineView<'_>, slice| {
        let all = JobsQuery { recent: true, fold: true, by_turn: true, ..JobsQuery::default() };
        let mut running = choose_table(view, all.among(&StateName::ACTIVE), RUNNING_JOBS_SHOWN, &caller)?;
        let mut queue = choose_table(view, all.among(&[StateName::Queued]), QUEUED_JOBS_SHOWN, &caller)?;
        let mut history = choose_table(view, history_query, FINISHED_JOBS_SHOWN, &caller)?;
        let gpus = views::gpus(view)?;
        listing::snapshot_first_jobs([&mut running, &mut queue, &mut history].into_iter().flatten(), view, slice)?;
        Ok((gpus, running, queue, history))
    };
    let permit = ChunkPermit::acquire().await?;
    let (gpus, running, queue, history) = server.read_for_one_slice(choose).await?;
    let overview = Overview {
        gpus,
        running: read_table(server, running, &permit).await?,
        queue: read_table(server, queue, &permit).await?,
        history: read_table(server, history, &permit).await?,
        asked,
    };
    drop(permit);
    Ok(html(pages::overview(&frame, overview)))
}

/// A filter that names no job gives an empty table, and no error.
fn choose_table(
    view: EngineView<'_>,
    query: Option<JobsQuery>,
    limit: u32,
    caller: &Caller,
) -> Result<Option<Listing>, Error> {
    let Some(query) = query else { return Ok(None) };
    match Listing::choose(view, &JobsQuery { limit: Some(limit), detail: Detail::Brief, ..query }, caller.clone()) {
        Err(Error::NotFound(_) | Error::Conflict(_) | Error::Forbidden(_)) => Ok(None),
        listing => listing.map(Some),
    }
}

async fn read_table(server: &Server, listing: Option<Listing>, permit: &ChunkPermit) -> Result<Page<Job>, Error> {
    match listing {
        Some(listing) => listing.into_page(server, permit).await,
        None => Ok(Page::whole(Vec::new())),
    }
}

pub(super) async fn job(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
) -> Result<Response, Error> {
    let frame = frame(&services, &caller).await?;
    let job = services.server.read(move |view| views::job(view, id, &caller, Detail::Whole)).await?;
    let why = match job.waiting {
        Some(_) => Some(jobs::why(&services.server, id, frame.caller.clone()).await?),
        None => None,
    };
    let mut metric_names = Vec::new();
    if frame.caller.may_read(&job.owner) {
        let stored = services.readable_job(id, &frame.caller).await?;
        let attempts = services.server.read_store(move |store| store.attempts_of_run(&stored)).await?;
        metric_names = services.logs.with_series(attempts, |index| Ok(index.names().cloned().collect())).await?;
    }
    Ok(html(pages::job(&frame, &job, why.as_ref(), metric_names)))
}

/// This is fetched apart from the job's page, since it may have to ask the node.
pub(super) async fn files(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
) -> Result<Response, Error> {
    let job = services.readable_job(id, &caller).await?;
    let manifest = manifest::assemble(&services, &job).await?;
    let files = artifacts::list(&services, &job, true).await;
    Ok(html(pages::files(&manifest, files.map_err(|error| error.to_string()))))
}

pub(super) async fn sweep(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
) -> Result<Response, Error> {
    let frame = frame(&services, &caller).await?;
    let report = sweeps::report(&services.server, id, SweepQuery::default(), caller).await?;
    Ok(html(pages::sweep(&frame, &report)))
}

pub(super) async fn compare(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Response, Error> {
    let frame = frame(&services, &caller).await?;
    let typed: Vec<_> = pairs.iter().filter(|(key, _)| key == "jobs").map(|(_, text)| text.trim()).collect();
    let by = pairs.iter().find(|(key, _)| key == "by").and_then(|(_, word)| RankBy::named(word)).unwrap_or_default();
    let comparison = match parse_selectors(&typed) {
        Ok(jobs) if jobs.is_empty() => None,
        Ok(jobs) => {
            let request = CompareRequest { jobs, by, ..CompareRequest::default() };
            Some(comparison_excerpt(&services, request, caller).await.map_err(|error| error.to_string()))
        }
        Err(problem) => Some(Err(problem.to_string())),
    };
    Ok(html(pages::compare(&frame, &typed.join(" "), by, comparison)))
}

/// Commas part selectors, and so do spaces. Names and tags may have spaces of their own, though.
fn parse_selectors(texts: &[&str]) -> Result<Vec<Selector>, ParseError> {
    let keeps_spaces = |text: &str| {
        let has_other_word = text.split([' ', ',']).any(|word| !word.is_empty() && word.parse::<Selector>().is_err());
        text.starts_with('@') || (has_other_word && (text.starts_with("best@") || text.starts_with("tag:")))
    };
    let words = texts.iter().flat_map(|text| {
        let keeps_spaces = keeps_spaces(text);
        text.split(move |c| c == ',' || (c == ' ' && !keeps_spaces))
    });
    words.map(str::trim).filter(|word| !word.is_empty()).map(str::parse).collect()
}

async fn comparison_excerpt(services: &Services, request: CompareRequest, caller: Caller) -> Result<Excerpt, Error> {
    let (columns, mut rows) = compare::rank(services, request, caller).await?;
    let mut excerpt = Excerpt::new(columns, rows.remaining());
    while excerpt.has_room()
        && let Some(ComparedItem::Job(row)) = rows.next().await?
    {
        excerpt.add(row);
        // Other requests are served on this thread too.
        tokio::task::yield_now().await;
    }
    Ok(excerpt)
}

pub(super) async fn nodes(State(services): WithServices, Extension(caller): Authenticated) -> Result<Response, Error> {
    let frame = frame(&services, &caller).await?;
    let (nodes, usage) = services.server.read(|view| Ok((views::node_statuses(view), views::usage(view)))).await?;
    Ok(html(pages::nodes(&frame, &nodes, &usage)))
}

pub(super) async fn submit(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Response, Error> {
    let frame = frame(&services, &caller).await?;
    let gpus = services.server.read(views::gpus).await?;
    let recipes = recipes::list(&services, &caller)?;
    let chosen = pairs.iter().find(|(key, _)| key == "recipe").map(|(_, name)| name.as_str());
    Ok(html(pages::submit(&frame, &recipes, chosen, &gpus)))
}

/// Answers the submit form with a dry run. A form that is half filled in is no error to the browser.
pub(super) async fn preview(
    State(services): WithServices,
    Extension(caller): Authenticated,
    body: Body,
) -> Result<Json<Value>, Error> {
    let mut submission = submit::prepare(&services, body.parse()?, None, caller).await?;
    let is_sweep = submission.draft.is_sweep();
    if is_sweep && submission.by.is_limited() {
        submission.errors.add("sweep", "this makes many jobs, which your token may not");
    }
    match submit::dry_run(&services, submission).await {
        Ok(DryRun { command, spec, warnings, jobs }) => {
            let line = match spec.program {
                Program::Shell(_) => command.last().cloned(),
                Program::Command(_) => Some(shell::join(&command)),
            };
            Ok(Json(json!({ "command": line, "sweep": is_sweep.then_some(jobs), "warnings": warnings, "errors": {} })))
        }
        Err(Error::Invalid(errors)) => Ok(Json(json!({ "errors": errors.0 }))),
        Err(error) => Err(error),
    }
}
