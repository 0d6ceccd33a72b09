//! The signals that a supervisor acts on. It blocks them all, and reads them from a signalfd.
//!
//! TERM and INT ask it to stop the job. CHLD tells it that a child has exited, and CONT that the job's `setup` is over.
//! USR1 is a cluster's warning that the allocation is about to end, and USR2 says that the time limit has changed.

use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SIGCHLD, SIGCONT, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub(crate) fn open() -> io::Result<SignalFd> {
    let signals = SigSet::from_iter([SIGCHLD, SIGTERM, SIGINT, SIGCONT, SIGUSR1, SIGUSR2]);
    Ok(SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

/// Consumes all pending signals, and returns whether one of them asks for a stop.
pub(crate) fn take_stop_request(signals: &SignalFd) -> io::Result<bool> {
    let mut is_requested = false;
    while let Some(info) = signals.read_signal()? {
        is_requested |= [libc::SIGTERM, libc::SIGINT].contains(&info.ssi_signo.cast_signed());
    }
    Ok(is_requested)
}

/// Whether a stop has been requested. The signal stays pending for whoever reads it later.
pub(crate) fn is_stop_pending() -> bool {
    let stops = SigSet::from_iter([SIGTERM, SIGINT]);
    let Ok(signals) = SignalFd::with_flags(&stops, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC) else {
        return false;
    };
    poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

/// What has ended a [`wait`]. At the deadline, nothing is set.
pub(crate) struct Readiness<const N: usize> {
    pub(crate) has_signal: bool,
    /// Whether each of the pipes can be read.
    pub(crate) pipes: [bool; N],
}

/// Sleeps until there is a signal, one of the `pipes` can be read, or the `deadline` has come.
pub(crate) fn wait<const N: usize>(
    signals: &SignalFd,
    pipes: [Option<&PipeReader>; N],
    deadline: Option<Instant>,
) -> io::Result<Readiness<N>> {
    let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
        // poll counts in milliseconds, and must not return before the deadline.
        let rounded_up = deadline.saturating_duration_since(Instant::now()) + Duration::from_micros(999);
        PollTimeout::try_from(rounded_up).unwrap_or(PollTimeout::MAX)
    });
    let sources = [signals.as_fd()].into_iter().chain(pipes.into_iter().flatten().map(AsFd::as_fd));
    let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    match poll(&mut sources, timeout) {
        Ok(_) | Err(nix::Error::EINTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut ready = sources.iter().map(|source| source.any().unwrap_or(false));
    let has_signal = ready.next() == Some(true);
    Ok(Readiness { has_signal, pipes: pipes.map(|pipe| pipe.is_some() && ready.next() == Some(true)) })
}
