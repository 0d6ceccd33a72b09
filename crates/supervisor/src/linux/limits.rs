//! Resource limits, priority and CPU affinity. Children inherit these, so those of the shell that first started the daemon
//! would otherwise apply to every job.

use std::collections::BTreeMap;

use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use trainyard_model::{Size, Warning, WarningKind};
use trainyard_platform::CARRIED_LIMITS;

/// The limits that would end a long training, each with its `ulimit` flag.
const LIFTED_LIMITS: [(char, Resource); 4] =
    [('t', Resource::Cpu), ('v', Resource::As), ('d', Resource::Data), ('f', Resource::Fsize)];

/// Sets the soft limits that a job has `carried` over from its submitter. `None` means unlimited.
pub(crate) fn apply(carried: &BTreeMap<String, Option<u64>>) {
    for (name, resource) in CARRIED_LIMITS {
        if let Some(&soft) = carried.get(name) {
            set_soft(resource, soft);
        }
    }
}

/// A warning, if a job cannot have all of its submitter's limits because this process's hard limits are lower.
pub(crate) fn shortfall(carried: &BTreeMap<String, Option<u64>>) -> Option<Warning> {
    let mut lowered = Vec::new();
    for (name, resource) in CARRIED_LIMITS {
        let Some(&wanted) = carried.get(name) else { continue };
        let Some(hard) = getrlimit(resource).maximum else { continue };
        if wanted.is_none_or(|wanted| wanted > hard) {
            let show =
                |limit: u64| if resource == Resource::Nofile { limit.to_string() } else { Size(limit).to_string() };
            lowered.push(format!("{name} is {} and not {}", show(hard), wanted.map_or("unlimited".to_owned(), show)));
        }
    }
    if lowered.is_empty() {
        return None;
    }
    let remedy = "raise the hard limit of the daemon that starts it, as with LimitMEMLOCK= in its systemd unit, and \
                  for a user unit also in user@.service";
    Some(Warning::new(WarningKind::Ulimit, format!("its ulimit for {}; {remedy}", lowered.join(", for "))))
}

/// Raises the carried limit on locked memory to this process's own. For RDMA, clusters allow more of that on their compute
/// nodes than on a login node.
pub(crate) fn keep_own_memlock(carried: &mut BTreeMap<String, Option<u64>>) {
    let own = getrlimit(Resource::Memlock).current;
    if let Some(wanted) = carried.get_mut("memlock") {
        *wanted = wanted.zip(own).map(|(wanted, own)| wanted.max(own));
    }
}

/// Undoes the limits, the affinity and the niceness that this process has inherited, as far as it may.
pub fn remove_inherited() {
    for (_, resource) in LIFTED_LIMITS {
        set_soft(resource, None);
    }
    let mut every_cpu = CpuSet::new();
    for cpu in 0..CpuSet::MAX_CPU {
        every_cpu.set(cpu);
    }
    // A sandbox may forbid this, and the jobs then keep the inherited affinity.
    let _ = sched_setaffinity(None, &every_cpu);
    if niceness() > 0 {
        // This needs a privilege. Without it, `remaining_restrictions` reports the niceness.
        let _ = setpriority_process(None, 0);
    }
}

/// Raises the limit on open files as far as it goes, and returns it.
pub fn allow_many_files() -> u64 {
    set_soft(Resource::Nofile, None);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// What still restricts this process and so its jobs, named by the commands that impose it.
pub fn remaining_restrictions() -> Vec<String> {
    let limited = LIFTED_LIMITS.iter().filter(|&&(_, resource)| getrlimit(resource).current.is_some());
    let mut restrictions: Vec<_> = limited.map(|(flag, _)| format!("ulimit -{flag}")).collect();
    if niceness() > 0 {
        restrictions.push(format!("nice {}", niceness()));
    }
    restrictions
}

/// Lowers the calling thread's priority below that of commands and job starts. On Linux, each thread has its own niceness.
pub fn lower_thread_priority() {
    // The thread works just as well at its old priority.
    let _ = setpriority_process(Some(rustix::thread::gettid()), niceness() + 5);
}

fn niceness() -> i32 {
    getpriority_process(None).unwrap_or(0)
}

/// Sets the soft limit as near to `soft` as the hard limit allows.
fn set_soft(resource: Resource, soft: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    // A soft limit within the hard one is refused only by a sandbox, and the old one then stays.
    let _ = setrlimit(resource, Rlimit { current: soft.into_iter().chain(maximum).min(), maximum });
}
