//! Stopping the tasks that a cluster's daemons have started for a job. They are no descendants of the supervisor, and
//! may be on other hosts. Among the job's own processes, a *step launcher* such as `srun` waits for them.

use std::time::Instant;

use trainyard_model::Signal;

use crate::linux::process::Process;

/// A cluster's way to find a job's tasks and to stop them.
pub(crate) trait RemoteTasks: Sync {
    /// Returns the tasks on this host that an ordinary stop can handle, each as a child of its step launcher.
    fn adopt(&self, descendants: &[Process]) -> Vec<Process>;

    /// Begins to stop the tasks that [`adopt`](Self::adopt) leaves out, if there are any.
    fn begin_stop(&self, processes: &[Process], signal: Signal) -> Option<Box<dyn RemoteStop>>;
}

/// A stop of tasks that is under way.
pub(crate) trait RemoteStop {
    /// Whether `process` waits for tasks that this stop has signalled, and so counts as a trainer that is saving.
    fn stands_for_tasks(&self, process: &Process) -> bool;

    /// Whether `process` does the work of this stop, and is no part of the job.
    fn is_own(&self, process: &Process) -> bool;

    fn advance(&mut self, now: Instant, signal: Signal);
}
