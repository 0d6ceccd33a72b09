//! The files that a job wrote.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// In the attempt's folder: an [`Inventory`]. It is absent if the attempt left no files, or its supervisor died.
pub const FILE: &str = "artifacts.json";
pub const MAX_ARTIFACTS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// Absolute.
    pub path: PathBuf,
    pub size: u64,
    /// Absent if the file could not be read, or another attempt was to follow.
    pub sha256: Option<String>,
    /// It matched an `expect`.
    pub expected: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub files: Vec<Artifact>,
    /// Beyond [`MAX_ARTIFACTS`].
    pub left_out: u32,
}
