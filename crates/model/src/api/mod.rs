//! The requests and answers of the HTTP API.

mod nodes;
mod queue;
mod recipes;
mod tokens;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use nodes::{GpuStatus, NodeChange, NodeState, NodeStatus, NodeUpdate, Tenant};
pub use queue::{
    ChangeRequest, Changed, FOLD_ABOVE, JobChange, NewSweep, NodeReason, OwnerUsage, SweepMember, SweepSummary, Why,
};
pub use recipes::{RecipeInfo, RecipeParam};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use tokens::{NewToken, TokenInfo, TokenRequest};

use crate::access::Act;
use crate::artifact::Artifact;
use crate::card::Gpu;
use crate::job::{Failure, StateName, Usage};
use crate::reading::{GpuUsage, Progress};
use crate::slurm::SlurmJob;
use crate::spec::{Draft, FieldErrors, Git, Origin, Provenance, Spec, Table};
use crate::{AttemptId, Duration, JobId, NodeName, Remark, Size, Timestamp};

/// The largest request body. It has room for any real command line and environment.
pub const MAX_REQUEST: Size = Size(1 << 20);
/// The largest from an agent, whose report lists all of its attempts.
pub const MAX_AGENT_REQUEST: Size = Size(32 << 20);
/// The most items in one answer.
pub const MAX_PAGE: u32 = 1000;
/// The bytes of a text that is searched for.
pub const MAX_SOUGHT: usize = 1000;
/// Where the count of jobs that a filtered list leaves out stops, so that it does not take longer as history grows.
pub const MAX_COUNTED: u32 = 10_000;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub mod header {
    pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
    pub const LAST_EVENT_ID: &str = "last-event-id";
    /// On every answer.
    pub const VERSION: &str = "trainyard-version";
    /// On the requests of an agent: its [`PROTOCOL`](crate::sync::PROTOCOL).
    pub const PROTOCOL: &str = "trainyard-protocol";
    /// On a log: the attempt's number and id, the offset of the first byte sent, and whether no byte will follow the last.
    pub const ATTEMPT: &str = "trainyard-attempt";
    pub const ATTEMPT_ID: &str = "trainyard-attempt-id";
    pub const OFFSET: &str = "trainyard-offset";
    pub const COMPLETE: &str = "trainyard-complete";
}

/// The body of `POST /v1/jobs`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Submission {
    #[serde(flatten)]
    pub draft: Draft,
    /// One of the server's, which the other keys go over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipe: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<String>,
    /// Present when the job comes from a shell, whose client has applied its own `[defaults]`.
    pub origin: Option<Origin>,
    #[serde(default, skip_serializing_if = "Provenance::is_empty")]
    pub provenance: Provenance,
}

/// The body of `POST /v1/jobs/{id}/rerun`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rerun {
    /// New values for some of them.
    pub params: Table,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SubmitQuery {
    pub dry_run: bool,
}

/// What a submit would queue.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DryRun {
    /// How many jobs.
    pub jobs: u64,
    /// Of the first.
    pub command: Vec<String>,
    pub spec: Spec,
    pub warnings: Vec<Remark>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub id: JobId,
    pub name: String,
    pub owner: String,
    /// The ids of all jobs of its sweep, if it is in one.
    pub sweep: Option<crate::Selector>,
    pub command: Vec<String>,
    pub spec: Spec,
    pub state: StateName,
    /// 0 before the first.
    pub attempt: u32,
    #[serde(flatten)]
    pub latest: Run,
    pub waiting: Option<Remark>,
    pub failure: Option<Failure>,
    pub warnings: Vec<Remark>,
    pub progress: Progress,
    /// For a job that had whole cards and used less than half of each.
    pub suggested_vram: Option<Size>,
    pub outputs: Vec<Artifact>,
    /// Its run in MLflow, once there is one.
    pub mlflow: Option<MlflowRun>,
    pub attempts: Vec<Attempt>,
    pub history: Vec<Act>,
    pub submitted_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MlflowRun {
    /// Of the tracking server.
    pub url: String,
    pub experiment_id: String,
    pub run_id: String,
}

/// For a reader who may not see the job's log or files.
pub fn hide_quotation(remark: &mut Remark) {
    if ["retry", "wait_for", "input", "bad_metrics", "repaired", "tracker"].contains(&remark.kind.as_str()) {
        remark.summary = remark.kind.replace('_', " ");
    }
}

