//! Reading a job's log, metrics and files.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AttemptId, Duration};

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
