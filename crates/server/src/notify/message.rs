//! What a notification says. It leaves the queue, so it has no command line and no variable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trainyard_model::api::{Job, SweepReport, SweepRun, SweepSummary};
use trainyard_model::artifact::Artifact;
use trainyard_model::event::{Event, EventKind};
use trainyard_model::job::{Failure, StateName};
use trainyard_model::metrics::Number;
use trainyard_model::redact::Redacted;
use trainyard_model::spec::{Goal, Table};
use trainyard_model::{Duration, JobId, NodeName, WarningKind, count, some_of};
use trainyard_phrases::SweepReportPhrases;

use super::summary::{EventSummary, message_id};

/// The text shows this many metrics. The JSON has all.
const METRICS_IN_TEXT: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Message {
    /// The id stays the same if the message is sent again.
    pub(super) id: String,
    pub(super) event: String,
    pub(super) title: String,
    pub(super) text: String,
    /// How many events the message stands for.
    pub(super) count: u32,
    pub(super) jobs: Vec<JobId>,
    /// This is set if the message is about one job.
    pub(super) job: Option<Box<JobDetails>>,
    /// This is set if the message is about the end of a sweep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sweep: Option<Box<SweepDetails>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SweepDetails {
    first: JobId,
    last: JobId,
    name: Redacted<String>,
    owner: String,
    states: BTreeMap<StateName, u32>,
    goal: Option<Goal>,
    winner: Option<SweepRun>,
    gpu_time_s: f64,
    saved_gpu_time_s: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct JobDetails {
    pub(super) id: JobId,
    pub(super) name: Redacted<String>,
    pub(super) owner: String,
    state: StateName,
    attempt: u32,
    node: Option<NodeName>,
    exit_code: Option<i32>,
    runtime_s: Option<f64>,
    total_runtime_s: Option<f64>,
    failure: Option<Redacted<Failure>>,
    params: Redacted<Table>,
    tag: Redacted<Table>,
    /// The last value of each metric.
    metrics: BTreeMap<String, Number>,
    outputs: Vec<Artifact>,
}

impl Message {
    /// `job` is as it is now, which may be an attempt further on.
    pub(super) fn for_job(event: &Event, job: Job, metrics: BTreeMap<String, Number>) -> Self {
        let attempt = job.attempts.iter().find(|attempt| attempt.attempt == event.attempt);
        let (run, progress) = attempt.map(|attempt| (attempt.run.clone(), attempt.progress)).unwrap_or_default();
        let failure = job.failure.filter(|_| event.kind == EventKind::Failed).or_else(|| attempt?.failure.clone());
        let stall = job
            .warnings
            .iter()
            .find(|warning| event.kind == EventKind::Stalled && warning.kind == WarningKind::Stalled);
        let early_stop = job.stopped_early.as_ref().filter(|_| event.kind == EventKind::StoppedEarly);
        let has_ended = attempt.is_some_and(|attempt| attempt.finished_at.is_some());
        let seconds = run.total_runtime_s.filter(|_| has_ended);
        let runtime =
            seconds.map(|seconds| Duration::from(std::time::Duration::from_secs_f64(seconds)).rounded_down(2));
        let facts = [
            run.node.as_ref().map(|node| format!("on {node}")),
            runtime.map(|runtime| format!("after {runtime}")),
            Some(progress.place()).filter(|place| !place.is_empty()).map(|place| format!("at {place}")),
        ];
        let params = job.spec.params();
        let tag = job.spec.tags();
        let mut shown: Vec<_> = metrics.iter().collect();
        shown.sort_by_key(|(name, _)| !name.contains("loss"));
        let outputs: Vec<_> = job.outputs.iter().map(|file| &file.path).collect();
        let lines = [
            failure
                .as_ref()
                .map(|failure| failure.summary.clone())
                .or_else(|| stall.map(|stall| stall.summary.clone()))
                .or_else(|| early_stop.map(|why| why.summary.clone())),
            run.hang.as_ref().and_then(|hang| trainyard_model::joined(&hang.summary, "\n")),
            failure.as_ref().and_then(|failure| failure.remedy.as_ref()).map(|remedy| format!("try: {remedy}")),
            comma_list(shown.iter().take(METRICS_IN_TEXT).map(|(name, value)| format!("{name} {value}"))),
            comma_list(params.iter().map(|(name, value)| format!("{name}={value:.80}"))),
            outputs.first().map(|_| format!("it wrote {}", some_of(&outputs))),
            comma_list([format!("{}'s job", job.owner)].into_iter().chain(facts.into_iter().flatten())),
        ];
        let details = JobDetails {
            id: job.id,
            name: job.name,
            owner: job.owner,
            state: event.state,
            attempt: event.attempt,
            node: run.node,
            exit_code: run.exit_code,
            runtime_s: run.runtime_s,
            total_runtime_s: run.total_runtime_s,
            failure,
            params,
            tag,
            metrics,
            outputs: job.outputs,
        };
        Self {
            title: format!("job {} ({}) {}", job.id, details.name, verb(event.kind)),
            text: lines.into_iter().flatten().collect::<Vec<_>>().join("\n"),
            job: Some(details.into()),
            ..Self::without_details(event)
        }
    }

    /// Writes the message for a job that has been pruned, or for an event in which the job does not matter.
    pub(super) fn without_details(event: &Event) -> Self {
        let (title, text) = match event.kind {
            EventKind::QueueEmpty => {
                ("the queue is empty".to_owned(), format!("job {} was the last: {}", event.job, event.state))
            }
            kind => (
                format!("job {} {}", event.job, verb(kind)),
                event.cause.as_ref().map(ToString::to_string).unwrap_or_default(),
            ),
        };
        Self {
            id: message_id(event),
            event: event.kind.to_string(),
            title,
            text,
            count: 1,
            jobs: vec![event.job],
            job: None,
            sweep: None,
        }
    }

    /// `first` is the message that the first of them would have had.
    pub(super) fn for_many(first: Self, kind: EventKind, events: EventSummary) -> Self {
        let number = events.counts.values().sum();
        let ids: Vec<_> = events.jobs.iter().map(ToString::to_string).collect();
        let example = format!("{}: {}", first.title, first.text.lines().next().unwrap_or_default());
        let ids = if ids.len() < number as usize { format!("{} and more", ids[0]) } else { some_of(&ids) };
        Self {
            id: format!("{}-{}", first.id, events.last),
            title: format!("{} {}", count(number, "job"), verb(kind).replace("was ", "were ").replace("has ", "have ")),
            text: causes(&events).into_iter().chain([format!("jobs {ids}"), example]).collect::<Vec<_>>().join("\n"),
            count: number,
            jobs: events.jobs,
            job: None,
            ..first
        }
    }

    pub(super) fn for_sweep(report: &SweepReport, events: EventSummary) -> Self {
        let SweepSummary { first, last, name, owner, states, goal, .. } = report.summary.clone();
        let outcome = comma_list(states.iter().map(|(state, number)| format!("{number} {state}"))).unwrap_or_default();
        let lines = [
            report.verdict().map(|(verdict, _)| verdict),
            report.missing_goal(),
            causes(&events),
            Some(format!("GPU time: {}", report.gpu_time())),
            Some(format!("{owner}'s jobs {first}-{last}; `trainyard compare {first}-{last}` sets them side by side")),
        ];
        let title = format!("sweep {name} has finished: {outcome}");
        let details = SweepDetails {
            first,
            last,
            name,
            owner,
            states,
            goal,
            winner: report.leader().map(|winner| SweepRun { curve: None, ..winner.clone() }),
            gpu_time_s: report.gpu_time_s,
            saved_gpu_time_s: report.saved_gpu_time_s,
        };
        Self {
            id: format!("sweep-{first}-{}", events.last),
            event: "sweep".to_owned(),
            title,
            text: lines.into_iter().flatten().collect::<Vec<_>>().join("\n"),
            count: events.counts.values().sum(),
            jobs: events.jobs,
            job: None,
            sweep: Some(details.into()),
        }
    }

    pub(super) fn is_about_failure(&self) -> bool {
        [EventKind::Failed, EventKind::Stalled].iter().any(|kind| kind.to_string() == self.event)
    }
}

fn verb(kind: EventKind) -> String {
    match kind {
        EventKind::Cancelled => "was cancelled".to_owned(),
        EventKind::StoppedEarly => "was stopped early".to_owned(),
        EventKind::Retried => "failed, and will be tried again".to_owned(),
        EventKind::Stalled => "has stalled".to_owned(),
        kind => kind.to_string(),
    }
}

fn causes(events: &EventSummary) -> Option<String> {
    comma_list(events.causes.iter().map(|(cause, (number, first))| format!("{cause} ({number}, as job {first})")))
        .map(|list| format!("causes: {list}"))
}

fn comma_list(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| list + ", " + &item)
}