impl Job {
    /// As other users see it: without its variables, its files, or any words from its log.
    #[must_use]
    pub fn for_others(mut self) -> Self {
        self.spec.env.clear();
        self.outputs.clear();
        for failure in self.attempts.iter_mut().filter_map(|it| it.failure.as_mut()).chain(&mut self.failure) {
            *failure = Failure::new(&failure.kind, format!("cause: {}", failure.kind.replace('_', " ")), failure.phase);
        }
        self.warnings.iter_mut().chain(&mut self.waiting).for_each(hide_quotation);
        self
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub attempt: u32,
    pub id: AttemptId,
    #[serde(flatten)]
    pub run: Run,
    pub failure: Option<Failure>,
    pub progress: Progress,
    pub finished_at: Option<Timestamp>,
}

/// The facts of one attempt.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub node: Option<NodeName>,
    pub gpus: Vec<Gpu>,
    /// Set if the node is a cluster.
    pub slurm: Option<SlurmJob>,
    pub port: Option<u16>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub output_dir: Option<PathBuf>,
    pub started_at: Option<Timestamp>,
    /// Known once it has exited, and right even if the wall clock jumped.
    pub runtime_s: Option<f64>,
    pub resumed_from: Option<PathBuf>,
    /// Set if it runs in a copy of its code.
    pub code_dir: Option<PathBuf>,
    pub git: Option<Git>,
    /// Known once it has exited.
    pub usage: Option<Usage>,
    pub gpu_usage: Option<GpuUsage>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `after` of the next page.
    pub next: Option<u64>,
    /// With `recent`: how many jobs were left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub more: Option<u32>,
    /// With `fold`: the large sweeps, whose jobs are not among the items.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sweeps: Vec<SweepSummary>,
}

impl<T> Page<T> {
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, next: None, more: None, sweeps: Vec::new() }
    }
}

/// The query of `GET /v1/jobs`. A list is a repeated parameter.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(default)]
pub struct JobsQuery {
    /// Any of these.
    #[schemars(rename = "job")]
    pub jobs: Vec<crate::Selector>,
    /// Any of these.
    #[schemars(rename = "state")]
    pub states: Vec<StateName>,
    pub user: Option<String>,
    /// All of these, each as KEY=VALUE.
    #[schemars(rename = "tag", with = "Vec<String>")]
    pub tags: Vec<(String, String)>,
    /// Part of the name, in any case.
    pub search: Option<String>,
    /// With `recent`: only jobs that have ended before this one.
    pub before: Option<JobId>,
    /// One page of the unfinished and the latest finished jobs, in place of all jobs in pages.
    pub recent: bool,
    /// With `recent`, and no filter but `user` and `state=queued`: sum up each large sweep.
    pub fold: bool,
    /// With `recent`, and no filter but `state=queued`: those that are next in line first, in place of by id.
    pub by_turn: bool,
    pub after: Option<u64>,
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<u32>,
}

impl JobsQuery {
    pub fn to_pairs(&self) -> Vec<(&'static str, String)> {
        (self.jobs.iter().map(|job| ("job", job.to_string())))
            .chain(self.states.iter().map(|state| ("state", state.to_string())))
            .chain(self.user.iter().map(|user| ("user", user.clone())))
            .chain(self.tags.iter().map(|(key, value)| ("tag", format!("{key}={value}"))))
            .chain(self.search.iter().map(|text| ("search", text.clone())))
            .chain(self.before.map(|job| ("before", job.to_string())))
            .chain(self.recent.then(|| ("recent", true.to_string())))
            .chain(self.fold.then(|| ("fold", true.to_string())))
            .chain(self.by_turn.then(|| ("by_turn", true.to_string())))
            .chain(self.after.map(|after| ("after", after.to_string())))
            .chain(self.limit.map(|limit| ("limit", limit.to_string())))
            .collect()
    }

    /// From what someone types: ids, ranges, states, `user:NAME` and `KEY=VALUE`, and the rest as part of a name.
    pub fn typed(text: &str) -> Self {
        let mut query = Self { recent: true, ..Self::default() };
        let (words, quoted) = text.split_once('"').unwrap_or((text, ""));
        let (quoted, more) = quoted.split_once('"').unwrap_or((quoted, ""));
        let mut rest: Vec<_> = words.split_whitespace().chain(more.split_whitespace()).collect();
        rest.retain(|word| {
            let (key, value) = word.strip_prefix("user:").map_or(("tag", *word), |user| ("user", user));
            [("state", *word), (key, value)].iter().all(|(key, value)| query.set(key, (*value).to_owned()).is_err())
        });
        // Beside other words a number is part of a name.
        if let Ok(jobs) = rest.iter().map(|word| word.parse()).collect() {
            (query.jobs, rest) = (jobs, Vec::new());
        }
        let name = crate::words::joined(rest.into_iter().chain(Some(quoted).filter(|it| !it.is_empty())), " ");
        Self { search: name.map(|name| name[..name.floor_char_boundary(MAX_SOUGHT)].to_owned()), ..query }
    }

    /// Narrows it to some states. Nothing if it asks only for others.
    pub fn among(&self, states: &[StateName]) -> Option<Self> {
        let states: Vec<_> =
            states.iter().copied().filter(|it| self.states.is_empty() || self.states.contains(it)).collect();
        (!states.is_empty()).then(|| Self { states, ..self.clone() })
    }

