//! The kinds of failure. `docs/jobs.md` and `docs/reading.md` describe them, and `job/retry.rs` says what each costs.

use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString};

use super::RemarkKind;

#[derive(Clone, Debug, PartialEq, Eq, Display, EnumString, SerializeDisplay, DeserializeFromStr)]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    // The command has failed. The first two are known from its exit status, and the others from its log.
    Exit,
    Signal,
    Exception,
    GpuOom,
    HostOom,
    DiskFull,
    MissingModule,
    BadArgument,
    Nccl,
    Driver,
    Hardware,

    // The command was stopped, or has exited 0 without doing its work.
    Timeout,
    NoCheckpoint,
    Stalled,
    Diverged,
    Interrupted,
    MissingOutput,

    // The command never ran.
    Preparing,
    Input,
    Code,
    Data,
    Image,
    Dependencies,
    WaitTimeout,
    Container,
    Start,
    Setup,
    /// The source of a job of `each` was stopped early, and lacks the file. The job is then stopped early too, so only
    /// a node's report has this kind.
    SourceStopped,

    // The job has lost its node.
    Lost,
    NodeStopped,
    NodeFailed,
    Preempted,
    /// Someone has put the job back in line.
    Requeued,

    /// An external scheduler would not take the job.
    #[strum(serialize = "sbatch")]
    ExternalRefusal,
    /// An external scheduler took the job, and could not launch it.
    #[strum(serialize = "slurm")]
    ExternalLaunch,
    /// Someone has cancelled the job in an external scheduler.
    #[strum(serialize = "scancel")]
    ExternalCancel,

    #[strum(default)]
    Unknown(String),
}

impl FailureKind {
    /// Whether a card or its driver may be to blame.
    pub fn may_stem_from_card(&self) -> bool {
        matches!(self, Self::Hardware | Self::Driver | Self::Nccl)
    }
}

impl RemarkKind for FailureKind {
    /// The summary of any failure may quote the log.
    fn is_public(&self) -> bool {
        false
    }
}
