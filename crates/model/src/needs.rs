use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::spec::{Origin, Spec};
use crate::{Label, NodeName};

/// What a job needs of a node. Of two jobs with equal needs, one fits wherever the other does.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub gpus: u16,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    /// Set for a job that runs in its submitter's folder and environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    /// The node that has the output folder of its last attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_node: Option<NodeName>,
}

impl Needs {
    pub fn of(spec: &Spec, origin: Option<&Origin>) -> Self {
        let site = origin.filter(|_| !spec.clean_env).and_then(|origin| origin.site.clone());
        Self { gpus: spec.gpus, labels: spec.require.clone(), node: spec.node.clone(), site, earlier_node: None }
    }
}

/// Where a job was submitted, and so where its paths mean something.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Site {
    /// A node's name, or a host name.
    pub host: String,
    /// Its `[node] filesystem`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<String>,
}
