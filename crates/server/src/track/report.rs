//! Bringing one job's run up to date.

use std::io;
use std::time::SystemTime;

use trainyard_model::api::{Job, MlflowRun};
use trainyard_model::job::StateName;
use trainyard_model::metrics::{Point, Sample};
use trainyard_model::spec::{Spec, Table, Tracker, environment};
use trainyard_model::{Timestamp, compare};

use super::mlflow::{MAX_METRICS, Mlflow};
use crate::Api;
use crate::metrics::Catalogue;
use crate::outbound::Setback;
use crate::store::Tracking;

const DEFAULT_EXPERIMENT: &str = "trainyard";
/// In one turn, so that a job with a long history holds up no other.
const MAX_BATCHES: usize = 20;

/// `env` is the job's. Says whether there is more to send at once.
pub(super) async fn update(
    api: &Api,
    mlflow: &Mlflow<'_>,
    (job, env): (&Job, &Table),
    tracking: &mut Tracking,
) -> Result<bool, Setback> {
    // The config may have been given another address since.
    let Some(run) = tracking.run.clone().filter(|run| run.url == mlflow.url) else {
        *tracking = Tracking { run: Some(open(mlflow, job, env).await?), ..Tracking::default() };
        return Ok(true);
    };
    if !tracking.is_described {
        mlflow.log_pairs(&run, "params", params(&job.spec)).await?;
        mlflow.log_pairs(&run, "tags", tags(job)).await?;
        tracking.is_described = true;
    }
    for _ in 0..MAX_BATCHES {
        let (attempts, sent) = (job.attempts.iter().map(|it| it.id).collect(), tracking.sent.clone());
        let now = (!job.state.is_finished()).then(|| SystemTime::now().into());
        let next = api.with_catalogue(attempts, move |catalogue| next_points(&catalogue, sent, now)).await;
        let (points, sent) = next.map_err(|error| Setback::Away(error.to_string()))?;
        if !points.is_empty() {
            mlflow.log_metrics(&run, &points).await?;
        }
        if std::mem::replace(&mut tracking.sent, sent) == tracking.sent {
            tracking.is_closed = conclude(mlflow, &run, job).await?;
            return Ok(false);
        }
    }
    Ok(true)
}

async fn open(mlflow: &Mlflow<'_>, job: &Job, env: &Table) -> Result<MlflowRun, Setback> {
    let own = job.spec.tracked_by(Tracker::Mlflow).and_then(|track| track.options.get("experiment"));
    let experiment = own.or(env.get("MLFLOW_EXPERIMENT_NAME")).map_or(DEFAULT_EXPERIMENT, String::as_str);
    let first = job.attempts.first();
    let began = first.and_then(|it| it.run.started_at).unwrap_or(job.submitted_at);
    let mark = first.map(|it| it.id.to_string()).unwrap_or_default();
    mlflow.open_run(experiment, &format!("{}-{}", job.name, job.id), &mark, began).await
}

/// Its `params`, and the options on its command line but for those that look like secrets.
fn params(spec: &Spec) -> Table {
    let mut params = compare::settings(&Spec { env: Table::new(), tag: Table::new(), ..spec.clone() });
    params.retain(|name, value| {
        let is_placed = name.strip_prefix("arg").is_some_and(|place| place.parse::<u32>().is_ok());
        let may_be_secret = environment::is_named_like_a_secret(name) && value.parse::<f64>().is_err();
        spec.params.contains_key(name) || !(name.is_empty() || is_placed || may_be_secret)
    });
    params
}

fn tags(job: &Job) -> Table {
    let ours = [
        ("mlflow.user", Some(job.owner.clone())),
        ("mlflow.source.git.commit", job.latest.git.as_ref().map(|git| git.commit.clone())),
        ("trainyard.job", Some(job.id.to_string())),
        ("trainyard.name", Some(job.name.clone())),
        ("trainyard.recipe", job.spec.provenance.recipe.clone()),
        ("trainyard.node", job.latest.node.as_ref().map(ToString::to_string)),
        ("trainyard.attempts", job.finished_at.map(|_| job.attempt.to_string())),
        ("trainyard.cause", job.failure.as_ref().map(|failure| failure.kind.clone())),
        ("trainyard.failure", job.failure.as_ref().map(|failure| failure.summary.clone())),
    ];
    let ours = ours.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    job.spec.tag.clone().into_iter().chain(ours).collect()
}

type Sent = std::collections::BTreeMap<String, u64>;

/// One batch, and what will have been sent with it. `now` is given while the series may still change.
fn next_points(
    catalogue: &Catalogue,
    mut sent: Sent,
    now: Option<Timestamp>,
) -> io::Result<(Vec<(String, Sample)>, Sent)> {
    let mut points = Vec::new();
    for part in catalogue.parts() {
        let (name, key, series) = part?;
        let (from, before) = (sent.get(&key).copied().unwrap_or(0), points.len());
        let mut end = series.count().min(from + (MAX_METRICS - before) as u64).max(from);
        let mut last = None;
        series.scan(from, end - from, |sample| {
            last = Some(Point { step: sample.step, time: sample.time, value: sample.value });
            let place = from + (points.len() - before) as u64;
            points.push((name.clone(), Sample { step: sample.step.or(Some(place)), ..sample }));
        })?;
        if end == series.count() && last.zip(now).is_some_and(|(last, now)| !last.is_settled(now)) {
            points.pop();
            end -= 1;
        }
        sent.insert(key, end);
    }
    Ok((points, sent))
}

/// After the process has ended, so that this has the last word. Says whether the job has ended.
async fn conclude(mlflow: &Mlflow<'_>, run: &MlflowRun, job: &Job) -> Result<bool, Setback> {
    let Some(at) = job.finished_at else { return Ok(false) };
    let status = match job.state {
        StateName::Succeeded => "FINISHED",
        StateName::Cancelled => "KILLED",
        _ => "FAILED",
    };
    mlflow.log_pairs(run, "tags", tags(job)).await?;
    mlflow.end_run(run, status, at).await.map(|()| true)
}
