//! Steps that touch a job's files. These may take hours, or for ever on a mount that does not answer. So each runs on
//! a thread, while the supervisor says what it is at and looks out for a cancel.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SIGINT, SIGTERM, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use trainyard_model::sync::Assignment;
use trainyard_model::{WaitKind, WaitReason};

use super::Agent;
use crate::Notice;
use crate::launch::command;

/// A step that ends within this time is neither mentioned nor cancelled.
const QUICK: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(500);

static HAS_LEFT_ANY: AtomicBool = AtomicBool::new(false);

/// Whether a step has been left behind. Its thread lives on, so this process must not fork again.
pub(crate) fn has_left_any() -> bool {
    HAS_LEFT_ANY.load(Ordering::Relaxed)
}

pub(crate) struct SlowStep<'a> {
    pub(crate) agent: &'a Agent,
    pub(crate) describe: &'a dyn Fn() -> WaitReason,
    pub(crate) is_cancelled: &'a dyn Fn() -> bool,
    /// For so long after a cancel, the step may still end by itself.
    pub(crate) grace: Duration,
}

impl SlowStep<'_> {
    /// Gives nothing if the step has been left behind.
    pub(crate) fn run<T: Send + 'static>(self, step: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let step = Arc::new(Mutex::new(Some(step)));
        let take_step = move || step.lock().ok().and_then(|mut step| step.take()).map(|step| step());
        let (alive, ended) = mpsc::channel::<()>();
        let on_thread = take_step.clone();
        let spawned = thread::Builder::new().spawn(move || {
            let _alive = alive;
            on_thread()
        });
        // A host may be at its limit of threads.
        let Ok(thread) = spawned else { return take_step() };

        let (mut pause, mut told, mut cancelled_at) = (QUICK, None, None);
        while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            pause = POLL;
            let doing = Some((self.describe)());
            if doing != told {
                self.agent.tell(&Notice::SlowStep(doing.clone()));
                told = doing;
            }
            if (self.is_cancelled)() && cancelled_at.get_or_insert_with(Instant::now).elapsed() >= self.grace {
                break;
            }
        }
        if told.is_some() {
            self.agent.tell(&Notice::SlowStep(None));
        }
        let has_ended = ended.try_recv() == Err(mpsc::TryRecvError::Disconnected);
        HAS_LEFT_ANY.fetch_or(!has_ended, Ordering::Relaxed);
        has_ended.then(|| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).flatten()
    }
}

/// Gives nothing if a cancel has ended the wait for `step`.
pub(crate) fn before_start<T: Send + 'static>(
    agent: &Agent,
    assignment: &Assignment,
    is_cancelled: &dyn Fn() -> bool,
    step: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let describe = || looking_at(&command::cwd_before_start(assignment));
    // podman may be making a container, which nobody would then remove.
    let grace = if assignment.spec.image.is_some() { Duration::from_secs(30) } else { Duration::ZERO };
    SlowStep { agent, describe: &describe, is_cancelled, grace }.run(step)
}

/// For a step that should have taken no time.
pub(crate) fn looking_at(folder: &Path) -> WaitReason {
    let folder = folder.display();
    WaitReason::new(
        WaitKind::Files,
        format!("its files in {folder} are slow to read, as on a mount that hangs; cancel ends that"),
    )
}

/// Leaves the signal for whoever reads it.
pub(crate) fn is_stop_pending() -> bool {
    let stops = SigSet::from_iter([SIGTERM, SIGINT]);
    let is_readable =
        |signals: SignalFd| poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO);
    SignalFd::with_flags(&stops, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC).and_then(is_readable) == Ok(1)
}