    pub fn from_pairs(pairs: Vec<(String, String)>) -> Result<Self, FieldErrors> {
        let (mut query, mut errors) = (Self::default(), FieldErrors::default());
        for (key, value) in pairs {
            if let Err(problem) = query.set(&key, value) {
                errors.add(&key, problem.to_string());
            }
        }
        errors.or(query)
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), Box<dyn std::error::Error>> {
        match key {
            "job" => self.jobs.push(value.parse()?),
            "state" => self.states.extend(value.split(',').map(str::parse).collect::<Result<Vec<StateName>, _>>()?),
            "user" => self.user = Some(value),
            "tag" => {
                let (key, value) = value.split_once('=').ok_or("expected KEY=VALUE")?;
                self.tags.push((key.to_owned(), value.to_owned()));
            }
            "search" if value.len() > MAX_SOUGHT => Err(format!("at most {MAX_SOUGHT} bytes"))?,
            "by_turn" => self.by_turn = value.parse()?,
            "search" => self.search = Some(value),
            "before" => self.before = Some(value.parse()?),
            "recent" => self.recent = value.parse()?,
            "fold" => self.fold = value.parse()?,
            "after" => self.after = Some(value.parse()?),
            "limit" => {
                let limit = value.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit));
                self.limit = Some(limit.ok_or(format!("expected a number from 1 to {MAX_PAGE}"))?);
            }
            _ => Err(crate::spec::unknown_key(
                key,
                &["job", "state", "user", "tag", "search", "before", "recent", "fold", "by_turn", "after", "limit"],
            ))?,
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobQuery {
    /// Hold the answer this long, or until the job has finished.
    pub wait: Option<Duration>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    /// The latest by default.
    pub attempt: Option<u32>,
    pub offset: Option<u64>,
    /// The attempt in whose log `offset` counts. One that is called back while it prepares leaves its number to another.
    pub of: Option<AttemptId>,
    /// Begin this many lines before the end, in place of `offset`.
    pub tail: Option<u64>,
    /// Begin this many bytes before the end.
    pub tail_bytes: Option<u64>,
    /// Hold the answer this long, or until there is a byte to send or the log is complete.
    pub wait: Option<Duration>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LinesQuery {
    /// The latest by default.
    pub attempt: Option<u32>,
    /// The `end` of the last answer, to follow the log. A follower who is far behind gets its latest lines instead.
    pub from: Option<u64>,
    /// The `start` of an answer, for the lines before it.
    pub before: Option<u64>,
    /// Only lines that have this text, in any case.
    pub find: Option<String>,
}

/// A stretch of a log as a terminal would show it, without escape sequences and with each bar as its last frame.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Lines {
    pub attempt: u32,
    pub start: u64,
    pub end: u64,
    pub lines: Vec<String>,
    /// For a search: where each line ends.
    pub ends: Vec<u64>,
    /// Those after `end`, which may yet be redrawn.
    pub live: Vec<String>,
    /// Nothing will follow.
    pub complete: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MarksQuery {
    pub attempt: Option<u32>,
    /// Begin with the mark that covers this byte of the log.
    pub after: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsQuery {
    /// All by default.
    pub name: Option<String>,
    /// Thin each series to about this many points.
    pub points: Option<u32>,
    /// Only the points from this step on.
    pub from: Option<u64>,
    /// Only those up to this step.
    pub to: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PointsQuery {
    pub name: String,
    /// How many points to pass over.
    #[serde(default)]
    pub after: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ArtifactsQuery {
    /// Where the latest attempt has no list on record, have its node list the output folder as it is now.
    pub live: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileQuery {
    /// As the list of artifacts gives it, or from the output folder.
    pub path: PathBuf,
    #[serde(default)]
    pub offset: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventsQuery {
    /// Only of these jobs.
    #[schemars(with = "Option<String>")]
    pub job: Option<crate::Selector>,
    /// Only of this owner's.
    pub user: Option<String>,
    /// Begin after this event. The header `Last-Event-ID` goes before it. By default, begin now.
    pub after: Option<u64>,
    /// Also send the progress of running jobs.
    pub progress: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DaemonStatus {
    pub pid: u32,
    pub version: String,
    pub started_at: Timestamp,
    /// A path, or a URL without its password.
    pub database: String,
    /// The TCP address that it was given, and the URL that this came to.
    pub listen: Option<String>,
    pub url: Option<String>,
    /// It serves every user of its host.
    pub shared: bool,
    /// Its own node hands its jobs to Slurm.
    pub slurm: bool,
    /// Its one node is its own host.
    pub standalone: bool,
    pub nodes: Vec<NodeName>,
    pub max_parallel: usize,
    pub gpus: usize,
    pub queued: usize,
    pub running: usize,
    pub warnings: Vec<Remark>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: Error,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{summary}")]
pub struct Error {
    pub kind: String,
    pub summary: String,
    pub fields: BTreeMap<String, String>,
}
