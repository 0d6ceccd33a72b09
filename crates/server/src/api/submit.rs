use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use trainyard_model::access::Caller;
use trainyard_model::api::{Rerun, SubmitQuery, header};
use trainyard_model::content::{MAX_RECORD, MAX_SNAPSHOT, MAX_SNAPSHOT_FILES};
use trainyard_model::spec::{Draft, FieldErrors, Origin, Param, Provenance, Record};

use super::access::Who;
use super::input::{Body, Id, Query};
use super::{Api, Shared, recipes};
use crate::content::{Unswept, failed};
use crate::engine::{Engine, Submission};
use crate::store::Idempotency;
use crate::{Error, Settings, track};

pub(super) async fn job(
    State(api): Shared,
    Extension(caller): Who,
    Query(query): Query<SubmitQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let mut submission = read(&api, caller.clone(), &headers, &body).await?;
    let Submission { draft, errors, .. } = &mut submission;
    if draft.is_sweep() {
        let field = draft.sweep.keys().next().filter(|_| caller.is_limited()).map(|name| format!("params.{name}"));
        errors
            .add(field.as_deref().unwrap_or("sweep"), "a sweep or array makes many jobs, and goes to POST /v1/sweeps");
    }
    if query.dry_run {
        return dry_run(&api, submission).await;
    }
    let (submission, _unswept) = with_code(&api, submission).await?;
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
    let mut submission = read(&api, caller, &headers, &body).await?;
    if !submission.draft.is_sweep() && submission.errors.0.is_empty() {
        submission.errors.add("sweep", "give lists of values, or an array");
    }
    if query.dry_run {
        return dry_run(&api, submission).await;
    }
    let (submission, _unswept) = with_code(&api, submission).await?;
    let sweep = api.server.write(|engine, now| engine.submit(submission, now), Engine::new_sweep).await?;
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

/// Checks that the server has all of its code, and keeps that from being pruned until the job refers to it.
async fn with_code(api: &Api, mut submission: Submission) -> Result<(Submission, Option<Unswept>), Error> {
    if submission.origin.is_none() && submission.provenance.record.is_none() {
        submission.provenance.record = record_here(api, &submission).await?;
    }
    let Provenance { snapshot, record, .. } = &mut submission.provenance;
    let snapshot = snapshot.as_mut().map(|it| ("snapshot", &mut it.tree, MAX_SNAPSHOT));
    let record = record.as_mut().map(|it| ("provenance.record", &mut it.tree, MAX_RECORD));
    if snapshot.is_none() && record.is_none() {
        return Ok((submission, None));
    }
    let owner = &submission.by.user;
    let unswept = api.content.keep(owner).await;
    for (field, tree, most) in snapshot.into_iter().chain(record) {
        *tree = api.content.accept(owner, tree.sha256, MAX_SNAPSHOT_FILES, field).await?;
        if tree.size > most.0 {
            return Err(FieldErrors::single(field, format!("is above {most}")).into());
        }
    }
    Ok((submission, Some(unswept)))
}

/// A caller of the API has no client to record its code, so a daemon that has the job's folder does that.
async fn record_here(api: &Api, Submission { by, draft, errors, .. }: &Submission) -> Result<Option<Record>, Error> {
    let is_in_folder = draft.cwd.is_some() && draft.repo.is_none() && draft.live_code != Some(true);
    if !is_in_folder || !errors.0.is_empty() || !api.server.read(|engine| Ok(engine.status().standalone)).await? {
        return Ok(None);
    }
    let Ok(spec) = draft.clone().resolve() else { return Ok(None) };
    let (record, owner) = (api.record_code, by.user.clone());
    api.content.with(&by.user, move |store| record(&owner, &spec, &store)).await?.map_err(|error| failed(&error))
}

async fn dry_run(api: &Api, submission: Submission) -> Result<Response, Error> {
    Ok(Json(api.server.read(move |engine| engine.dry_run(submission)).await?).into_response())
}

fn idempotency(by: &Caller, headers: &HeaderMap, request: &[u8]) -> Option<Idempotency> {
    headers.get(header::IDEMPOTENCY_KEY).map(|key| Idempotency::new(&by.user, key.as_bytes(), request))
}

pub(super) async fn read(api: &Api, by: Caller, headers: &HeaderMap, body: &Body) -> Result<Submission, Error> {
    let (mut keys, mut errors): (Map<String, Value>, _) = (body.parse()?, FieldErrors::default());
    recipes::check_limits(&keys, &by)?;
    // With its keys in order, since a client may build the body anew for a retry.
    let once = idempotency(&by, headers, &serde_json::to_vec(&keys).unwrap_or_default());
    let [recipe, preset] = ["recipe", "preset"].map(|key| errors.take_text(&mut keys, key));
    let origin: Option<Origin> = take(&mut keys, "origin", &mut errors);
    let mut provenance: Provenance = take(&mut keys, "provenance", &mut errors).unwrap_or_default();
    origin.iter().for_each(|origin| origin.check(&mut errors));
    provenance.check(&mut errors);
    let mut draft = Draft::read(keys, &mut errors);
    if preset.is_some() && recipe.is_none() {
        errors.add("preset", "needs recipe");
    }

    // A shell's client has applied its own defaults, and the config is not read for nothing.
    if origin.is_none() || recipe.is_some() || draft.track.is_some() {
        let in_config = |problem| Error::in_config(problem, &by);
        let Settings { defaults, checkouts, trackers, .. } = (api.settings)().map_err(in_config)?;
        let mut defaults = if origin.is_none() { defaults.map_err(in_config)? } else { Draft::default() };
        if let Some(name) = recipe {
            let checkouts = checkouts.map_err(in_config)?;
            match recipes::find(api, &name, &by) {
                Ok(recipe) => {
                    draft = recipe.apply((draft, preset.as_deref()), (&checkouts, &mut defaults), &mut errors);
                }
                Err(problem) => errors.add("recipe", problem),
            }
            provenance.recipe = Some(name);
        }
        draft = draft.over(defaults, None);
        if draft.track.is_some() {
            let (trackers, is_here) = (trackers.map_err(in_config)?, runs_here(api).await?);
            let path = draft.env.get("PATH").or_else(|| origin.as_ref()?.env.get("PATH")).cloned();
            let local_url = || is_here.then(|| track::local_url(api, &trackers, &by.user, path.as_ref()))?;
            if let Err(problem) = trackers.furnish(&mut draft, origin.as_ref(), local_url) {
                errors.add("track", problem);
            }
        }
    }
    if draft.types.values().any(Param::is_path) && runs_here(api).await? {
        let (check, owner, spec) = (api.check_paths, by.user.clone(), draft.clone().settle(&mut errors));
        errors = api.on_disk("look at the paths", move |_| Ok((check(&owner, &spec, &mut errors), errors).1)).await?;
    }
    Ok(Submission { by, draft, origin, provenance, once, errors })
}

/// Whether every job runs on the server's own host.
async fn runs_here(api: &Api) -> Result<bool, Error> {
    api.server.read(|engine| Ok(engine.status())).await.map(|status| status.standalone && !status.executor.is_cluster())
}

fn take<T: DeserializeOwned>(keys: &mut Map<String, Value>, key: &str, errors: &mut FieldErrors) -> Option<T> {
    serde_json::from_value::<Option<T>>(keys.remove(key)?).map_err(|error| errors.add(key, error.to_string())).ok()?
}
