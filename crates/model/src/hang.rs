//! Where the processes of a stalled job stand.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Where the processes of a stalled attempt stood at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hang {
    pub at: Timestamp,
    /// For people: one line for each place at which processes stand.
    pub summary: Vec<String>,
    /// Parents come before their children.
    pub processes: Vec<HungProcess>,
    /// Each distinct Python stack, with its innermost frame first.
    pub stacks: Vec<Vec<StackFrame>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HungProcess {
    pub pid: i32,
    pub parent: i32,
    pub name: String,
    /// From its environment, so the children of a rank have that rank too.
    pub rank: Option<u32>,
    pub cwd: Option<String>,
    pub activity: Activity,
    /// The function of the kernel in which its main thread sleeps.
    pub wchan: Option<String>,
    /// For each Python thread, the index of its stack. The main thread comes first.
    pub threads: Vec<usize>,
    /// Why stacks are missing, if it may have some.
    pub problem: Option<String>,
}

/// What the kernel says of a process's main thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Running,
    Sleep,
    Lock,
    Child,
    Read,
    Write,
    Uninterruptible,
    Suspended,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StackFrame {
    pub file: String,
    pub line: Option<u32>,
    pub function: String,
}

impl Hang {
    /// The stacks of the threads of `process`, that of the main thread first.
    pub fn stacks_of<'a>(&'a self, process: &'a HungProcess) -> impl Iterator<Item = &'a [StackFrame]> {
        process.threads.iter().filter_map(|&index| self.stacks.get(index).map(Vec::as_slice))
    }
}

impl Activity {
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Sleep => "sleeping",
            Self::Lock => "waiting for a lock or another thread",
            Self::Child => "waiting for a child process",
            Self::Read => "waiting for input",
            Self::Write => "waiting to write",
            Self::Uninterruptible => "waiting for a disk, a mount or a driver",
            Self::Suspended => "suspended",
            Self::Other => "waiting",
        }
    }
}

impl StackFrame {
    /// `train.py:12 in main`. A file in the folder `cwd` is given relative to that.
    pub fn place(&self, cwd: Option<&str>) -> String {
        let file = cwd.and_then(|cwd| self.file.strip_prefix(cwd)?.strip_prefix('/')).unwrap_or(&self.file);
        match self.line {
            Some(line) => format!("{file}:{line} in {}", self.function),
            None => format!("{file} in {}", self.function),
        }
    }
}
