//! Reaping a job's processes, and ending the *leftovers*: those that are still there when its main process has exited.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;

use trainyard_model::Signal;
use trainyard_model::job::{ExitStatus, Usage};

use crate::linux::process::{Process, ProcessIdentity, own_pid};
use crate::linux::usage;

pub(super) struct Reaper {
    /// The pid of the main process, which is also the id of its process group.
    main_pid: i32,
    /// Set once the main process has exited. That fixes the job's outcome.
    pub(super) main_status: Option<ExitStatus>,
    pub(super) usage: Usage,
    /// The leftovers that have been sent TERM, or `None` before the first time.
    terminated: Option<HashSet<ProcessIdentity>>,
    /// How many leftovers have died of our TERM or KILL.
    pub(super) killed_leftovers: u32,
}

impl Reaper {
    pub(super) fn new(main_pid: i32) -> Self {
        Self { main_pid, main_status: None, usage: Usage::default(), terminated: None, killed_leftovers: 0 }
    }

    /// Reaps the children that have ended, and returns whether any process is left. As a subreaper, this process has
    /// children for as long as it has descendants.
    pub(super) fn reap(&mut self) -> bool {
        loop {
            let usage_before = self.usage;
            let (pid, status) = match usage::reap(&mut self.usage) {
                Ok(Some(child)) => child,
                Ok(None) => return true,
                Err(_) => return false,
            };
            if status.stopped_signal().is_some() {
                // This is a launcher that a stop has paused. What it has used is counted when it exits.
                self.usage = usage_before;
            } else if pid == self.main_pid && self.main_status.is_none() {
                self.main_status = status.signal().map(ExitStatus::Signal).or(status.code().map(ExitStatus::Code));
            } else if self.terminated.is_some() && matches!(status.signal(), Some(libc::SIGTERM | libc::SIGKILL)) {
                self.killed_leftovers += 1;
            }
        }
    }

    /// The first call sends TERM to all leftovers, and later calls to each new orphan. So what a leftover starts in order to
    /// clean up is spared.
    pub(super) fn terminate_leftovers(&mut self, spares_main_group: bool) {
        let is_first_call = self.terminated.is_none();
        let terminated = self.terminated.get_or_insert_default();
        for process in Process::descendants() {
            let is_spared = spares_main_group && process.group == self.main_pid;
            let is_due = is_first_call || process.parent == own_pid();
            if is_due && !is_spared && terminated.insert(process.identity.clone()) {
                process.identity.signal(Signal::TERM);
                process.identity.signal(Signal::CONT);
            }
        }
    }
}
