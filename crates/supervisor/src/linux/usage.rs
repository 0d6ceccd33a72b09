//! Reaping a job's processes, and reading what the kernel has counted for them.

use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::sys::time::{TimeVal, TimeValLike};
use trainyard_model::job::Usage;

use super::cgroup::Cgroup;

/// Reaps one child that has ended, if there is one, and adds what it has used to `total`. Every process of a job is reaped
/// by the supervisor or by one of the others, so the total covers them all. Fails if this process has no child left.
#[expect(unsafe_code, clippy::cast_precision_loss)]
pub(crate) fn reap(total: &mut Usage) -> nix::Result<Option<(i32, ExitStatus)>> {
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: both pointers are valid for writes, and all zeros is a valid `rusage`.
    let (pid, usage) =
        unsafe { (libc::wait4(-1, &raw mut status, libc::WNOHANG, usage.as_mut_ptr()), usage.assume_init()) };
    if Errno::result(pid)? == 0 {
        return Ok(None);
    }
    let scaled = |count: i64, unit: u64| u64::try_from(count).unwrap_or(0) * unit;
    let milliseconds = (TimeVal::from(usage.ru_utime) + TimeVal::from(usage.ru_stime)).num_milliseconds();
    total.cpu_s = (total.cpu_s * 1000.0 + milliseconds as f64).round() / 1000.0;
    total.peak_memory = total.peak_memory.max(scaled(usage.ru_maxrss, 1024));
    total.bytes_read += scaled(usage.ru_inblock, 512);
    total.bytes_written += scaled(usage.ru_oublock, 512);
    Ok(Some((pid, ExitStatus::from_raw(status))))
}

/// The counter of OOM kills in a memory cgroup, of v1 or v2.
pub(crate) struct OomKills(PathBuf);

impl OomKills {
    /// Takes the first of `cgroups` that has the memory controller.
    pub(crate) fn find<'a>(cgroups: impl IntoIterator<Item = &'a Cgroup>) -> Option<Self> {
        let mut files = cgroups
            .into_iter()
            .flat_map(|cgroup| ["memory.oom_control", "memory.events"].map(|file| cgroup.0.join(file)));
        files.find(|file| file.exists()).map(Self)
    }

    pub(crate) fn count(&self) -> u64 {
        let text = fs::read_to_string(&self.0).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }
}
