//! Tasks that the server asks of a node: fetching, checking and removing jobs' files.
//!
//! The server cannot open a connection to a node, so it puts a [`NodeTask`] among its orders. The agent sends the result
//! as the body of a request: one line of JSON with a [`TaskResultHeader`], and then the bytes.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::manifest::VerifyOrder;
use crate::prune::DeletionOrder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeTaskId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeTask {
    pub id: NodeTaskId,
    /// The job's owner. The task runs with this user's rights.
    pub owner: String,
    pub task: Task,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Lists this folder as an inventory without hashes.
    List(PathBuf),
    /// Lists the files of this folder that come after the given path.
    ListAfter(PathBuf, Option<PathBuf>),
    Read {
        path: PathBuf,
        offset: u64,
        /// The most bytes to send. The heading still counts all bytes from the offset on.
        most: Option<u64>,
        /// For a file that is not on record: the folder that it must really be in.
        within: Option<PathBuf>,
        /// The job's output folder. A resume may have kept a copy of the file beside that.
        #[serde(default)]
        output_dir: Option<PathBuf>,
    },
    /// Gives a list of [`Finding`](crate::manifest::Finding)s. This and the next may take hours, so spaces come before
    /// their JSON as a sign of life, and their length is given as `u64::MAX`.
    Verify(VerifyOrder),
    Clear(DeletionOrder),
}

/// The first line of a result: how many bytes follow, or why the task failed.
pub type TaskResultHeader = Result<u64, String>;
