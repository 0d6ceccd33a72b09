//! Bringing one job's run up to date.

use std::io;
use std::time::SystemTime;

use reqwest::StatusCode;
use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::api::{Job, MlflowRun};
use trainyard_model::job::StateName;
use trainyard_model::metrics::Sample;
use trainyard_model::redact::Redacted;
use trainyard_model::spec::{Program, Spec, Table, Tracker};

use super::config::{EXPERIMENT_ID, EXPERIMENT_NAME};
use super::mlflow::{MAX_METRICS, Mlflow, explain};
use crate::Api;
use crate::compare;
use crate::logs::series::Catalogue;
use crate::outbound::Setback;
use crate::store::{Cursor, Tracking};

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
        pass_over(mlflow.log_pairs(&run, "params", params(&job.spec)).await, tracking)?;
        pass_over(mlflow.log_pairs(&run, "tags", tags(job)).await, tracking)?;
        tracking.is_described = true;
    }
    for _ in 0..MAX_BATCHES {
        let (attempts, sent) = (job.attempts.iter().map(|it| it.id).collect(), tracking.sent.clone());
        let now = (!job.state.is_finished()).then(|| SystemTime::now().into());
        let next = api.with_catalogue(attempts, move |catalogue| next_points(&catalogue, sent, now)).await;
        let (points, sent) = next.map_err(|error| Setback::Away(error.to_string()))?;
        if sent == tracking.sent {
            if let Some(at) = job.finished_at {
                pass_over(mlflow.log_pairs(&run, "tags", tags(job)).await, tracking)?;
                // After the process has ended, so that this has the last word.
                mlflow.end_run(&run, status(job.state), at).await?;
                tracking.is_closed = true;
            }
            return Ok(false);
        } else if !points.is_empty() {
            pass_over(mlflow.log_metrics(&run, &points).await, tracking)?;
        }
        tracking.sent = sent;
    }
    Ok(true)
}

/// What MLflow finds invalid, as an older one does a long value, must not cost the job its curves or its status.
fn pass_over(outcome: Result<(), Setback>, tracking: &mut Tracking) -> Result<(), Setback> {
    match outcome {
        Err(refusal @ Setback::Refused(StatusCode::BAD_REQUEST, _)) => {
            tracking.refusal = Some(format!("MLflow has not taken all of its run: {}", explain(&refusal)));
            Ok(())
        }
        outcome => outcome,
    }
}

async fn open(mlflow: &Mlflow<'_>, job: &Job, env: &Table) -> Result<MlflowRun, Setback> {
    let own = job.spec.tracked_by(Tracker::Mlflow).and_then(|track| track.options.get("experiment"));
    let variable = |name: &str| env.get(name).filter(|value| !value.is_empty());
    let experiment_id = match (own.or_else(|| variable(EXPERIMENT_NAME)), variable(EXPERIMENT_ID)) {
        (None, Some(id)) => id.clone(),
        (name, _) => mlflow.experiment(name.map_or(DEFAULT_EXPERIMENT, String::as_str)).await?,
    };
    let first = job.attempts.first();
    let began = first.and_then(|it| it.run.started_at).unwrap_or(job.submitted_at);
    let mark = first.map(|it| it.id.to_string()).unwrap_or_default();
    mlflow.open_run(experiment_id, &format!("{}-{}", job.name, job.id), &mark, began).await
}

/// Its `params`, and the options on its command line.
fn params(spec: &Redacted<Spec>) -> Table {
    let mut params = compare::options(spec);
    params.retain(|name, value| {
        let is_placed = name.strip_prefix("arg").is_some_and(|place| place.parse::<u32>().is_ok());
        let is_code = matches!(spec.program, Program::Shell(_)) && value.contains(['$', '"', '\'', ';', '`']);
        let is_code = is_code || (name == "c" && value.contains(char::is_whitespace));
        spec.params.contains_key(name) || !(name.is_empty() || is_placed || is_code)
    });
    params
}

fn tags(job: &Job) -> Table {
    let ours = [
        ("mlflow.user", Some(job.owner.clone())),
        ("mlflow.source.git.commit", job.latest.git.as_ref().map(|git| git.commit.clone())),
        ("trainyard.job", Some(job.id.to_string())),
        ("trainyard.name", Some(job.name.to_string())),
        ("trainyard.recipe", job.spec.provenance.recipe.clone()),
        ("trainyard.node", job.latest.node.as_ref().map(ToString::to_string)),
        ("trainyard.attempts", job.finished_at.map(|_| job.attempt.to_string())),
        ("trainyard.cause", job.failure.as_ref().map(|failure| failure.kind.to_string())),
        ("trainyard.failure", job.failure.as_ref().map(|failure| failure.summary.clone())),
    ];
    let ours = ours.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    job.spec.tag.clone().into_iter().chain(ours).collect()
}

type Sent = std::collections::BTreeMap<String, Cursor>;

/// One batch, and what will have been sent with it. `now` is given while the series may still change.
fn next_points(
    catalogue: &Catalogue,
    mut sent: Sent,
    now: Option<Timestamp>,
) -> io::Result<(Vec<(String, Sample)>, Sent)> {
    let mut points = Vec::new();
    for part in catalogue.parts() {
        let (name, (attempt, number), series) = part?;
        let cursor = sent.entry(format!("{attempt} {name}")).or_insert(Cursor { series: number, ..Cursor::default() });
        if cursor.series != number {
            *cursor = Cursor { series: number, count: 0, floor: cursor.last_step, ..*cursor };
        }
        let (from, mut samples) = (cursor.count, Vec::new());
        cursor.count = series.count().min(from + (MAX_METRICS - points.len()) as u64).max(from);
        series.scan(from, cursor.count - from, |sample| samples.push(sample))?;
        let may_change = |&mut Sample { step, time, value, .. }: &mut _| {
            now.is_some_and(|now| !Point { step, time, value }.is_settled(now))
        };
        if cursor.count == series.count() && samples.pop_if(may_change).is_some() {
            cursor.count -= 1;
        }
        let numbered =
            (from..).zip(samples).map(|(place, sample)| Sample { step: sample.step.or(Some(place)), ..sample });
        for sample in numbered.filter(|sample| sample.step > cursor.floor) {
            cursor.last_step = sample.step;
            points.push((name.clone(), sample));
        }
    }
    Ok((points, sent))
}

fn status(end: StateName) -> &'static str {
    match end {
        StateName::Succeeded => "FINISHED",
        StateName::Cancelled => "KILLED",
        _ => "FAILED",
    }
}
