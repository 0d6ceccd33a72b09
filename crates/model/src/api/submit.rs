//! Asking for a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Warning;
use crate::redact::Redacted;
use crate::spec::{Draft, Origin, Provenance, Spec, Table};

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

/// The body of `POST /v1/jobs/{id}/resume`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Resume {
    /// These go over the keys of the job that is resumed.
    #[serde(flatten)]
    pub keys: Draft,
    /// A name or a glob, which chooses among that job's checkpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The code to run in place of that job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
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
    pub command: Redacted<Vec<String>>,
    pub spec: Redacted<Spec>,
    pub warnings: Vec<Redacted<Warning>>,
}
