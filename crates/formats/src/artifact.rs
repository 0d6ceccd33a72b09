//! The lists of the files that an attempt wrote.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use trainyard_model::artifact::Artifact;

/// In the attempt's folder: an [`Inventory`]. It is absent if the attempt left no files, or its supervisor died.
pub const ARTIFACTS_FILE: &str = "artifacts.json";
/// The files that the [`Inventory`] leaves out: a line with an [`Artifact`] for each, sorted by path.
pub const REST_FILE: &str = "artifacts-rest.jsonl";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub files: Vec<Artifact>,
    /// How many files there are beyond [`MAX_ARTIFACTS`](trainyard_model::artifact::MAX_ARTIFACTS).
    pub left_out: u32,
    /// The files that someone else rewrote before they could be hashed. They are not among the `files`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overwritten: Vec<PathBuf>,
}
