//! What the kernel has counted of the job's processes.

use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::sys::time::{TimeVal, TimeValLike};
use trainyard_model::job::Usage;

use super::cgroup::Cgroup;

/// Gives a child that has ended with its status, and adds what it has used to `total`. Every process of a job is reaped
/// by the supervisor or by another of them, so this covers them all. It is an error if there is no child.
#[expect(unsafe_code, clippy::cast_precision_loss)]
pub(crate) fn reap(total: &mut Usage) -> nix::Result<Option<(i32, ExitStatus)>> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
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
