//! Fetching, checking and removing jobs' files. The server cannot reach a node, so it puts an [`Errand`] among
//! the orders, and the agent delivers the result: one line of JSON, a [`Heading`], and then the bytes.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::manifest::Audit;
use crate::prune::Clearing;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ErrandId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Errand {
    pub id: ErrandId,
    /// It is run with the rights of this user, who owns the job.
    pub owner: String,
    pub task: Task,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Gives an inventory of this folder, without hashes.
    List(PathBuf),
    /// Gives one with the next files of this folder, in the order of their paths.
    ListAfter(PathBuf, Option<PathBuf>),
    Read {
        path: PathBuf,
        offset: u64,
        /// No more bytes follow than this, though the heading counts all from the offset on.
        most: Option<u64>,
        /// For a file that is not on record: the folder that it must really be in.
        within: Option<PathBuf>,
    },
    /// Gives a list of [`Finding`](crate::manifest::Finding)s. This and the next may take hours, so spaces come before
    /// their JSON as a sign of life, and their length is given as `u64::MAX`.
    Verify(Audit),
    Clear(Clearing),
}

/// How many bytes follow, or why none do.
pub type Heading = Result<u64, String>;
