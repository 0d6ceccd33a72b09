//! Ending what a supervisor that has died has left running.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use trainyard_model::spec::environment::ATTEMPT_ID;
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, Signal};

use super::cgroup::Cgroup;
use super::process::{Process, boot_id};
use crate::Claim;
use crate::launch::container::Container;

/// Kills the processes of an attempt whose supervisor has died, and blocks until they are gone.
///
/// They are known by their cgroup, by the attempt's id in their environment, by writing to its log, or by descent from
/// one that is known. No one way is enough: few users get a cgroup, and `setproctitle` overwrites the environment.
pub fn kill_survivors(attempt: AttemptId, claim: Option<&Claim>) {
    claim.and_then(|claim| claim.container.as_ref()).inspect(|container| container.remove());
    let marker = format!("{ATTEMPT_ID}={attempt}");
    let is_marked = |pid: i32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry == marker.as_bytes())
    };
    // Neither an inode's number nor a pid means anything after a reboot.
    let traces =
        claim.and_then(|claim| claim.job.as_ref()).filter(|job| boot_id().is_ok_and(|id| *id == job.main.boot_id));
    let pipe = traces.map(|job| PathBuf::from(format!("pipe:[{}]", job.pipe)));
    let writes_to_log =
        |pid: i32| pipe.is_some() && [1, 2].iter().any(|fd| fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok() == pipe);
    let cgroup = claim.and_then(|claim| claim.cgroup.as_ref());
    // A dying process loses its environment before it lets go of its card, so it has to be remembered.
    let mut known: HashSet<_> = traces.map(|job| job.main.clone()).into_iter().collect();
    let mut pause = Duration::from_millis(2);
    loop {
        let members = cgroup.map(Cgroup::members).unwrap_or_default();
        let survivors = Process::trees(|Process { identity, .. }| {
            known.contains(identity)
                || members.contains(&identity.pid)
                || is_marked(identity.pid)
                || writes_to_log(identity.pid)
        });
        cgroup.inspect(|cgroup| cgroup.kill());
        if survivors.is_empty() {
            claim.inspect(|claim| claim.remove_cgroups());
            return;
        }
        for survivor in survivors {
            survivor.identity.signal(Signal::KILL);
            known.insert(survivor.identity);
        }
        sleep(pause);
        // One that is stuck in the driver may take long.
        pause = (pause * 2).min(Duration::from_secs(1));
    }
}

/// The same for one that was preparing.
pub fn clear_preparation(assignment: &Assignment) {
    kill_survivors(assignment.id, None);
    Container::of(assignment).filter(|_| assignment.spec.install_deps).inspect(Container::remove);
}
