//! The kinds of waiting reason. `docs/scheduling.md` describes them.

use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString};

use super::{FailureKind, RemarkKind};
use crate::manifest::PhaseName;

#[derive(Clone, Debug, PartialEq, Eq, Display, EnumString, SerializeDisplay, DeserializeFromStr)]
#[strum(serialize_all = "snake_case")]
pub enum WaitKind {
    // The job waits for a user, for other jobs or for the server.
    Held,
    After,
    MaxRunning,
    Search,
    Sweep,
    Retry,
    Storage,

    // The job waits for room on a node.
    Gpus,
    Vram,
    Cpus,
    Memory,
    Slots,
    Reserved,
    /// Other jobs are to make way for it.
    Preempting,
    Limit,
    Driver,
    Node,
    NoNode,
    Starting,
    /// The job is in the queue of an external scheduler.
    #[strum(serialize = "slurm")]
    ExternalQueue,

    // The job's node is preparing it.
    Preparing,
    Input,
    Code,
    Data,
    Image,
    Dependencies,
    WaitFor,

    // A step just before the start or after the exit is slow.
    Files,
    Processes,
    Outputs,

    #[strum(default)]
    Unknown(String),
}

impl RemarkKind for WaitKind {
    fn is_public(&self) -> bool {
        match self {
            Self::Retry | Self::Input | Self::WaitFor | Self::Unknown(_) => false,
            Self::Held
            | Self::After
            | Self::MaxRunning
            | Self::Search
            | Self::Sweep
            | Self::Storage
            | Self::Gpus
            | Self::Vram
            | Self::Cpus
            | Self::Memory
            | Self::Slots
            | Self::Reserved
            | Self::Preempting
            | Self::Limit
            | Self::Driver
            | Self::Node
            | Self::NoNode
            | Self::Starting
            | Self::ExternalQueue
            | Self::Preparing
            | Self::Code
            | Self::Data
            | Self::Image
            | Self::Dependencies
            | Self::Files
            | Self::Processes
            | Self::Outputs => true,
        }
    }
}

impl WaitKind {
    /// The kind of failure of a preparation that breaks off while the job waits for this.
    pub fn as_failure(&self) -> FailureKind {
        match self {
            Self::Input => FailureKind::Input,
            Self::Code => FailureKind::Code,
            Self::Data => FailureKind::Data,
            Self::Image => FailureKind::Image,
            Self::Dependencies => FailureKind::Dependencies,
            _ => FailureKind::Preparing,
        }
    }
}

impl From<PhaseName> for WaitKind {
    fn from(phase: PhaseName) -> Self {
        match phase {
            PhaseName::Input => Self::Input,
            PhaseName::Code => Self::Code,
            PhaseName::Data => Self::Data,
            PhaseName::Image => Self::Image,
            PhaseName::Dependencies => Self::Dependencies,
            PhaseName::WaitFor => Self::WaitFor,
            PhaseName::Queued | PhaseName::Ready | PhaseName::Running => Self::Preparing,
        }
    }
}
