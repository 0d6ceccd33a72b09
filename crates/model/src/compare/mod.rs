//! The parameters in which some jobs differ, beside the last and best of each of their metrics.

mod ranking;
mod settings;

use std::collections::BTreeMap;

pub use ranking::{ComparedJob, Ranking, Row};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use settings::{Settings, options};

use crate::job::StateName;
use crate::metrics::Number;
use crate::redact::Redacted;
use crate::spec::Table;
use crate::{JobId, Selector};

pub const MAX_JOBS: usize = 10_000;
/// Parts of names.
const LOWER_IS_BETTER: [&str; 20] = [
    "err",
    "error",
    "perplexity",
    "ppl",
    "mse",
    "mae",
    "rmse",
    "mape",
    "nll",
    "kl",
    "wer",
    "cer",
    "fid",
    "lpips",
    "bpb",
    "bpc",
    "cost",
    "time",
    "latency",
    "regret",
];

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
    /// For each metric, the job that is best in it.
    pub winners: BTreeMap<String, JobId>,
    // Last, since they are sent one by one after the rest.
    pub items: Vec<Contender>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Contender {
    pub id: JobId,
    pub name: Redacted<String>,
    pub state: StateName,
    pub params: Table,
    pub metrics: BTreeMap<String, Score>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    pub last: Number,
    /// Of the finite values.
    pub best: Option<Number>,
}

impl CompareRequest {
    fn is_lower_better(&self, metric: &String) -> bool {
        let name = metric.to_lowercase();
        let by_name = name.contains("loss")
            || name.split(|c: char| !c.is_alphabetic()).any(|part| LOWER_IS_BETTER.contains(&part));
        self.lowest.contains(metric) || (by_name && !self.highest.contains(metric))
    }
}
