//! What the kernel has counted of the job's processes.

use std::fs;
use std::path::PathBuf;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use trainyard_model::job::Usage;

use crate::cgroup::Cgroup;

/// Every process of the job has been reaped by the supervisor or by another of them, so this covers them all.
#[expect(clippy::cast_precision_loss)]
pub(crate) fn of_children() -> Usage {
    let scaled = |count: i64, unit: u64| u64::try_from(count).unwrap_or(0) * unit;
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or_else(
        |_| Usage::default(),
        |usage| Usage {
            cpu_s: (usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1000.0,
            peak_memory: scaled(usage.max_rss(), 1024),
            bytes_read: scaled(usage.block_reads(), 512),
            bytes_written: scaled(usage.block_writes(), 512),
        },
    )
}

/// Counts the kills by the kernel's OOM killer in a memory cgroup, of version 1 or 2.
pub(crate) struct OomKills(PathBuf);

impl OomKills {
    /// In the first of these that has the controller.
    pub(crate) fn find<'a>(cgroups: impl IntoIterator<Item = &'a Cgroup>) -> Option<Self> {
        let mut files =
            cgroups.into_iter().flat_map(|it| ["memory.oom_control", "memory.events"].map(|file| it.0.join(file)));
        files.find(|file| file.exists()).map(Self)
    }

    pub(crate) fn count(&self) -> u64 {
        let text = fs::read_to_string(&self.0).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }
}
