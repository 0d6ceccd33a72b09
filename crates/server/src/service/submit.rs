//! From the keys of a request to a queued job: applying the recipe and the defaults, and making sure of the job's code.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use trainyard_model::JobId;
use trainyard_model::access::Caller;
use trainyard_model::api::{Detail, DryRun, Job, NewSweep, Rerun};
use trainyard_model::content::{MAX_RECORD, MAX_SNAPSHOT, MAX_SNAPSHOT_FILES};
use trainyard_model::manifest::Manifest;
use trainyard_model::spec::{CodeRecord, Draft, FieldErrors, Layers, Origin, Param, Provenance};
use trainyard_recipe::TrainerError;

use super::{ServerSettings, Services, recipes};
use crate::content::{GcGuard, store_error};
use crate::engine::{Engine, EngineView, SubmitCommand, admission, views};
use crate::store::Idempotency;
use crate::{Error, Trackers, blocking};

/// Reads the keys of a request, and applies all layers beneath them. What is wrong with the keys is collected in the
/// submission, so that the caller hears of everything at once.
pub(crate) async fn prepare(
    services: &Services,
    mut keys: Map<String, Value>,
    idempotency_key: Option<&[u8]>,
    by: Caller,
) -> Result<SubmitCommand, Error> {
    recipes::check_token_allows(&keys, &by)?;
    // The request is compared with its keys in order, since a client may build the body anew for a retry.
    let once =
        idempotency_key.map(|key| Idempotency::new(&by.user, key, &serde_json::to_vec(&keys).unwrap_or_default()));

    let mut errors = FieldErrors::default();
    let recipe = errors.take_text(&mut keys, "recipe");
    let preset = errors.take_text(&mut keys, "preset");
    let origin: Option<Origin> = take_key(&mut keys, "origin", &mut errors);
    let provenance: Provenance = take_key(&mut keys, "provenance", &mut errors).unwrap_or_default();
    if let Some(origin) = &origin {
        origin.check(&mut errors);
    }
    provenance.check(&mut errors);
    let draft = Draft::read(keys, &mut errors);
    if preset.is_some() && recipe.is_none() {
        errors.add("preset", "needs recipe");
    }

    let mut submission = SubmitCommand { by, draft, origin, provenance, once, errors };
    // A shell's client has applied its own defaults, so most of its submits need no config.
    if submission.origin.is_none() || recipe.is_some() || submission.draft.track.is_some() {
        apply_config(services, &mut submission, recipe, preset.as_deref()).await?;
    }
    check_path_params(services, &mut submission).await?;
    Ok(submission)
}

pub(crate) async fn dry_run(services: &Services, submission: SubmitCommand) -> Result<DryRun, Error> {
    services.server.read(move |view| admission::dry_run(view, submission)).await
}

pub(crate) async fn queue_job(services: &Services, submission: SubmitCommand) -> Result<Job, Error> {
    let caller = submission.by.clone();
    queue(services, submission, move |view, id| views::job(view, id, &caller, Detail::Whole)).await
}

pub(crate) async fn queue_sweep(services: &Services, submission: SubmitCommand) -> Result<NewSweep, Error> {
    queue(services, submission, views::new_sweep).await
}

/// Queues the job of `earlier` again.
pub(crate) async fn rerun(
    services: &Services,
    earlier: Manifest,
    changes: Rerun,
    once: Option<Idempotency>,
    by: Caller,
) -> Result<Job, Error> {
    let rerun = move |engine: &mut Engine, now| Ok((engine.rerun(earlier, changes, &by, once.as_ref(), now)?, by));
    services.server.write_then_read(rerun, |view, (id, by)| views::job(view, id, &by, Detail::Whole)).await
}

/// `answer` gets the id of the first job.
async fn queue<T: Send + 'static>(
    services: &Services,
    mut submission: SubmitCommand,
    answer: impl FnOnce(EngineView<'_>, JobId) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    if submission.origin.is_none() && submission.provenance.record.is_none() {
        submission.provenance.record = record_code_here(services, &submission).await?;
    }
    let _gc_guard = accept_code(services, &submission.by.user, &mut submission.provenance).await?;
    services.server.write_then_read(|engine, now| engine.submit(submission, now), answer).await
}

