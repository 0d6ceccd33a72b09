//! The routes that list, show and change jobs.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use trainyard_model::Selector;
use trainyard_model::api::{
    ChangeRequest, Changed, Detail, DiffQuery, Job, JobChange, JobDiff, JobQuery, JobsQuery, Page, SweepQuery,
    SweepReport, Why, header,
};
use trainyard_model::manifest::Manifest;
use trainyard_model::spec::{FieldErrors, unknown_key};

use super::input::{Authenticated, Body, Id, Query, WithServices, deadline_after};
use super::keep_alive::slow_json;
use crate::Error;
use crate::service::{diff, jobs, listing, manifest, sweeps, verify};

type ChangedJobs = Result<Json<Page<Changed>>, Error>;

pub(super) async fn list(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Query(pairs): Query<Vec<(String, String)>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Error> {
    let query = JobsQuery { detail: preferred_detail(&headers), ..JobsQuery::from_pairs(pairs)? };
    let page = listing::page_as_json(&services.server, query, caller).await?;
    // The page counts against the limit on large pages until its last byte is sent.
    Ok(([(CONTENT_TYPE, "application/json")], Bytes::from_owner(page)))
}

pub(super) async fn show(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<JobQuery>,
    headers: HeaderMap,
) -> Result<Json<Job>, Error> {
    jobs::wait(&services.server, id, &caller, preferred_detail(&headers), deadline_after(query.wait)).await.map(Json)
}

pub(super) async fn why(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
) -> Result<Json<Why>, Error> {
    jobs::why(&services.server, id, caller).await.map(Json)
}

pub(super) async fn sweep(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<SweepQuery>,
) -> Result<Json<SweepReport>, Error> {
    sweeps::report(&services.server, id, query, caller).await.map(Json)
}

pub(super) async fn manifest(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
) -> Result<Json<Manifest>, Error> {
    let job = services.readable_job(id, &caller).await?;
    manifest::assemble(&services, &job).await.map(Json)
}

pub(super) async fn diff(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    Query(query): Query<DiffQuery>,
) -> Result<Json<JobDiff>, Error> {
    Box::pin(diff::between(&services, id, query.to, &caller)).await.map(Json)
}

pub(super) async fn verify(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
) -> Result<Response, Error> {
    let job = services.readable_job(id, &caller).await?;
    Ok(slow_json(async move { verify::verify(&services, job, &caller).await }).await)
}

pub(super) async fn cancel(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
) -> Result<Json<Job>, Error> {
    jobs::cancel_one(&services.server, id, caller).await.map(Json)
}

pub(super) async fn cancel_many(services: WithServices, caller: Authenticated, body: Body) -> ChangedJobs {
    change(services, caller, selected_jobs(&body)?, JobChange::Cancel).await
}

pub(super) async fn hold(services: WithServices, caller: Authenticated, body: Body) -> ChangedJobs {
    change(services, caller, selected_jobs(&body)?, JobChange::Hold).await
}

pub(super) async fn release(services: WithServices, caller: Authenticated, body: Body) -> ChangedJobs {
    change(services, caller, selected_jobs(&body)?, JobChange::Release).await
}

pub(super) async fn requeue(services: WithServices, caller: Authenticated, body: Body) -> ChangedJobs {
    change(services, caller, selected_jobs(&body)?, JobChange::Requeue).await
}

pub(super) async fn edit(services: WithServices, caller: Authenticated, body: Body) -> ChangedJobs {
    let ChangeRequest { jobs, edit } = body.parse()?;
    change(services, caller, jobs, JobChange::Edit(edit)).await
}

async fn change(
    State(services): WithServices,
    Extension(caller): Authenticated,
    selectors: Vec<Selector>,
    change: JobChange,
) -> ChangedJobs {
    Ok(Json(Page::whole(jobs::change(&services.server, selectors, change, caller).await?)))
}

/// Reads a body that may have no key but `jobs`.
fn selected_jobs(body: &Body) -> Result<Vec<Selector>, Error> {
    let ChangeRequest { jobs, edit } = body.parse()?;
    match edit.0.keys().next() {
        Some(key) => Err(FieldErrors::single(key, unknown_key(key, &["jobs"])).into()),
        None => Ok(jobs),
    }
}

fn preferred_detail(headers: &HeaderMap) -> Detail {
    if headers.get(header::PREFER).is_some_and(|value| value == header::BRIEF) { Detail::Brief } else { Detail::Whole }
}
