//! What a notification says. It leaves the queue, so it has no command line and no variable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trainyard_model::api::{Job, SweepSummary};
use trainyard_model::artifact::Artifact;
use trainyard_model::event::{Event, Kind};
use trainyard_model::job::{Failure, StateName};
use trainyard_model::metrics::Number;
use trainyard_model::redact::Redacted;
use trainyard_model::spec::Table;
use trainyard_model::{Duration, JobId, NodeName, WarningKind, count, some_of};

use super::ledger::Heap;

/// In the text. The JSON has all.
const METRICS_SHOWN: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Message {
    /// The same if it is sent again.
    pub(super) id: String,
    pub(super) event: String,
    pub(super) title: String,
    pub(super) text: String,
    /// How many events it stands for.
    pub(super) count: u32,
    pub(super) jobs: Vec<JobId>,
    /// Set if it is of one job.
    pub(super) job: Option<Box<Brief>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Brief {
    pub(super) id: JobId,
    pub(super) name: Redacted<String>,
    pub(super) owner: String,
    state: StateName,
    attempt: u32,
    node: Option<NodeName>,
    exit_code: Option<i32>,
    runtime_s: Option<f64>,
    failure: Option<Redacted<Failure>>,
    params: Redacted<Table>,
    tag: Redacted<Table>,
    /// The last value of each.
    metrics: BTreeMap<String, Number>,
    outputs: Vec<Artifact>,
}

impl Message {
    /// `job` is as it is now, which may be an attempt further on.
    pub(super) fn of_job(event: &Event, job: Job, metrics: BTreeMap<String, Number>) -> Self {
        let attempt = job.attempts.iter().find(|it| it.attempt == event.attempt);
        let (run, progress) = attempt.map(|it| (it.run.clone(), it.progress)).unwrap_or_default();
        let failure = job.failure.filter(|_| event.kind == Kind::Failed).or_else(|| attempt?.failure.clone());
        let stall =
            job.warnings.iter().find(|warning| event.kind == Kind::Stalled && warning.kind == WarningKind::Stalled);
        let runtime =
            run.runtime_s.map(|seconds| Duration::from_secs(std::time::Duration::from_secs_f64(seconds).as_secs()));
        let facts = [
            run.node.as_ref().map(|node| format!("on {node}")),
            runtime.map(|runtime| format!("after {runtime}")),
            Some(progress.place()).filter(|place| !place.is_empty()).map(|place| format!("at {place}")),
        ];
        let (params, tag) = (job.spec.params(), job.spec.tags());
        let mut shown: Vec<_> = metrics.iter().collect();
        shown.sort_by_key(|(name, _)| !name.contains("loss"));
        let outputs: Vec<_> = job.outputs.iter().map(|file| &file.path).collect();
        let lines = [
            failure.as_ref().map(|it| it.summary.clone()).or_else(|| stall.map(|it| it.summary.clone())),
            failure.as_ref().and_then(|it| it.remedy.as_ref()).map(|remedy| format!("try: {remedy}")),
            listed(shown.iter().take(METRICS_SHOWN).map(|(name, value)| format!("{name} {value}"))),
            listed(params.iter().map(|(name, value)| format!("{name}={value:.80}"))),
            outputs.first().map(|_| format!("it wrote {}", some_of(&outputs))),
            listed([format!("{}'s job", job.owner)].into_iter().chain(facts.into_iter().flatten())),
        ];
        let brief = Brief {
            id: job.id,
            name: job.name,
            owner: job.owner,
            state: event.state,
            attempt: event.attempt,
            node: run.node,
            exit_code: run.exit_code,
            runtime_s: run.runtime_s,
            failure,
            params,
            tag,
            metrics,
            outputs: job.outputs,
        };
        Self {
            title: format!("job {} ({}) {}", job.id, brief.name, verb(event.kind)),
            text: lines.into_iter().flatten().collect::<Vec<_>>().join("\n"),
            job: Some(brief.into()),
            ..Self::bare(event)
        }
    }

    /// An event's number alone comes again after a restore.
    pub(super) fn id_of(event: &Event) -> String {
        format!("{}.{}", event.at.0, event.id)
    }

    /// For a job that has been pruned, or where the job does not matter.
    pub(super) fn bare(event: &Event) -> Self {
        let (title, text) = match event.kind {
            Kind::QueueEmpty => {
                ("the queue is empty".to_owned(), format!("job {} was the last: {}", event.job, event.state))
            }
            kind => (
                format!("job {} {}", event.job, verb(kind)),
                event.cause.as_ref().map(ToString::to_string).unwrap_or_default(),
            ),
        };
        Self {
            id: Self::id_of(event),
            event: event.kind.to_string(),
            title,
            text,
            count: 1,
            jobs: vec![event.job],
            job: None,
        }
    }

    /// `first` is the message that the first of them would have had.
    pub(super) fn of_many(first: Self, kind: Kind, heap: Heap) -> Self {
        let number = heap.counts.values().sum();
        let ids: Vec<_> = heap.jobs.iter().map(ToString::to_string).collect();
        let example = format!("{}: {}", first.title, first.text.lines().next().unwrap_or_default());
        let ids = if ids.len() < number as usize { format!("{} and more", ids[0]) } else { some_of(&ids) };
        Self {
            id: format!("{}-{}", first.id, heap.last),
            title: format!("{} {}", count(number, "job"), verb(kind).replace("was ", "were ").replace("has ", "have ")),
            text: causes(&heap).into_iter().chain([format!("jobs {ids}"), example]).collect::<Vec<_>>().join("\n"),
            count: number,
            jobs: heap.jobs,
            job: None,
            ..first
        }
    }

    pub(super) fn of_sweep(SweepSummary { first, last, name, owner, states, .. }: &SweepSummary, heap: Heap) -> Self {
        let outcome = listed(states.iter().map(|(state, number)| format!("{number} {state}"))).unwrap_or_default();
        let advice =
            format!("{owner}'s jobs {first}-{last}; `trainyard compare {first}-{last}` sets them side by side");
        Self {
            id: format!("sweep-{first}-{}", heap.last),
            event: "sweep".to_owned(),
            title: format!("sweep {name} has finished: {outcome}"),
            text: causes(&heap).into_iter().chain([advice]).collect::<Vec<_>>().join("\n"),
            count: heap.counts.values().sum(),
            jobs: heap.jobs,
            job: None,
        }
    }

    pub(super) fn is_bad_news(&self) -> bool {
        [Kind::Failed, Kind::Stalled].iter().any(|kind| kind.to_string() == self.event)
    }
}

fn verb(kind: Kind) -> String {
    match kind {
        Kind::Cancelled => "was cancelled".to_owned(),
        Kind::Retried => "failed, and will be tried again".to_owned(),
        Kind::Stalled => "has stalled".to_owned(),
        kind => kind.to_string(),
    }
}

fn causes(heap: &Heap) -> Option<String> {
    listed(heap.causes.iter().map(|(cause, (number, first))| format!("{cause} ({number}, as job {first})")))
        .map(|list| format!("causes: {list}"))
}

fn listed(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| list + ", " + &item)
}