/// Lays the request's keys over its recipe, its trainer and the server's defaults, and adds the variables of its trackers.
async fn apply_config(
    services: &Services,
    submission: &mut SubmitCommand,
    recipe: Option<String>,
    preset: Option<&str>,
) -> Result<(), Error> {
    let by = submission.by.clone();
    let in_config = |problem| Error::in_config(problem, &by);
    let ServerSettings { defaults, checkouts, trackers, .. } = (services.settings)().map_err(in_config)?;
    let defaults = if submission.origin.is_none() { defaults.map_err(in_config)? } else { Draft::default() };
    let mut layers = Layers::new(std::mem::take(&mut submission.draft), defaults);
    if let Some(name) = recipe {
        let checkouts = checkouts.map_err(in_config)?;
        match recipes::find(services, &name, &by) {
            Ok(recipe) => recipe.apply(&mut layers, preset, &checkouts, &mut submission.errors),
            Err(problem) => submission.errors.add("recipe", problem),
        }
        submission.provenance.recipe = Some(name);
    }
    // A client that merges the layers itself may have used a profile that only it has.
    if submission.origin.is_none() || layers.explicit.checkpoint.is_none() {
        match services.trainers.apply(&mut layers) {
            Ok(()) => {}
            Err(TrainerError::Unknown(problem)) => submission.errors.add("trainer", problem),
            Err(TrainerError::FaultyProfile(problem)) => return Err(in_config(problem)),
        }
    }
    submission.draft = layers.merge(None);
    if submission.draft.track.is_some() {
        add_tracker_variables(services, &trackers.map_err(in_config)?, submission).await?;
    }
    Ok(())
}

async fn add_tracker_variables(
    services: &Services,
    trackers: &Trackers,
    submission: &mut SubmitCommand,
) -> Result<(), Error> {
    let runs_here = all_jobs_run_here(services).await?;
    let SubmitCommand { by, draft, origin, errors, .. } = submission;
    let path = draft.env.get("PATH").or_else(|| origin.as_ref()?.env.get("PATH")).cloned();
    // The local MLflow server listens on loopback, so only a job on this host can reach it.
    let local_url =
        || if runs_here { services.local_mlflow().url_for_job(trackers, &by.user, path.as_ref()) } else { None };
    if let Err(problem) = trackers.add_variables(draft, origin.as_ref(), local_url) {
        errors.add("track", problem);
    }
    Ok(())
}

/// Checks the parameters that are paths, if the job will see this host's files.
async fn check_path_params(services: &Services, submission: &mut SubmitCommand) -> Result<(), Error> {
    if !submission.draft.types.values().any(Param::is_path) || !all_jobs_run_here(services).await? {
        return Ok(());
    }
    let check_paths = services.check_paths;
    let owner = submission.by.user.clone();
    let mut errors = std::mem::take(&mut submission.errors);
    let spec = submission.draft.clone().resolve_with(&mut errors);
    let check = move || {
        check_paths(&owner, &spec, &mut errors);
        errors
    };
    submission.errors = blocking::run(check).await?;
    Ok(())
}

/// A caller of the API has no client to record its code, so a daemon that has the job's folder does that.
async fn record_code_here(services: &Services, submission: &SubmitCommand) -> Result<Option<CodeRecord>, Error> {
    let SubmitCommand { by, draft, errors, .. } = submission;
    let runs_in_folder = draft.cwd.is_some() && draft.repo.is_none() && draft.live_code != Some(true);
    if !runs_in_folder || !errors.0.is_empty() {
        return Ok(None);
    }
    if !services.server.read(|view| Ok(views::daemon_status(view).standalone)).await? {
        return Ok(None);
    }
    // A draft that does not resolve is refused by the engine, with all its errors.
    let Ok(spec) = draft.clone().resolve() else { return Ok(None) };
    let record_code = services.record_code;
    let owner = by.user.clone();
    services.content.with_store(&by.user, move |store| record_code(&owner, &spec, &store)).await?.map_err(store_error)
}

/// Checks that the server has all of the job's code. The guard keeps that from being pruned until the job refers to it.
pub(super) async fn accept_code(
    services: &Services,
    owner: &str,
    provenance: &mut Provenance,
) -> Result<Option<GcGuard>, Error> {
    let Provenance { snapshot, record, .. } = provenance;
    let snapshot = snapshot.as_mut().map(|snapshot| ("snapshot", &mut snapshot.tree, MAX_SNAPSHOT));
    let record = record.as_mut().map(|record| ("provenance.record", &mut record.tree, MAX_RECORD));
    if snapshot.is_none() && record.is_none() {
        return Ok(None);
    }
    let gc_guard = services.content.block_gc(owner).await;
    for (field, tree, max_size) in snapshot.into_iter().chain(record) {
        *tree = services.content.accept(owner, tree.sha256, MAX_SNAPSHOT_FILES, field).await?;
        if tree.size > max_size.0 {
            return Err(FieldErrors::single(field, format!("is above {max_size}")).into());
        }
    }
    Ok(Some(gc_guard))
}

async fn all_jobs_run_here(services: &Services) -> Result<bool, Error> {
    let status = services.server.read(|view| Ok(views::daemon_status(view))).await?;
    Ok(status.standalone && !status.executor.is_cluster())
}

pub(super) fn take_key<T: DeserializeOwned>(
    keys: &mut Map<String, Value>,
    key: &str,
    errors: &mut FieldErrors,
) -> Option<T> {
    match serde_json::from_value::<Option<T>>(keys.remove(key)?) {
        Ok(value) => value,
        Err(error) => {
            errors.add(key, error.to_string());
            None
        }
    }
}
