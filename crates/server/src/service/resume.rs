//! From the keys of a request to a job that goes on from another's checkpoint.

use serde_json::{Map, Value};
use trainyard_model::access::Caller;
use trainyard_model::api::{Detail, Job, Resume};
use trainyard_model::manifest::Manifest;
use trainyard_model::spec::{Draft, FieldErrors, Layers, Provenance};
use trainyard_recipe::TrainerError;

use super::Services;
use super::submit::{accept_code, take_key};
use crate::Error;
use crate::engine::{Engine, views};
use crate::store::Idempotency;

/// No path is longer.
const MAX_FROM_LENGTH: usize = 4096;

pub(crate) async fn queue(
    services: &Services,
    earlier: Manifest,
    mut keys: Map<String, Value>,
    idempotency_key: Option<&[u8]>,
    by: Caller,
) -> Result<Job, Error> {
    let request = serde_json::json!(["resume", earlier.job, keys]).to_string();
    let once = idempotency_key.map(|key| Idempotency::new(&by.user, key, request.as_bytes()));

    let mut errors = FieldErrors::default();
    let mut provenance: Option<Provenance> = take_key(&mut keys, "provenance", &mut errors);
    if let Some(provenance) = &provenance {
        provenance.check(&mut errors);
    }
    let from: Option<String> = take_key(&mut keys, "from", &mut errors);
    if from.as_ref().is_some_and(|from| from.is_empty() || from.len() > MAX_FROM_LENGTH) {
        errors.add("from", "expected the name of a checkpoint, or a glob");
    }
    let keys = Draft::read(keys, &mut errors);
    let keys = with_profile(services, errors.or(keys)?, &by)?;
    let _gc_guard = match &mut provenance {
        Some(provenance) => accept_code(services, &by.user, provenance).await?,
        None => None,
    };
    let changes = Resume { keys, from, provenance };
    let resume = move |engine: &mut Engine, now| Ok((engine.resume(earlier, changes, &by, once.as_ref(), now)?, by));
    services.server.write_then_read(resume, |view, (id, by)| views::job(view, id, &by, Detail::Whole)).await
}

/// Adds the profile of a `trainer` that the request names, unless a client has done so with one of its own.
fn with_profile(services: &Services, keys: Draft, by: &Caller) -> Result<Draft, Error> {
    if keys.checkpoint.is_some() || keys.trainer.as_deref().is_none_or(str::is_empty) {
        return Ok(keys);
    }
    let mut layers = Layers::new(keys, Draft::default());
    match services.trainers.apply(&mut layers) {
        Ok(()) => Ok(layers.merge(None)),
        Err(TrainerError::Unknown(problem)) => Err(FieldErrors::single("trainer", problem).into()),
        Err(TrainerError::FaultyProfile(problem)) => Err(Error::in_config(problem, by)),
    }
}
