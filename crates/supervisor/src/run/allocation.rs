//! How a supervisor's work differs when an external scheduler has started it on one of its hosts.

use std::time::Duration;

use trainyard_model::job::{ExternalJob, StopCause};

use super::stop::remote::RemoteTasks;

#[derive(Clone)]
pub(crate) struct ExternalAllocation {
    pub(crate) job: ExternalJob,
    /// When the supervisor stops the job, and why. This replaces the job's own time limit, since the grace period has
    /// to fit inside the allocation too.
    pub(crate) time_limit: Option<(trainyard_model::Duration, StopCause)>,
    /// Why the job is stopped when the scheduler sends `SIGUSR1`.
    pub(crate) warning: StopCause,
    /// The scheduler may signal all of a job's processes, in any order, and a trainer may save and exit 0 before the
    /// supervisor hears its own TERM. So the supervisor waits this long before it calls an exit the job's own.
    pub(crate) signal_lag: Duration,
    pub(crate) tasks: &'static dyn RemoteTasks,
}
