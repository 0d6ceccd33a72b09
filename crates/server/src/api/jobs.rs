use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};
use trainyard_model::api::{Cancellation, Job, JobQuery, JobsQuery, Page, SubmitQuery, header};
use trainyard_model::spec::{Draft, FieldErrors, Origin};
use trainyard_model::{Selection, Selector};

use super::caller::Caller;
use super::input::{Body, Id, Query};
use super::{Shared, changed, deadline};
use crate::Error;
use crate::engine::{Engine, Submission};
use crate::store::Idempotency;

pub(super) async fn submit(
    State(api): Shared,
    Caller(owner): Caller,
    Query(query): Query<SubmitQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let (mut draft, origin) = read_submission(body.parse()?)?;
    if origin.is_none() {
        draft = draft.over((api.defaults)().map_err(Error::Config)?, None);
    }
    if query.dry_run {
        return Ok(Json(api.server.read(|engine| engine.dry_run(draft)).await?).into_response());
    }
    let once = headers.get(header::IDEMPOTENCY_KEY).map(|key| Idempotency::new(&owner, key.as_bytes(), &body.0));
    let submission = Submission { owner, draft, origin, once };
    let job = api.server.write(|engine, now| engine.submit(submission, now), Engine::job).await?;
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
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Json<Page<Job>>, Error> {
    let query = JobsQuery::from_pairs(pairs)?;
    api.server.read(|engine| engine.jobs(query)).await.map(Json)
}

pub(super) async fn show(State(api): Shared, Id(id): Id, Query(query): Query<JobQuery>) -> Result<Json<Job>, Error> {
    let (deadline, mut changes) = (deadline(query.wait), api.server.changes());
    loop {
        let job = api.server.read(move |engine| engine.job(id)).await?;
        if job.state.is_finished() || Instant::now() >= deadline {
            return Ok(Json(job));
        }
        let _ = timeout_at(deadline, changed(&mut changes, id)).await;
    }
}

pub(super) async fn cancel(State(api): Shared, Id(id): Id) -> Result<Json<Job>, Error> {
    let cancel = move |engine: &mut Engine, now| engine.cancel(&[Selector::Id(id)], now);
    api.server.write(cancel, move |engine, _| engine.job(id)).await.map(Json)
}

/// In one commit, so that the cancel of one job does not start the next that is to be cancelled.
pub(super) async fn cancel_many(State(api): Shared, body: Body) -> Result<Json<Page<Cancellation>>, Error> {
    let Selection { jobs } = body.parse()?;
    api.server.write(move |engine, now| engine.cancel(&jobs, now), |_, done| Ok(Page::whole(done))).await.map(Json)
}
