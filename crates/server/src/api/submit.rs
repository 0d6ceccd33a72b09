use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::{Map, Value};
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::{NewSweep, SubmitQuery, SweepMember, header};
use trainyard_model::spec::{Draft, FieldErrors, Origin};

use super::access::Who;
use super::input::{Body, Query};
use super::{Api, Shared};
use crate::Error;
use crate::engine::{Engine, Submission};
use crate::store::Idempotency;

pub(super) async fn job(
    State(api): Shared,
    Extension(caller): Who,
    Query(query): Query<SubmitQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let submission = read(&api, caller.clone(), &headers, &body)?;
    if submission.draft.is_sweep() {
        return Err(
            FieldErrors::single("sweep", "a sweep or array makes many jobs, and goes to POST /v1/sweeps").into()
        );
    } else if query.dry_run {
        return dry_run(&api, submission).await;
    }
    let job = api.server.write(|engine, now| engine.submit(submission, now), move |engine, id| engine.job(id, &caller));
    Ok((StatusCode::CREATED, Json(job.await?)).into_response())
}

pub(super) async fn sweep(
    State(api): Shared,
    Extension(caller): Who,
    Query(query): Query<SubmitQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let submission = read(&api, caller, &headers, &body)?;
    if !submission.draft.is_sweep() {
        return Err(FieldErrors::single("sweep", "give lists of values, or an array").into());
    } else if query.dry_run {
        return dry_run(&api, submission).await;
    }
    let (first, spec) = api.server.write(|engine, now| engine.submit(submission, now), Engine::batch).await?;
    let items = first.batch.ids().map(|id| SweepMember { id }).collect();
    let sweep = NewSweep { name: spec.name.clone(), items, next: None, warnings: first.warnings };
    Ok((StatusCode::CREATED, Json(sweep)).into_response())
}

async fn dry_run(api: &Api, Submission { by, draft, .. }: Submission) -> Result<Response, Error> {
    Ok(Json(api.server.read(move |engine| engine.dry_run(draft, &by)).await?).into_response())
}

fn read(api: &Api, by: Caller, headers: &HeaderMap, body: &Body) -> Result<Submission, Error> {
    let (mut draft, origin) = read_keys(body.parse()?)?;
    if origin.is_none() {
        // The problem may quote a line of the config.
        let tell =
            |problem| if by.role == Role::Admin { problem } else { "the server's config has an error".to_owned() };
        draft = draft.over((api.defaults)().map_err(tell).map_err(Error::Config)?, None);
    }
    let once = headers.get(header::IDEMPOTENCY_KEY).map(|key| Idempotency::new(&by.user, key.as_bytes(), &body.0));
    Ok(Submission { by, draft, origin, once })
}

fn read_keys(mut keys: Map<String, Value>) -> Result<(Draft, Option<Origin>), FieldErrors> {
    let mut errors = FieldErrors::default();
    let origin = serde_json::from_value::<Option<Origin>>(keys.remove("origin").unwrap_or_default());
    let origin = origin.map_err(|error| errors.add("origin", error.to_string())).unwrap_or_default();
    origin.iter().for_each(|origin| origin.check(&mut errors));
    let draft = Draft::read(keys, &mut errors);
    draft.check(&mut errors);
    errors.or((draft, origin))
}
