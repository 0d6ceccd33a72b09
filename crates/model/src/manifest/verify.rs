//! Checking what is on the disks against a manifest.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Data;
use crate::JobId;
use crate::content::Digest;

/// The files that a node is to hash again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerifyOrder {
    /// Each file with its kind, like `output`, and its expected hash.
    pub files: Vec<(String, PathBuf, Option<Digest>)>,
    /// The job's output folder, from which the node derives its work folder.
    pub output_dir: PathBuf,
    pub snapshot: Option<Digest>,
    pub data: Vec<Data>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    pub job: JobId,
    /// Every finding is [`Verdict::Intact`].
    pub ok: bool,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// `code`, `script`, `data`, `dependencies`, `input` or `output`.
    pub kind: String,
    pub what: String,
    pub verdict: Verdict,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Intact,
    Changed,
    Missing,
    Unchecked,
}

impl Finding {
    pub fn new(kind: &str, what: impl Into<String>, (verdict, detail): (Verdict, Option<String>)) -> Self {
        Self { kind: kind.to_owned(), what: what.into(), verdict, detail }
    }
}

impl Verdict {
    pub const INTACT: (Self, Option<String>) = (Self::Intact, None);

    pub fn because(self, detail: impl Into<String>) -> (Self, Option<String>) {
        (self, Some(detail.into()))
    }

    /// The verdict on a folder in which these paths differ.
    pub fn of_changes(paths: &[impl AsRef<std::path::Path>]) -> (Self, Option<String>) {
        if paths.is_empty() { Self::INTACT } else { Self::Changed.because(crate::some_of(paths)) }
    }
}
