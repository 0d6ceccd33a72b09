//! The requests and answers of the HTTP API.

mod compare;
mod diff;
mod executor;
mod job;
mod list;
mod nodes;
mod output;
mod queue;
mod recipes;
mod submit;
mod sweep;
mod tokens;

use std::collections::BTreeMap;

pub use compare::{
    CompareRequest, ComparedGroup, ComparedItem, ComparedJob, Comparison, LeftOut, MeanScore, RankBy, Score,
};
pub use diff::{ChangedFile, ChangedValue, DiffQuery, DiffSection, FileChange, JobDiff};
pub use executor::{ExecutorInfo, ExternalJobInfo};
pub use job::{Attempt, Job, JobQuery, MlflowRun, Run};
pub use list::{Detail, JobsQuery};
pub use nodes::{GpuJob, GpuStatus, NodeChange, NodeState, NodeStatus, NodeUpdate};
pub use output::{ArtifactsQuery, FileQuery, Lines, LinesQuery, LogQuery, MarksQuery, MetricsQuery, PointsQuery};
pub use queue::{
    ChangeRequest, Changed, FOLD_ABOVE, JobChange, NewSweep, NodeReason, OwnerUsage, SweepMember, SweepSummary, Why,
};
pub use recipes::{RecipeInfo, RecipeParam};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use submit::{DryRun, Rerun, Resume, Submission, SubmitQuery};
pub use sweep::{BestJob, GoalMissing, MAX_SWEEP_RUNS, ParamRange, SweepQuery, SweepReport, SweepRun, SweptParam};
pub use tokens::{NewToken, TokenInfo, TokenRequest};

use crate::{NodeName, Selector, Size, Timestamp, Warning};

/// The largest request body. It has room for any real command line and environment.
pub const MAX_REQUEST: Size = Size(1 << 20);
/// The largest request body from an agent, whose report lists all of its attempts.
pub const MAX_AGENT_REQUEST: Size = Size(32 << 20);
/// The most items in one answer.
pub const MAX_PAGE: u32 = 1000;
/// The most bytes in a search text.
pub const MAX_SEARCH_BYTES: usize = 1000;
/// A filtered list counts the jobs that it leaves out only up to this, so that it stays quick as history grows.
pub const MAX_COUNTED: u32 = 10_000;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub mod header {
    pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
    pub const LAST_EVENT_ID: &str = "last-event-id";
    /// With the value [`BRIEF`], a request for jobs asks for no more of each than a line of a table shows.
    pub const PREFER: &str = "prefer";
    pub const BRIEF: &str = "return=minimal";
    /// Every response has the server's version.
    pub const VERSION: &str = "trainyard-version";
    /// On the requests of an agent: its [`PROTOCOL`](crate::sync::PROTOCOL).
    pub const PROTOCOL: &str = "trainyard-protocol";
    /// On a log: the attempt's number and id, the offset of the first byte sent, and whether no byte will follow the last.
    pub const ATTEMPT: &str = "trainyard-attempt";
    pub const ATTEMPT_ID: &str = "trainyard-attempt-id";
    pub const OFFSET: &str = "trainyard-offset";
    pub const COMPLETE: &str = "trainyard-complete";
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventsQuery {
    /// Only of these jobs.
    #[schemars(with = "Option<String>")]
    pub job: Option<Selector>,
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
    // That of its own node.
    #[serde(flatten)]
    pub executor: ExecutorInfo,
    /// Its one node is its own host.
    pub standalone: bool,
    pub nodes: Vec<NodeName>,
    pub max_parallel: usize,
    pub gpus: usize,
    pub queued: usize,
    pub running: usize,
    pub warnings: Vec<Warning>,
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

impl Error {
    /// Returns `None` for a kind that this version does not know, such as a newer server may send.
    pub fn known_kind(&self) -> Option<ApiErrorKind> {
        self.kind.parse().ok()
    }
}

/// The values that a server gives to [`Error::kind`]. Their names are part of the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum ApiErrorKind {
    Malformed,
    Invalid,
    TooLarge,
    TooSlow,
    NotFound,
    NoRoute,
    Range,
    Unauthorized,
    Forbidden,
    NeedsTls,
    Conflict,
    Incomplete,
    Incompatible,
    Busy,
    Storage,
    Database,
    Node,
    Saved,
    Config,
    Stopping,
}
