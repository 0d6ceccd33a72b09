use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use tokio::time::{Instant, timeout_at};
use trainyard_model::api::{
    ChangeRequest, Changed, Detail, Job, JobChange, JobQuery, JobsQuery, OwnerUsage, Page, Why, header,
};
use trainyard_model::job::StateName;
use trainyard_model::spec::{FieldErrors, unknown_key};
use trainyard_model::{JobId, Selector};

use super::access::Who;
use super::input::{Body, Id, Query};
use super::{Api, Shared, changed, deadline, listing};
use crate::Error;
use crate::engine::Engine;

/// For a node that seems to be in touch, and is not.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
const CANCEL_POLL: Duration = Duration::from_millis(5);

type Changes = Result<Json<Page<Changed>>, Error>;

fn detail(headers: &HeaderMap) -> Detail {
    if headers.get(header::PREFER).is_some_and(|value| value == header::BRIEF) { Detail::Brief } else { Detail::Whole }
}

pub(super) async fn list(
    State(api): Shared,
    Extension(caller): Who,
    Query(pairs): Query<Vec<(String, String)>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Error> {
    let query = JobsQuery { detail: detail(&headers), ..JobsQuery::from_pairs(pairs)? };
    Ok(([(CONTENT_TYPE, "application/json")], listing::page(&api, query, caller).await?))
}

pub(super) async fn show(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<JobQuery>,
    headers: HeaderMap,
) -> Result<Json<Job>, Error> {
    let (deadline, mut changes) = (deadline(query.wait), api.server.changes());
    let detail = detail(&headers);
    loop {
        let (caller, is_due) = (caller.clone(), Instant::now() >= deadline);
        // A job may be large, and nothing of it is held while many wait for it.
        let look = move |engine: &Engine| {
            if is_due || engine.entry(id)?.job.finished_at().is_some() {
                return engine.view(id, &caller, detail).map(Some);
            }
            Ok(None)
        };
        if let Some(job) = api.server.read(look).await? {
            return Ok(Json(job));
        }
        let _ = timeout_at(deadline, changed(&mut changes, id)).await;
    }
}

pub(super) async fn why(State(api): Shared, Extension(caller): Who, Id(id): Id) -> Result<Json<Why>, Error> {
    let now = SystemTime::now().into();
    let (why, scheduler) = api.server.read(move |engine| engine.why(id, &caller, now)).await?;
    let estimate = tokio::task::spawn_blocking(move || scheduler?.estimate_start(id, now));
    let estimated_start = estimate.await.map_err(|_| Error::Stopping)?.or(why.estimated_start);
    Ok(Json(Why { estimated_start, ..why }))
}

pub(super) async fn usage(State(api): Shared) -> Result<Json<Page<OwnerUsage>>, Error> {
    api.server.read(|engine| Ok(engine.usage(SystemTime::now().into()))).await.map(Page::whole).map(Json)
}

pub(super) async fn cancel(State(api): Shared, Extension(caller): Who, Id(id): Id) -> Result<Json<Job>, Error> {
    let cancel = move |engine: &mut Engine, now| {
        engine.change_jobs(&[Selector::Id(id)], &JobChange::Cancel, &caller, now).map(|_| caller)
    };
    let job = api.server.write(cancel, move |engine, caller| engine.job(id, &caller)).await?;
    until_none_can_start(&api, vec![id]).await;
    Ok(Json(job))
}

pub(super) async fn cancel_many(api: Shared, by: Who, body: Body) -> Changes {
    let Json(changed) = change(api.clone(), by, selection(&body)?, JobChange::Cancel).await?;
    let stopping = changed.items.iter().filter(|job| job.state == StateName::Stopping);
    until_none_can_start(&api, stopping.map(|job| job.id).collect()).await;
    Ok(Json(changed))
}

/// Holds a cancel's answer while a node that has been told to start one of the jobs has yet to hear of the cancel.
async fn until_none_can_start(api: &Api, jobs: Vec<JobId>) {
    let (jobs, deadline) = (Arc::new(jobs), Instant::now() + CANCEL_TIMEOUT);
    while !jobs.is_empty() && Instant::now() < deadline {
        let jobs = Arc::clone(&jobs);
        if !api.server.read(move |engine| Ok(jobs.iter().any(|&id| engine.may_yet_start(id)))).await.unwrap_or(false) {
            return;
        }
        tokio::time::sleep(CANCEL_POLL).await;
    }
}

pub(super) async fn hold(api: Shared, by: Who, body: Body) -> Changes {
    change(api, by, selection(&body)?, JobChange::Hold).await
}

pub(super) async fn release(api: Shared, by: Who, body: Body) -> Changes {
    change(api, by, selection(&body)?, JobChange::Release).await
}

pub(super) async fn edit(api: Shared, by: Who, body: Body) -> Changes {
    let ChangeRequest { jobs, edit } = body.parse()?;
    change(api, by, jobs, JobChange::Edit(edit)).await
}

fn selection(body: &Body) -> Result<Vec<Selector>, Error> {
    let ChangeRequest { jobs, edit } = body.parse()?;
    edit.0.keys().next().map_or(Ok(jobs), |key| Err(FieldErrors::single(key, unknown_key(key, &["jobs"])).into()))
}

/// In one commit, so that the cancel of one job does not start the next that is to be cancelled.
async fn change(State(api): Shared, Extension(by): Who, jobs: Vec<Selector>, change: JobChange) -> Changes {
    let make = move |engine: &mut Engine, now| engine.change_jobs(&jobs, &change, &by, now);
    api.server.write(make, |_, done| Ok(Page::whole(done))).await.map(Json)
}
