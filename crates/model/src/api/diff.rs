//! What differs between two jobs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::JobId;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiffQuery {
    /// The job whose values are the `new` ones.
    pub to: JobId,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobDiff {
    pub old: JobId,
    pub new: JobId,
    pub values: Vec<ChangedValue>,
    pub files: Vec<ChangedFile>,
    /// What could not be compared, and why.
    pub not_compared: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DiffSection {
    Parameters,
    Keys,
    Variables,
    Config,
    Code,
    Data,
    Packages,
    Machine,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedValue {
    pub section: DiffSection,
    pub name: String,
    /// Null if that job has none. Both read the same if they differ only in what is hidden.
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedFile {
    /// `config` or `code`.
    pub section: DiffSection,
    /// From the job's folder.
    pub path: String,
    pub change: FileChange,
    /// The hunks of a unified diff, with secrets hidden. Null unless a text file has changed.
    pub patch: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FileChange {
    Added,
    Removed,
    Changed,
}
