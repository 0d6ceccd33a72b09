//! The routes that queue jobs.

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use trainyard_model::api::{Rerun, SubmitQuery, header};

use super::input::{Authenticated, Body, Id, Query, WithServices};
use crate::Error;
use crate::service::{manifest, resume, submit};
use crate::store::Idempotency;

pub(super) async fn job(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Query(query): Query<SubmitQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let mut submission = submit::prepare(&services, body.parse()?, idempotency_key(&headers), caller).await?;
    if submission.draft.is_sweep() {
        // A token that is limited to recipes has made its sweep by giving a parameter a list of values.
        let field = match submission.draft.sweep.keys().next() {
            Some(name) if submission.by.is_limited() => format!("params.{name}"),
            _ => "sweep".to_owned(),
        };
        submission.errors.add(&field, "a sweep or array makes many jobs, and goes to POST /v1/sweeps");
    }
    if query.dry_run {
        return Ok(Json(submit::dry_run(&services, submission).await?).into_response());
    }
    Ok((StatusCode::CREATED, Json(submit::queue_job(&services, submission).await?)).into_response())
}

pub(super) async fn sweep(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Query(query): Query<SubmitQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let mut submission = submit::prepare(&services, body.parse()?, idempotency_key(&headers), caller).await?;
    if !submission.draft.is_sweep() && submission.errors.0.is_empty() {
        submission.errors.add("sweep", "give lists of values, or an array");
    }
    if query.dry_run {
        return Ok(Json(submit::dry_run(&services, submission).await?).into_response());
    }
    Ok((StatusCode::CREATED, Json(submit::queue_sweep(&services, submission).await?)).into_response())
}

pub(super) async fn rerun(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let earlier = manifest::assemble(&services, &services.readable_job(id, &caller).await?).await?;
    let changes = if body.0.is_empty() { Rerun::default() } else { body.parse()? };
    let request = [format!("rerun {id} ").as_bytes(), &body.0].concat();
    let once = idempotency_key(&headers).map(|key| Idempotency::new(&caller.user, key, &request));
    Ok((StatusCode::CREATED, Json(submit::rerun(&services, earlier, changes, once, caller).await?)).into_response())
}

pub(super) async fn resume(
    State(services): WithServices,
    Extension(caller): Authenticated,
    Id(id): Id,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let earlier = manifest::assemble(&services, &services.readable_job(id, &caller).await?).await?;
    let keys = if body.0.is_empty() { serde_json::Map::new() } else { body.parse()? };
    let job = resume::queue(&services, earlier, keys, idempotency_key(&headers), caller).await?;
    Ok((StatusCode::CREATED, Json(job)).into_response())
}

fn idempotency_key(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(header::IDEMPOTENCY_KEY).map(HeaderValue::as_bytes)
}
