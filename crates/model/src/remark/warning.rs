//! The kinds of warning. `docs/jobs.md` and `docs/reading.md` describe those of jobs.
//!
//! Warnings from watching a run are raised in the agent's `reading/watchdog.rs`. Those that follow from the state of the
//! queue or a node are worked out when someone asks, in the server's `engine/views/job_warnings.rs`.

use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString};

use super::{RemarkKind, Warning};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, SerializeDisplay, DeserializeFromStr)]
#[strum(serialize_all = "snake_case")]
pub enum WarningKind {
    // At a submit.
    NoGpu,
    NoFolder,
    #[strum(serialize = "no_slurm")]
    NoCluster,
    Overridden,
    Mask,
    UnusedParam,
    GoalDirection,
    MayDiffer,

    // While a job prepares or starts.
    Repaired,
    Unlocked,
    PythonVersion,
    NotBuilt,
    NotRepeatable,
    NotEnforced,
    Ulimit,
    CodeChanged,
    NotResumed,
    OlderCheckpoint,
    Moved,
    SteppedDown,

    // While a job runs.
    Stalled,
    GpuIdle,
    WrongGpu,
    VramExceeded,
    /// The job is to be stopped, and to go back in line.
    MakingWay,
    LossNotFinite,
    BadMetrics,
    TooManyMetrics,
    GoalMissing,
    Tracker,
    LogDropped,
    Upload,
    /// An external scheduler has suspended the job.
    #[strum(serialize = "slurm")]
    ExternalSuspension,

    // At a job's end.
    EndedEarly,
    Leftovers,
    SharedFile,
    CodeDiverted,
    Files,
    After,
    NoWinner,
    /// Someone has cancelled the job in an external scheduler.
    #[strum(serialize = "scancel")]
    ExternalCancel,

    // Of a node, the daemon or the server.
    Node,
    Driver,
    Gpus,
    UnknownJob,
    /// An external scheduler does not say how its past jobs have ended.
    #[strum(serialize = "sacct")]
    ExternalAccounting,
    /// An external scheduler does not say what is in its queue.
    #[strum(serialize = "squeue")]
    ExternalQueue,
    Storage,
    Notify,
    NewDatabase,
    NetworkFilesystem,
    NoLingering,
    Limits,
    ClosedOutputs,
    InheritedMask,

    // Of a prune or a new token.
    Kept,
    Left,
    UnknownUser,
    NotListening,

    #[strum(default)]
    Unknown(String),
}

/// How much room the views give to a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// Many jobs have the same warning, so in a list it would crowd out what differs.
    Routine,
    Notable,
    /// The cause keeps jobs or notifications from going on.
    Urgent,
}

impl Warning {
    pub fn is_urgent(&self) -> bool {
        self.kind.severity() == Severity::Urgent
    }
}

impl WarningKind {
    pub fn severity(&self) -> Severity {
        match self {
            Self::NoGpu | Self::MayDiffer => Severity::Routine,
            Self::Storage | Self::Driver | Self::Node | Self::Notify | Self::ExternalQueue => Severity::Urgent,
            Self::NoFolder
            | Self::NoCluster
            | Self::Overridden
            | Self::Mask
            | Self::UnusedParam
            | Self::GoalDirection
            | Self::Repaired
            | Self::Unlocked
            | Self::PythonVersion
            | Self::NotBuilt
            | Self::NotRepeatable
            | Self::NotEnforced
            | Self::Ulimit
            | Self::CodeChanged
            | Self::NotResumed
            | Self::OlderCheckpoint
            | Self::SteppedDown
            | Self::Moved
            | Self::MakingWay
            | Self::Stalled
            | Self::GpuIdle
            | Self::WrongGpu
            | Self::VramExceeded
            | Self::LossNotFinite
            | Self::BadMetrics
            | Self::GoalMissing
            | Self::TooManyMetrics
            | Self::Tracker
            | Self::LogDropped
            | Self::Upload
            | Self::ExternalSuspension
            | Self::EndedEarly
            | Self::Leftovers
            | Self::SharedFile
            | Self::CodeDiverted
            | Self::Files
            | Self::After
            | Self::NoWinner
            | Self::ExternalCancel
            | Self::Gpus
            | Self::UnknownJob
            | Self::ExternalAccounting
            | Self::NewDatabase
            | Self::NetworkFilesystem
            | Self::NoLingering
            | Self::Limits
            | Self::ClosedOutputs
            | Self::InheritedMask
            | Self::Kept
            | Self::Left
            | Self::UnknownUser
            | Self::NotListening
            | Self::Unknown(_) => Severity::Notable,
        }
    }
}

impl RemarkKind for WarningKind {
    fn is_public(&self) -> bool {
        match self {
            Self::BadMetrics
            | Self::GoalMissing
            | Self::NoWinner
            | Self::Repaired
            | Self::Tracker
            | Self::SharedFile
            | Self::NotResumed
            | Self::OlderCheckpoint
            | Self::SteppedDown
            | Self::CodeDiverted
            | Self::Unknown(_) => false,
            Self::NoGpu
            | Self::NoFolder
            | Self::NoCluster
            | Self::Overridden
            | Self::Mask
            | Self::UnusedParam
            | Self::GoalDirection
            | Self::MayDiffer
            | Self::Unlocked
            | Self::PythonVersion
            | Self::NotBuilt
            | Self::NotRepeatable
            | Self::NotEnforced
            | Self::Ulimit
            | Self::CodeChanged
            | Self::Moved
            | Self::MakingWay
            | Self::Stalled
            | Self::GpuIdle
            | Self::WrongGpu
            | Self::VramExceeded
            | Self::LossNotFinite
            | Self::TooManyMetrics
            | Self::LogDropped
            | Self::Upload
            | Self::ExternalSuspension
            | Self::EndedEarly
            | Self::Leftovers
            | Self::Files
            | Self::After
            | Self::ExternalCancel
            | Self::Node
            | Self::Driver
            | Self::Gpus
            | Self::UnknownJob
            | Self::ExternalQueue
            | Self::ExternalAccounting
            | Self::Storage
            | Self::Notify
            | Self::NewDatabase
            | Self::NetworkFilesystem
            | Self::NoLingering
            | Self::Limits
            | Self::ClosedOutputs
            | Self::InheritedMask
            | Self::Kept
            | Self::Left
            | Self::UnknownUser
            | Self::NotListening => true,
        }
    }
}
