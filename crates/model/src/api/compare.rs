//! The parameters in which some jobs differ, beside the last and best of each of their metrics.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::job::StateName;
use crate::metrics::Number;
use crate::redact::Redacted;
use crate::spec::Table;
use crate::{JobId, Selector};

/// The body of `POST /v1/compare`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CompareRequest {
    pub jobs: Vec<Selector>,
    /// A metric or a parameter. By default the validation loss, or the loss.
    pub sort: Option<String>,
    /// The metrics whose lowest is their best, where their name does not say so.
    #[serde(default)]
    pub lowest: Vec<String>,
    #[serde(default)]
    pub highest: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub params: Vec<String>,
    /// The most telling first.
    pub metrics: Vec<String>,
    /// For each metric that is known to be better when lower or when higher, the job that is best in it.
    pub winners: BTreeMap<String, JobId>,
    // Last, since they are sent one by one after the rest.
    pub items: Vec<ComparedJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Contender")]
pub struct ComparedJob {
    pub id: JobId,
    pub name: Redacted<String>,
    pub state: StateName,
    pub params: Table,
    pub metrics: BTreeMap<String, Score>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    pub last: Number,
    /// Of the finite values. Null if it is unknown whether lower or higher is better.
    pub best: Option<Number>,
}
