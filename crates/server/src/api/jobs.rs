use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};
use trainyard_model::access::Role;
use trainyard_model::api::{Cancellation, Job, JobQuery, JobsQuery, Page, SubmitQuery, header};
use trainyard_model::spec::{Draft, FieldErrors, Origin};
use trainyard_model::{Selection, Selector};

use super::access::Who;
use super::input::{Body, Id, Query};
use super::{Shared, changed, deadline};
use crate::Error;
use crate::engine::{Engine, Submission};
use crate::store::Idempotency;

pub(super) async fn submit(
    State(api): Shared,
    Extension(caller): Who,
    Query(query): Query<SubmitQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let (mut draft, origin) = read_submission(body.parse()?)?;
    if origin.is_none() {
        // The problem may quote a line of the config.
        let tell =
            |problem| if caller.role == Role::Admin { problem } else { "the server's config has an error".to_owned() };
        draft = draft.over((api.defaults)().map_err(tell).map_err(Error::Config)?, None);
    }
    if query.dry_run {
        return Ok(Json(api.server.read(|engine| engine.dry_run(draft)).await?).into_response());
    }
    let once = headers.get(header::IDEMPOTENCY_KEY).map(|key| Idempotency::new(&caller.user, key.as_bytes(), &body.0));
    let submission = Submission { by: caller.clone(), draft, origin, once };
    let job = api
        .server
        .write(|engine, now| engine.submit(submission, now), move |engine, id| engine.job(id, &caller))
        .await?;
    Ok((StatusCode::CREATED, Json(job)).into_response())
}

fn read_submission(mut keys: Map<String, Value>) -> Result<(Draft, Option<Origin>), FieldErrors> {
    let mut errors = FieldErrors::default();
    let origin = serde_json::from_value::<Option<Origin>>(keys.remove("origin").unwrap_or_default());
    let origin = origin.map_err(|error| errors.add("origin", error.to_string())).unwrap_or_default();
    origin.iter().for_each(|origin| origin.check(&mut errors));
    let draft = Draft::read(keys, &mut errors);
    draft.check(&mut errors);
    errors.or((draft, origin))
}

pub(super) async fn list(
    State(api): Shared,
    Extension(caller): Who,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Json<Page<Job>>, Error> {
    let query = JobsQuery::from_pairs(pairs)?;
    api.server.read(move |engine| engine.jobs(query, &caller)).await.map(Json)
}

pub(super) async fn show(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<JobQuery>,
) -> Result<Json<Job>, Error> {
    let (deadline, mut changes) = (deadline(query.wait), api.server.changes());
    loop {
        let caller = caller.clone();
        let job = api.server.read(move |engine| engine.job(id, &caller)).await?;
        if job.state.is_finished() || Instant::now() >= deadline {
            return Ok(Json(job));
        }
        let _ = timeout_at(deadline, changed(&mut changes, id)).await;
    }
}

pub(super) async fn cancel(State(api): Shared, Extension(caller): Who, Id(id): Id) -> Result<Json<Job>, Error> {
    let cancel = move |engine: &mut Engine, now| engine.cancel(&[Selector::Id(id)], &caller, now).map(|_| caller);
    api.server.write(cancel, move |engine, caller| engine.job(id, &caller)).await.map(Json)
}

/// In one commit, so that the cancel of one job does not start the next that is to be cancelled.
pub(super) async fn cancel_many(
    State(api): Shared,
    Extension(caller): Who,
    body: Body,
) -> Result<Json<Page<Cancellation>>, Error> {
    let Selection { jobs } = body.parse()?;
    let cancel = move |engine: &mut Engine, now| engine.cancel(&jobs, &caller, now);
    api.server.write(cancel, |_, done| Ok(Page::whole(done))).await.map(Json)
}
