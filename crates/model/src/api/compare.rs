//! The parameters in which some jobs differ, beside the last and best of each of their metrics.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::job::StateName;
use crate::metrics::{Mean, Number};
use crate::redact::Redacted;
use crate::spec::{Direction, Table};
use crate::{JobId, Selector};

/// The body of `POST /v1/compare`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CompareRequest {
    pub jobs: Vec<Selector>,
    /// A metric or a parameter. By default the jobs' goal, the validation loss, or the loss.
    pub sort: Option<String>,
    /// The metrics whose lowest is their best, where their name does not say so.
    #[serde(default)]
    pub lowest: Vec<String>,
    #[serde(default)]
    pub highest: Vec<String>,
    /// Only these metrics, in this order.
    #[serde(default)]
    pub metrics: Vec<String>,
    #[serde(default)]
    pub by: RankBy,
    /// With any, the items are groups of the jobs that differ only in these parameters.
    #[serde(default)]
    pub mean_over: Vec<String>,
}

/// Which of a run's values of a metric decides its rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RankBy {
    #[default]
    Best,
    Last,
}

impl RankBy {
    pub const ALL: [Self; 2] = [Self::Best, Self::Last];

    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|by| by.to_string() == word)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison<Item = ComparedJob> {
    pub params: Vec<String>,
    /// The most telling first.
    pub metrics: Vec<String>,
    /// Whether lower or higher is better, for those metrics of which that is known.
    pub directions: BTreeMap<String, Direction>,
    /// For each of those, the job that is best in it, or the first job of that group. Only a job that has
    /// succeeded or still may can win, and only a group that has lost none of its runs.
    pub winners: BTreeMap<String, JobId>,
    /// The metric by which the items are ordered. Null if they are ordered by a parameter or by id.
    pub ranked_by: Option<String>,
    /// The value that decides the order and the winners.
    pub by: RankBy,
    pub mean_over: Vec<String>,
    // Last, since they are sent one by one after the rest.
    pub items: Vec<Item>,
}

impl Comparison {
    /// The value of `metric` that counts. One without a direction has only its last.
    pub fn value_that_counts(&self, metric: &str) -> RankBy {
        if self.directions.contains_key(metric) { self.by } else { RankBy::Last }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Contender")]
pub struct ComparedJob {
    pub id: JobId,
    pub name: Redacted<String>,
    pub state: StateName,
    /// Its last value of a loss, or of the metric that it is ranked by, is not finite.
    pub diverged: bool,
    pub params: Table,
    pub metrics: BTreeMap<String, Score>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    pub last: Number,
    /// Of the finite values. Null if it is unknown whether lower or higher is better.
    pub best: Option<Number>,
}

/// The jobs that differ only in the parameters of `mean_over`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ComparedGroup {
    pub jobs: Vec<JobId>,
    /// With its placeholders, if the jobs' names differ.
    pub name: Redacted<String>,
    /// The jobs that enter the means: those that have succeeded and have not diverged.
    pub counted: Vec<JobId>,
    /// How many of the others are left out for each reason.
    pub left_out: BTreeMap<LeftOut, u32>,
    pub params: Table,
    pub metrics: BTreeMap<String, MeanScore>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LeftOut {
    Unfinished,
    #[strum(serialize = "stopped early")]
    StoppedEarly,
    Cancelled,
    Failed,
    Diverged,
}

impl LeftOut {
    /// The mean of the other runs then looks better than their settings are.
    pub fn biases_the_mean(self) -> bool {
        matches!(self, Self::StoppedEarly | Self::Failed | Self::Diverged)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MeanScore {
    pub last: Mean,
    /// Of each job's own best. Null if it is unknown whether lower or higher is better.
    pub best: Option<Mean>,
}

/// An item of a comparison.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum ComparedItem {
    Job(ComparedJob),
    Group(ComparedGroup),
}

impl ComparedItem {
    /// The id that stands for the item among the `winners`.
    pub fn id(&self) -> Option<JobId> {
        match self {
            Self::Job(job) => Some(job.id),
            Self::Group(group) => group.jobs.first().copied(),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Job(job) => &job.name,
            Self::Group(group) => &group.name,
        }
    }

    pub fn params(&self) -> &Table {
        match self {
            Self::Job(job) => &job.params,
            Self::Group(group) => &group.params,
        }
    }

    /// A job's value is given as the mean of one.
    pub fn value(&self, metric: &str, by: RankBy) -> Option<Mean> {
        match (self, by) {
            (Self::Job(job), RankBy::Best) => Mean::of(&[job.metrics.get(metric)?.best?.0]),
            (Self::Job(job), RankBy::Last) => Mean::of(&[job.metrics.get(metric)?.last.0]),
            (Self::Group(group), RankBy::Best) => group.metrics.get(metric)?.best,
            (Self::Group(group), RankBy::Last) => Some(group.metrics.get(metric)?.last),
        }
    }
}
