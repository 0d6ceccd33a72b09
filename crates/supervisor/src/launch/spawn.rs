//! Starting a process inside a cgroup. Moving one there afterwards would leave it a moment to escape, and can stall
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

/// For a child: takes on the claim on the cards, the submitter's umask and limits, and the owner's ids.
pub(crate) fn become_job(assignment: &Assignment, owner: &Owner) -> io::Result<()> {
    // A sandbox may lack such locks. The supervisor's own lock on each card holds there too.
    let _ = lease::pass_on_gpus(&assignment.gpus, Access::of(&assignment.spec));
    if let Some(origin) = &assignment.origin {
        umask(Mode::from_bits_truncate(origin.umask));
        limits::apply(&origin.limits);
    }
    owner.assume()?;
    if assignment.local.is_external {
        // No agent will look for survivors there, and not every cluster does.
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?;
    }
    Ok(())
}

/// Returns the pid of the child, which first runs `prepare`. The caller must have a single thread.
#[expect(unsafe_code)]
pub(crate) fn spawn(
    mut command: Command,
    cgroup: Option<&File>,
    prepare: impl FnOnce() -> io::Result<()>,
) -> io::Result<i32> {
    // Closed by a successful exec; carries the error of any other.
    let (mut outcome, mut report) = io::pipe()?;
    let pid = fork(cgroup)?;
    if pid == 0 {
        let _ = SigSet::empty().thread_set_mask();
        let error = prepare().err().unwrap_or_else(|| command.exec());
        let _ = report.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        // SAFETY: ends the child without running the destructors of the parent's state.
        unsafe { libc::_exit(127) };
    }
    drop(report);
    // On a mount that does not answer, its exec hangs. It is then stopped as any job is.
    let mut sources = [PollFd::new(outcome.as_fd(), PollFlags::POLLIN)];
    if poll(&mut sources, EXEC_TIMEOUT_MS) == Ok(0) {
        return Ok(pid);
    }
    let mut errno = [0; 4];
    match outcome.read_exact(&mut errno) {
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
        // Linux before 5.7 and many containers refuse. The job then runs without a cgroup.
        if let Ok(pid @ 0..) = i32::try_from(pid) {
            return Ok(pid);
        }
    }
    // SAFETY: with one thread the child's memory is consistent.
    Ok(nix::errno::Errno::result(unsafe { libc::fork() })?)
}
