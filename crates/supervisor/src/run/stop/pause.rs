//! Pausing a launcher such as torchrun, so that it does not kill the ranks that are still saving when the first has exited.

use trainyard_model::Signal;

use crate::linux::process::ProcessIdentity;

pub(super) const STOP: Signal = Signal(libc::SIGSTOP);

/// A launcher monitors its ranks on its main thread, and serves their store and passes on their output on other threads.
/// STOP would halt all of these, whereas ptrace can halt just one.
pub(super) struct PausedLauncher {
    identity: ProcessIdentity,
    is_traced: bool,
}

impl PausedLauncher {
    pub(super) fn new(identity: ProcessIdentity) -> Self {
        let is_traced =
            identity.is_alive() && trace(PtraceRequest::Seize, &identity) && trace(PtraceRequest::Interrupt, &identity);
        Self { identity, is_traced }
    }

    /// Where ptrace is forbidden, a launcher runs until a rank has exited, and is then stopped as a whole.
    pub(super) fn on_rank_exit(&self) {
        if !self.is_traced {
            self.identity.signal(STOP);
        }
    }

    /// Returns false if it has to be called again, because a thread that has yet to halt cannot be detached.
    pub(super) fn resume(&self) -> bool {
        self.identity.signal(Signal::CONT);
        !self.is_traced || trace(PtraceRequest::Detach, &self.identity) || !self.identity.is_alive()
    }
}

#[derive(Clone, Copy)]
enum PtraceRequest {
    Seize,
    Interrupt,
    Detach,
}

#[expect(unsafe_code)]
fn trace(request: PtraceRequest, process: &ProcessIdentity) -> bool {
    let request = match request {
        PtraceRequest::Seize => libc::PTRACE_SEIZE,
        PtraceRequest::Interrupt => libc::PTRACE_INTERRUPT,
        PtraceRequest::Detach => libc::PTRACE_DETACH,
    };
    let null = std::ptr::null_mut::<libc::c_void>();
    // SAFETY: none of these requests reads or writes memory.
    unsafe { libc::ptrace(request, process.pid, null, null) == 0 }
}
