//! Killing the processes that a dead supervisor has left running. The agent does this before it reports the attempt as lost
//! and frees its cards.
//!
//! The survivors are found by their cgroup, by `TRAINYARD_ATTEMPT_ID` in their environment, by the pipe that is their
//! stdout or stderr, or by descent from one of these or from the main process. No one way is enough: few users get a
//! cgroup, and `setproctitle` overwrites the environment. Without a cgroup, an orphan that has dropped both its
//! environment and its output escapes.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use trainyard_model::spec::environment::ATTEMPT_ID;
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, Signal};

use crate::folder::StartRecord;
use crate::launch::container::Container;
use crate::linux::cgroup::Cgroup;
use crate::linux::process::{Process, boot_id};

/// Blocks until all of the attempt's processes are gone.
pub fn kill_survivors(attempt: AttemptId, start_record: Option<&StartRecord>) {
    if let Some(container) = start_record.and_then(|start_record| start_record.container.as_ref()) {
        container.remove();
    }
    let variable = format!("{ATTEMPT_ID}={attempt}");
    // After a reboot, neither an inode number nor a pid means anything.
    let job = start_record
        .and_then(|start_record| start_record.job.as_ref())
        .filter(|job| boot_id().is_ok_and(|id| *id == job.main.boot_id));
    let log_pipe = job.map(|job| PathBuf::from(format!("pipe:[{}]", job.pipe)));
    let cgroup = start_record.and_then(|start_record| start_record.cgroup.as_ref());
    // A dying process loses its environment before it releases its card, so each survivor has to be remembered.
    let mut known: HashSet<_> = job.map(|job| job.main.clone()).into_iter().collect();
    let mut pause = Duration::from_millis(2);
    loop {
        let members = cgroup.map(Cgroup::members).unwrap_or_default();
        let survivors = Process::trees(|Process { identity, .. }| {
            known.contains(identity)
                || members.contains(&identity.pid)
                || has_variable(identity.pid, &variable)
                || log_pipe.as_ref().is_some_and(|pipe| prints_to(identity.pid, pipe))
        });
        if let Some(cgroup) = cgroup {
            cgroup.kill();
        }
        if survivors.is_empty() {
            break;
        }
        for survivor in survivors {
            survivor.identity.signal(Signal::KILL);
            known.insert(survivor.identity);
        }
        sleep(pause);
        // A process that is stuck in the driver may take long to die.
        pause = (pause * 2).min(Duration::from_secs(1));
    }
    if let Some(start_record) = start_record {
        start_record.remove_cgroups();
    }
}

/// The same for a supervisor that has died while it was preparing, and so has no start marker.
pub fn clear_preparation(assignment: &Assignment) {
    kill_survivors(assignment.id, None);
    if assignment.spec.install_deps
        && let Some(container) = Container::of(assignment)
    {
        container.remove();
    }
}

/// `variable` is `NAME=VALUE`.
fn has_variable(pid: i32, variable: &str) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|entry| entry == variable.as_bytes())
}

fn prints_to(pid: i32, pipe: &Path) -> bool {
    [1, 2].iter().any(|fd| fs::read_link(format!("/proc/{pid}/fd/{fd}")).is_ok_and(|target| target == pipe))
}
