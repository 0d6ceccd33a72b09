//! Keeping a trainer's ancestors from acting while it saves.

use trainyard_model::Signal;

use crate::linux::process::Identity;

pub(super) const STOP: Signal = Signal(libc::SIGSTOP);

/// A launcher looks after its ranks on its main thread, and serves their store and passes on their output on others.
/// STOP would halt all of these, whereas a tracer can halt one.
pub(super) struct PausedLauncher {
    identity: Identity,
    is_traced: bool,
}

impl PausedLauncher {
    pub(super) fn new(identity: Identity) -> Self {
        let is_traced = identity.is_alive() && trace(Request::Seize, &identity) && trace(Request::Interrupt, &identity);
        Self { identity, is_traced }
    }

    /// Where tracing is forbidden, a launcher runs until a rank has exited, and is then stopped as a whole.
    pub(super) fn note_exit_of_rank(&self) {
        if !self.is_traced {
            self.identity.signal(STOP);
        }
    }

    /// Says whether it is done: a thread that has yet to halt cannot be let go.
    pub(super) fn resume(&self) -> bool {
        self.identity.signal(Signal::CONT);
        !self.is_traced || trace(Request::Detach, &self.identity) || !self.identity.is_alive()
    }
}

#[derive(Clone, Copy)]
enum Request {
    Seize,
    Interrupt,
    Detach,
}

#[expect(unsafe_code)]
fn trace(request: Request, process: &Identity) -> bool {
    let request = match request {
        Request::Seize => libc::PTRACE_SEIZE,
        Request::Interrupt => libc::PTRACE_INTERRUPT,
        Request::Detach => libc::PTRACE_DETACH,
    };
    let null = std::ptr::null_mut::<libc::c_void>();
    // SAFETY: none of these requests reads or writes memory.
    unsafe { libc::ptrace(request, process.pid, null, null) == 0 }
}
