use std::collections::HashSet;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use trainyard_model::spec::environment::ATTEMPT_ID;
use trainyard_model::{AttemptId, Signal};

use crate::Claim;
use crate::cgroup::Cgroup;
use crate::process::Process;

/// Kills the processes of an attempt whose supervisor has died, and blocks until they are gone.
///
/// They are known by their cgroup, by the attempt's id in their environment, or by descent from one that is known.
pub fn kill_survivors(attempt: AttemptId, claim: Option<&Claim>) {
    let marker = format!("{ATTEMPT_ID}={attempt}");
    let is_marked = |pid: i32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry == marker.as_bytes())
    };
    let cgroup = claim.and_then(|claim| claim.cgroup.as_ref());
    // A dying process loses its environment before it lets go of its card, so it has to be remembered.
    let mut known: HashSet<_> = claim.and_then(|claim| claim.main.clone()).into_iter().collect();
    let mut pause = Duration::from_millis(2);
    loop {
        let members = cgroup.map(Cgroup::members).unwrap_or_default();
        let survivors = Process::trees(|Process { identity, .. }| {
            known.contains(identity) || members.contains(&identity.pid) || is_marked(identity.pid)
        });
        cgroup.inspect(|cgroup| cgroup.kill());
        if survivors.is_empty() {
            cgroup.inspect(|cgroup| cgroup.remove());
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
