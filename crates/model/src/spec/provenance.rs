//! Where a job's code came from, as it was found at the submit.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FieldErrors;
use crate::content::{Digest, Surroundings, Tree};
use crate::manifest::Image;
use crate::{JobId, Selector, Timestamp};

/// What a job's names stood for when it was submitted. Nobody writes this: the client and the server find it out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Provenance {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<CodeRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surroundings: Option<Box<Surroundings>>,
    /// Of the working tree at the submit, or what `rev` was resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<Git>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<Script>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipe: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun_of: Option<JobId>,
    /// The job from whose checkpoint it goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_of: Option<JobId>,
    /// The name or glob by which its owner has chosen among that job's checkpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_from: Option<String>,
    /// The jobs of its inputs that had failed or been cancelled by its submit. It takes their files all the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_sources: Vec<JobId>,
    /// This and `packages` are what that job had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// What each `best@NAME` among its keys has come to mean.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub winners: Vec<Winner>,
}

/// The best job of a sweep that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Winner {
    pub job: JobId,
    /// The ids of the jobs that it was the best of.
    pub of: Selector,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    /// The folder that was frozen. The job's `cwd` is in it.
    pub root: String,
    #[serde(flatten)]
    pub tree: Tree,
    /// It has symbolic links to what is not in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leads_out: bool,
}

/// The source and config files that a job would find in its user's folders, as they were at its submit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Record")]
pub struct CodeRecord {
    /// Its paths count from `/`.
    #[serde(flatten)]
    pub tree: Tree,
    /// By the clock of the host that made it.
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Git {
    pub commit: String,
    /// It had changes or untracked files.
    pub dirty: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Script {
    /// From the job's folder.
    pub path: String,
    pub sha256: Digest,
}

impl Git {
    pub fn is_commit(text: &str) -> bool {
        [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

impl Provenance {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Checks a provenance that a client has sent.
    pub fn check(&self, errors: &mut FieldErrors) {
        let names_jobs =
            self.rerun_of.or(self.resume_of).is_some() || self.resume_from.is_some() || !self.failed_sources.is_empty();
        if names_jobs || self.image.is_some() || !self.packages.is_empty() || !self.winners.is_empty() {
            errors.add("provenance", "takes only snapshot, record, surroundings, git, script and recipe");
        } else if self.git.as_ref().is_some_and(|git| !Git::is_commit(&git.commit)) {
            errors.add("provenance.git", "expected a commit's whole id");
        } else if self.surroundings.as_ref().is_some_and(|it| !it.is_valid()) {
            errors.add("provenance.surroundings", "expected a whole path as root, and paths like data or ../data");
        }
    }
}
