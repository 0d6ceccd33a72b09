//! Bringing one job's MLflow run up to date.

use std::collections::BTreeMap;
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
use super::mlflow::{MAX_METRICS_PER_REQUEST, Mlflow, explain};
use crate::logs::series::SeriesIndex;
use crate::outbound::SendError;
use crate::store::{MetricCursor, Tracking};
use crate::{Logs, compare};

const DEFAULT_EXPERIMENT: &str = "trainyard";
/// One round sends at most this many requests of points for a job, so that a long history holds up no other job.
const MAX_REQUESTS_PER_ROUND: usize = 20;

pub(super) struct ReportedJob {
    pub(super) view: Job,
    /// The job's variables, with its secrets. They say where its run goes, and are not sent.
    pub(super) env: Table,
    pub(super) read_at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunProgress {
    UpToDate,
    /// There is more to send at once.
    Behind,
}

pub(super) async fn update(
    logs: &Logs,
    mlflow: &Mlflow<'_>,
    ReportedJob { view: job, env, .. }: &ReportedJob,
    tracking: &mut Tracking,
) -> Result<RunProgress, SendError> {
    // The config may have been given another address since the run was opened.
    let Some(run) = tracking.run.clone().filter(|run| run.url == mlflow.url) else {
        *tracking = Tracking { run: Some(open(mlflow, job, env).await?), ..Tracking::default() };
        return Ok(RunProgress::Behind);
    };
    if !tracking.is_described {
        skip_if_invalid(mlflow.log_pairs(&run, "params", params(&job.spec)).await, tracking)?;
        skip_if_invalid(mlflow.log_pairs(&run, "tags", tags(job)).await, tracking)?;
        tracking.is_described = true;
    }
    for _ in 0..MAX_REQUESTS_PER_ROUND {
        let attempts: Vec<_> = job.attempts.iter().map(|attempt| attempt.id).collect();
        let cursors = tracking.sent.clone();
        let now = (!job.state.is_finished()).then(|| SystemTime::now().into());
        let next = logs.with_series(attempts, move |index| next_points(&index, cursors, now)).await;
        let (points, cursors) = next.map_err(|error| SendError::Unavailable(error.to_string()))?;
        if cursors == tracking.sent {
            if let Some(end) = job.finished_at {
                skip_if_invalid(mlflow.log_pairs(&run, "tags", tags(job)).await, tracking)?;
                // The job's process has ended, so this status replaces any that its script has set.
                mlflow.end_run(&run, status(job.state), end).await?;
                tracking.is_closed = true;
            }
            return Ok(RunProgress::UpToDate);
        }
        if !points.is_empty() {
            skip_if_invalid(mlflow.log_metrics(&run, &points).await, tracking)?;
        }
        tracking.sent = cursors;
    }
    Ok(RunProgress::Behind)
}

/// What MLflow finds invalid, as an older one does a long value, must not cost the job its curves or its status.
fn skip_if_invalid(outcome: Result<(), SendError>, tracking: &mut Tracking) -> Result<(), SendError> {
    match outcome {
        Err(refusal @ SendError::Refused(StatusCode::BAD_REQUEST, _)) => {
            tracking.refusal = Some(format!("MLflow has not taken all of its run: {}", explain(&refusal)));
            Ok(())
        }
        outcome => outcome,
    }
}

async fn open(mlflow: &Mlflow<'_>, job: &Job, env: &Table) -> Result<MlflowRun, SendError> {
    let own = job.spec.tracked_by(Tracker::Mlflow).and_then(|track| track.options.get("experiment"));
    let variable = |name: &str| env.get(name).filter(|value| !value.is_empty());
    let experiment_id = match (own.or_else(|| variable(EXPERIMENT_NAME)), variable(EXPERIMENT_ID)) {
        (None, Some(id)) => id.clone(),
        (name, _) => mlflow.experiment(name.map_or(DEFAULT_EXPERIMENT, String::as_str)).await?,
    };
    let first = job.attempts.first();
    let began = first.and_then(|attempt| attempt.run.started_at).unwrap_or(job.submitted_at);
    let mark = first.map(|attempt| attempt.id.to_string()).unwrap_or_default();
    mlflow.open_run(experiment_id, &format!("{}-{}", job.name, job.id), &mark, began).await
}

/// Returns the job's `params`, and the options on its command line.
fn params(spec: &Redacted<Spec>) -> Table {
    let mut params = compare::options(spec);
    params.retain(|name, value| {
        let is_positional = name.strip_prefix("arg").is_some_and(|place| place.parse::<u32>().is_ok());
        let is_code = matches!(spec.program, Program::Shell(_)) && value.contains(['$', '"', '\'', ';', '`']);
        let is_code = is_code || (name == "c" && value.contains(char::is_whitespace));
        spec.params.contains_key(name) || !(name.is_empty() || is_positional || is_code)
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

/// How far each series has been sent, by the attempt's id and the metric's name.
type Cursors = BTreeMap<String, MetricCursor>;

/// Returns the points for one request, and the cursors as they will be once that is sent. `now` is given while the
/// series may still change.
fn next_points(
    index: &SeriesIndex,
    mut cursors: Cursors,
    now: Option<Timestamp>,
) -> io::Result<(Vec<(String, Sample)>, Cursors)> {
    let may_change = |&mut Sample { step, time, value, .. }: &mut Sample| {
        now.is_some_and(|now| !Point { step, time, value }.is_settled(now))
    };
    let mut points = Vec::new();
    for opened in index.open_each() {
        let (name, location, series) = opened?;
        let cursor = cursors.entry(format!("{} {name}", location.attempt));
        let cursor = cursor.or_insert(MetricCursor { series: location.series, ..MetricCursor::default() });
        // A series from a metrics file has replaced the one from the log. The steps that were sent are not sent again.
        if cursor.series != location.series {
            *cursor = MetricCursor { series: location.series, count: 0, floor: cursor.last_step, ..*cursor };
        }
        let first = cursor.count;
        let room = (MAX_METRICS_PER_REQUEST - points.len()) as u64;
        cursor.count = series.count().clamp(first, first + room);
        let mut samples = Vec::new();
        series.scan(first, cursor.count - first, |sample| samples.push(sample))?;
        // The last point of a series may still be rewritten, and then waits for a later round.
        if cursor.count == series.count() && samples.pop_if(may_change).is_some() {
            cursor.count -= 1;
        }
        for (position, sample) in (first..).zip(samples) {
            let step = sample.step.or(Some(position));
            if step > cursor.floor {
                cursor.last_step = step;
                points.push((name.clone(), Sample { step, ..sample }));
            }
        }
    }
    Ok((points, cursors))
}

fn status(end: StateName) -> &'static str {
    match end {
        StateName::Succeeded => "FINISHED",
        StateName::Cancelled | StateName::StoppedEarly => "KILLED",
        _ => "FAILED",
    }
}
