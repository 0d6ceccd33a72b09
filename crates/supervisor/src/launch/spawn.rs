//! Starting a process directly inside a cgroup. Moving it there afterwards would leave it a moment to escape, and can stall
//! for an RCU grace period of several milliseconds.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use trainyard_model::sync::Assignment;

use crate::linux::lease::{self, Access};
use crate::linux::limits;
use crate::linux::owner::Owner;

/// The kernel's `struct clone_args`.
#[derive(Default)]
#[repr(C, align(8))]
struct CloneArgs {
    flags: u64,
    pidfd_and_tids: [u64; 3],
    exit_signal: u64,
    stack_tls_and_set_tid: [u64; 5],
    cgroup: u64,
}

const EXEC_TIMEOUT_MS: u16 = 10_000;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Call this in the child. It takes the locks on the job's cards, the submitter's umask and limits, and the owner's ids.
pub(crate) fn become_job(assignment: &Assignment, owner: &Owner) -> io::Result<()> {
    // A sandbox may lack such locks. The supervisor's own lock on each card still holds there.
    let _ = lease::lock_gpus_for_job(&assignment.gpus, Access::of(&assignment.spec));
    if let Some(origin) = &assignment.origin {
        umask(Mode::from_bits_truncate(origin.umask));
        limits::apply(&origin.limits);
    }
    owner.switch_permanently()?;
    if assignment.local.is_external {
        // On a cluster no agent kills the survivors of a supervisor, and not every scheduler does.
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?;
    }
    Ok(())
}

/// Forks, runs `prepare` in the child, and executes `command`. Returns the child's pid. The caller must have one thread.
#[expect(unsafe_code)]
pub(crate) fn spawn(
    mut command: Command,
    cgroup: Option<&File>,
    prepare: impl FnOnce() -> io::Result<()>,
) -> io::Result<i32> {
    // A successful exec closes this pipe. After a failure, the child writes its errno to it.
    let (mut errno_reader, mut errno_writer) = io::pipe()?;
    let pid = fork(cgroup)?;
    if pid == 0 {
        // An empty mask is always valid.
        let _ = SigSet::empty().thread_set_mask();
        let error = match prepare() {
            Ok(()) => command.exec(),
            Err(error) => error,
        };
        // If the parent has stopped reading, it sees the exit code instead.
        let _ = errno_writer.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        // SAFETY: ends the child without running the destructors of the parent's state.
        unsafe { libc::_exit(127) };
    }
    drop(errno_writer);
    // On a mount that hangs, so does the exec. The child then counts as started, and can be stopped like any job.
    let mut sources = [PollFd::new(errno_reader.as_fd(), PollFlags::POLLIN)];
    if poll(&mut sources, EXEC_TIMEOUT_MS) == Ok(0) {
        return Ok(pid);
    }
    let mut errno = [0; 4];
    match errno_reader.read_exact(&mut errno) {
        Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))),
        Err(_) => Ok(pid),
    }
}

#[expect(unsafe_code)]
fn fork(cgroup: Option<&File>) -> io::Result<i32> {
    if let Some(cgroup) = cgroup {
        let arguments = CloneArgs {
            flags: CLONE_INTO_CGROUP,
            exit_signal: libc::SIGCHLD.cast_unsigned().into(),
            cgroup: cgroup.as_raw_fd().cast_unsigned().into(),
            ..CloneArgs::default()
        };
        // SAFETY: without CLONE_VM this is a fork, and with one thread the child's memory is consistent.
        let pid = unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of::<CloneArgs>()) };
        // Linux before 5.7 refuses this, and so do many containers. The job then runs without a cgroup.
        if let Ok(pid @ 0..) = i32::try_from(pid) {
            return Ok(pid);
        }
    }
    // SAFETY: with one thread the child's memory is consistent.
    Ok(nix::errno::Errno::result(unsafe { libc::fork() })?)
}
