//! Finding the processes that a stop concerns.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use trainyard_model::Signal;

use super::remote::RemoteTasks;
use crate::linux::process::Process;

/// Where a job's processes are.
#[derive(Clone)]
pub(crate) enum ProcessScope {
    /// The descendants of this process.
    Host,
    /// The descendants of a container's first process, which runs this script.
    Container(PathBuf),
    /// The descendants of this process, and the tasks that a cluster has started for the job.
    Allocation(&'static dyn RemoteTasks),
    /// The processes that pass this test, and their descendants.
    Trees(Arc<dyn Fn(&Process) -> bool + Send + Sync>),
}

impl ProcessScope {
    pub(crate) fn processes(&self) -> Vec<Process> {
        match self {
            Self::Host => Process::descendants(),
            Self::Container(script) => match find_init(&Process::descendants(), script) {
                Some(init) => Process::trees(|process| process.parent == init.identity.pid),
                None => Vec::new(),
            },
            Self::Allocation(tasks) => {
                let mut all = Process::descendants();
                for process in tasks.adopt(&all) {
                    if all.iter().all(|known| known.identity != process.identity) {
                        all.push(process);
                    }
                }
                all
            }
            Self::Trees(is_root) => Process::trees(|process| is_root(process)),
        }
    }

    /// Tells a container's first process of the stop, so that it leaves the signalling of the others to us.
    pub(super) fn announce_stop(&self) {
        if let Self::Container(script) = self
            && let Some(init) = find_init(&Process::descendants(), script)
        {
            init.identity.signal(Signal::TERM);
        }
    }
}

/// Parents come before their children in `processes`, so this finds the script's shell and not one of its subshells.
fn find_init<'a>(processes: &'a [Process], script: &Path) -> Option<&'a Process> {
    processes.iter().find(|process| process.arguments().get(1).is_some_and(|word| Path::new(word) == script))
}
