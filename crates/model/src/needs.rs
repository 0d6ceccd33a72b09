//! What a job asks of the scheduler and of a node.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::node::Node;
use crate::spec::{Spec, Tracker};
use crate::{Duration, Label, NodeName, Size};

/// All that the scheduler has to know of a job's spec. The jobs of a sweep share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the spec")]
pub struct SchedulingSpec {
    pub owner: String,
    pub priority: i32,
    pub needs: Needs,
    /// The longest that an attempt can keep its cards: its time limit and its grace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span: Option<Duration>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_preparation: bool,
    /// The job prepares, and is known to have no `wait_for` line.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_no_wait_for: bool,
    /// The server reports the job to MLflow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tracked: bool,
    /// The job's sweep has a search, a goal or a budget.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tuned: bool,
    /// The grace of a preemptible job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Duration>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub saves_on_stop: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_on_oom: bool,
}

impl SchedulingSpec {
    pub fn of(owner: &str, spec: &Spec, submit_host: Option<SubmitHost>) -> Self {
        let needs = Needs {
            amounts: Amounts::of(spec),
            labels: spec.require.clone(),
            node: spec.node.clone(),
            submit_host,
            earlier_node: None,
            container: spec.image.is_some(),
            // Nobody would be there to take up a shell again.
            is_preemptible: spec.preemptible && !spec.is_interactive(),
            is_returning: false,
        };
        let has_preparation = spec.has_preparation();
        Self {
            owner: owner.to_owned(),
            priority: spec.priority,
            needs,
            span: spec.time_limit.map(|limit| limit + spec.grace),
            has_preparation,
            has_no_wait_for: has_preparation && spec.wait_for.is_none(),
            is_tracked: spec.tracked_by(Tracker::Mlflow).is_some(),
            is_tuned: spec.is_tuned(),
            grace: spec.preemptible.then_some(spec.grace),
            saves_on_stop: spec.saves_on_stop,
            has_on_oom: !spec.on_oom.is_empty(),
        }
    }
}

/// What an attempt books.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Amounts {
    pub gpus: u16,
    /// The share of each card. Without one, the attempt has whole cards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vram: Option<Size>,
    pub cpus: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
}

impl Amounts {
    pub fn of(spec: &Spec) -> Self {
        Self { gpus: spec.gpus, vram: spec.vram, cpus: spec.cpus.unwrap_or(1), memory: spec.memory }
    }
}

impl Default for Amounts {
    fn default() -> Self {
        Self { gpus: 0, vram: None, cpus: 1, memory: None }
    }
}

/// The config's `[limits]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub gpus_per_user: Option<u32>,
    pub max_priority: Option<i32>,
    pub max_time_limit: Option<Duration>,
    pub checkpoint_wait: Option<Duration>,
}

impl Limits {
    pub const DEFAULT_CHECKPOINT_WAIT: Duration = Duration::from_secs(3600);

    /// The longest that a stop waits for a job's next checkpoint.
    pub fn checkpoint_wait(&self) -> Duration {
        self.checkpoint_wait.unwrap_or(Self::DEFAULT_CHECKPOINT_WAIT)
    }
}

/// What a job needs of a node. Of two jobs with equal needs, one fits wherever the other does.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub amounts: Amounts,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    /// This is set for a job that runs in its submitter's folder and environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "site")] // Stored jobs have this name.
    pub submit_host: Option<SubmitHost>,
    /// The node that has the output folder of the job's last attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_node: Option<NodeName>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub container: bool,
    /// The job can do with cards that it may have to give back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_preemptible: bool,
    /// The job was displaced from `earlier_node`, and is the first of its priority to get room there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_returning: bool,
}

/// Where a job was submitted, and so where its paths mean something.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SubmitHost {
    /// A node's name, or a host name.
    pub host: String,
    /// Its `[node] filesystem`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<String>,
}

impl SubmitHost {
    pub fn is_at(&self, node: &Node) -> bool {
        self.host == node.name.0 || self.host == node.host
    }

    /// Returns the submit host's filesystem as it declares that, or else as a node on its host does.
    pub fn filesystem_among<'a>(&self, nodes: impl Iterator<Item = &'a Node>) -> Option<String> {
        self.filesystem.clone().or_else(|| nodes.filter(|it| self.is_at(it)).find_map(|it| it.filesystem.clone()))
    }

    /// Whether `node` has the submit host's files, if they are on `filesystem`.
    pub fn is_seen_by(&self, node: &Node, filesystem: Option<&String>) -> bool {
        self.is_at(node) || (filesystem.is_some() && node.filesystem.as_ref() == filesystem)
    }
}
