//! Resource limits, priority and CPU affinity. Children inherit them, so those of whichever shell first started the
//! daemon would otherwise bind every job after it.

use std::collections::BTreeMap;

use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use trainyard_model::{Size, Warning, WarningKind};
use trainyard_platform::CARRIED_LIMITS;

/// Those that would end a long training, each with its `ulimit` flag.
const LIFTED: [(char, Resource); 4] =
    [('t', Resource::Cpu), ('v', Resource::As), ('d', Resource::Data), ('f', Resource::Fsize)];

pub(crate) fn apply(carried: &BTreeMap<String, Option<u64>>) {
    for (name, resource) in CARRIED_LIMITS {
        carried.get(name).inspect(|&&soft| set_soft(resource, soft));
    }
}

/// A warning if a job cannot have all of its submitter's limits, since this process's hard limits are lower.
pub(crate) fn shortfall(carried: &BTreeMap<String, Option<u64>>) -> Option<Warning> {
    let lowered = |&(name, resource): &(&str, Resource)| {
        let (wanted, most) = (*carried.get(name)?, getrlimit(resource).maximum?);
        let show = |limit: u64| if resource == Resource::Nofile { limit.to_string() } else { Size(limit).to_string() };
        let is_lower = wanted.is_none_or(|wanted| wanted > most);
        is_lower.then(|| format!("{name} is {} and not {}", show(most), wanted.map_or("unlimited".to_owned(), show)))
    };
    let lowered: Vec<_> = CARRIED_LIMITS.iter().filter_map(lowered).collect();
    let remedy = "raise the hard limit of the daemon that starts it, as with LimitMEMLOCK= in its systemd unit, and \
        for a user unit also in user@.service";
    (!lowered.is_empty())
        .then(|| Warning::new(WarningKind::Ulimit, format!("its ulimit for {}; {remedy}", lowered.join(", for "))))
}

/// Clusters allow more locked memory on their compute nodes than on a login node, for RDMA.
pub(crate) fn keep_own_memlock(carried: &mut BTreeMap<String, Option<u64>>) {
    let own = getrlimit(Resource::Memlock).current;
    if let Some(wanted) = carried.get_mut("memlock") {
        *wanted = wanted.zip(own).map(|(wanted, own)| wanted.max(own));
    }
}

/// Undoes what can be undone.
pub fn lift() {
    LIFTED.iter().for_each(|&(_, resource)| set_soft(resource, None));
    let mut every_cpu = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| every_cpu.set(cpu));
    let _ = sched_setaffinity(None, &every_cpu);
    if niceness() > 0 {
        let _ = setpriority_process(None, 0);
    }
}

/// Raises the limit on open files as far as it goes, and gives it.
pub fn allow_many_files() -> u64 {
    set_soft(Resource::Nofile, None);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// What binds this process and so its jobs, in the words of the commands that impose it.
pub fn binding() -> Vec<String> {
    let limited = LIFTED.iter().filter(|&&(_, resource)| getrlimit(resource).current.is_some());
    let nice = (niceness() > 0).then(|| format!("nice {}", niceness()));
    limited.map(|(flag, _)| format!("ulimit -{flag}")).chain(nice).collect()
}

/// Lets the calling thread give way to commands and to the starts of jobs. On Linux, each thread has its own niceness.
pub fn give_way() {
    let _ = setpriority_process(Some(rustix::thread::gettid()), niceness() + 5);
}

fn niceness() -> i32 {
    getpriority_process(None).unwrap_or(0)
}

/// As near to `soft` as the hard limit allows.
fn set_soft(resource: Resource, soft: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    let _ = setrlimit(resource, Rlimit { current: soft.into_iter().chain(maximum).min(), maximum });
}
