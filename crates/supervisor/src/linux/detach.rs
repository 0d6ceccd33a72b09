//! Detaching a long-lived process from whoever happened to start it.

use std::{fs, io};

use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::unistd::{self, ForkResult};

/// Leaves the caller's terminal, working folder, descriptors and signal settings. Call this before opening any file.
#[expect(unsafe_code)]
pub fn from_caller() -> io::Result<()> {
    // This fails only if the process leads a group already.
    let _ = unistd::setsid();
    std::env::set_current_dir("/")?;

    let names = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let inherited: Vec<i32> = names.filter_map(|name| name.parse().ok()).filter(|&fd| fd > 2).collect();
    for fd in inherited {
        // SAFETY: nothing in this process owns a descriptor above 2 yet. That of the listing is closed already.
        unsafe { libc::close(fd) };
    }

    // Rust ignores PIPE on purpose, and restores it for child processes.
    for signal in Signal::iterator().filter(|signal| *signal != Signal::SIGPIPE) {
        // SAFETY: no handler is installed. It fails for KILL and STOP, which need no reset.
        let _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Forks and continues in the orphaned child, which the caller need not reap. Call this before starting any thread.
#[expect(unsafe_code)]
pub fn from_parent() -> io::Result<()> {
    // SAFETY: the process has one thread, so the child's memory is consistent.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { .. } => std::process::exit(0),
        ForkResult::Child => Ok(()),
    }
}
