use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::{Map, Value};
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::{NewSweep, Rerun, SubmitQuery, SweepMember, header};
use trainyard_model::content::{MAX_SNAPSHOT, MAX_SNAPSHOT_FILES};
use trainyard_model::spec::{Draft, FieldErrors, Origin, Provenance};

use super::access::Who;
use super::input::{Body, Id, Query};
use super::{Api, Shared};
use crate::Error;
use crate::content::Unswept;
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
    let (submission, _unswept) = with_snapshot(&api, submission).await?;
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
    let (submission, _unswept) = with_snapshot(&api, submission).await?;
    let (first, spec) = api.server.write(|engine, now| engine.submit(submission, now), Engine::batch).await?;
    let items = first.batch.ids().map(|id| SweepMember { id }).collect();
    let sweep = NewSweep { name: spec.name.clone(), items, next: None, warnings: first.warnings };
    Ok((StatusCode::CREATED, Json(sweep)).into_response())
}

pub(super) async fn rerun(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let earlier = super::manifest::assemble(&api, &api.readable(id, &caller).await?).await?;
    let rerun = if body.0.is_empty() { Rerun::default() } else { body.parse()? };
    let by = (caller.clone(), idempotency(&caller, &headers, &[format!("rerun {id} ").as_bytes(), &body.0].concat()));
    let job = api
        .server
        .write(|engine, now| engine.rerun(earlier, rerun, by, now), move |engine, id| engine.job(id, &caller));
    Ok((StatusCode::CREATED, Json(job.await?)).into_response())
}

/// Checks that the server has all of it, and keeps it from being pruned until the job refers to it.
async fn with_snapshot(api: &Api, mut submission: Submission) -> Result<(Submission, Option<Unswept>), Error> {
    let Some(snapshot) = &mut submission.provenance.snapshot else { return Ok((submission, None)) };
    let (tree, unswept) =
        api.content.accept(&submission.by.user, snapshot.tree.sha256, MAX_SNAPSHOT_FILES, "snapshot").await?;
    if tree.size > MAX_SNAPSHOT.0 {
        return Err(FieldErrors::single("snapshot", format!("is above {MAX_SNAPSHOT}")).into());
    }
    snapshot.tree = tree;
    Ok((submission, Some(unswept)))
}

async fn dry_run(api: &Api, submission: Submission) -> Result<Response, Error> {
    Ok(Json(api.server.read(move |engine| engine.dry_run(submission)).await?).into_response())
}

fn idempotency(by: &Caller, headers: &HeaderMap, request: &[u8]) -> Option<Idempotency> {
    headers.get(header::IDEMPOTENCY_KEY).map(|key| Idempotency::new(&by.user, key.as_bytes(), request))
}

fn read(api: &Api, by: Caller, headers: &HeaderMap, body: &Body) -> Result<Submission, Error> {
    let (mut draft, origin, provenance) = read_keys(body.parse()?)?;
    if origin.is_none() {
        // The problem may quote a line of the config.
        let tell =
            |problem| if by.role == Role::Admin { problem } else { "the server's config has an error".to_owned() };
        draft = draft.over((api.defaults)().map_err(tell).map_err(Error::Config)?, None);
    }
    let once = idempotency(&by, headers, &body.0);
    Ok(Submission { by, draft, origin, provenance, once })
}

fn read_keys(mut keys: Map<String, Value>) -> Result<(Draft, Option<Origin>, Provenance), FieldErrors> {
    let mut errors = FieldErrors::default();
    let origin = serde_json::from_value::<Option<Origin>>(keys.remove("origin").unwrap_or_default());
    let origin = origin.map_err(|error| errors.add("origin", error.to_string())).unwrap_or_default();
    origin.iter().for_each(|origin| origin.check(&mut errors));
    let provenance = serde_json::from_value::<Option<Provenance>>(keys.remove("provenance").unwrap_or_default());
    let provenance =
        provenance.map_err(|error| errors.add("provenance", error.to_string())).ok().flatten().unwrap_or_default();
    provenance.check(&mut errors);
    let draft = Draft::read(keys, &mut errors);
    draft.check(&mut errors);
    errors.or((draft, origin, provenance))
}
