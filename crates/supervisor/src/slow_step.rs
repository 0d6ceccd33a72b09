//! Running a step that touches a job's files. Such a step may take hours, or forever on a mount that hangs.
//!
//! So it runs on a thread. After two seconds the supervisor tells the agent what it is doing, and at a cancel it abandons
//! that thread.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use trainyard_model::sync::Assignment;
use trainyard_model::{WaitKind, WaitReason};

use crate::launch::command;
use crate::notice::{AgentSocket, Notice};

/// A step that ends within this time is neither reported nor cancelled.
const SLOW_STEP_THRESHOLD: Duration = Duration::from_secs(2);
const SLOW_STEP_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// podman may be creating a container, which nobody would remove if the step were abandoned at once.
const CONTAINER_STEP_GRACE: Duration = Duration::from_secs(30);

static HAS_ABANDONED_THREAD: AtomicBool = AtomicBool::new(false);

/// Whether a step has been abandoned. Its thread lives on, so this process must not fork again.
pub(crate) fn has_abandoned_thread() -> bool {
    HAS_ABANDONED_THREAD.load(Ordering::Relaxed)
}

pub(crate) struct SlowStep<'a> {
    pub(crate) agent: &'a AgentSocket,
    pub(crate) describe: &'a dyn Fn() -> WaitReason,
    pub(crate) is_cancelled: &'a dyn Fn() -> bool,
    /// How long the step may still run after a cancel.
    pub(crate) grace: Duration,
}

impl SlowStep<'_> {
    /// Returns `None` if the step has been abandoned.
    pub(crate) fn run<T: Send + 'static>(self, step: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        // The step is shared with the thread, so that it can still run here if the host is at its limit of threads.
        let step = Arc::new(Mutex::new(Some(step)));
        let run_once = move || {
            let step = step.lock().ok()?.take()?;
            Some(step())
        };
        let run_on_thread = run_once.clone();
        let (running, ended) = mpsc::channel::<()>();
        let spawned = thread::Builder::new().spawn(move || {
            let _running = running;
            run_on_thread()
        });
        let Ok(thread) = spawned else { return run_once() };

        self.wait_for_end_or_cancel(&ended);
        if ended.try_recv() != Err(mpsc::TryRecvError::Disconnected) {
            HAS_ABANDONED_THREAD.store(true, Ordering::Relaxed);
            return None;
        }
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn wait_for_end_or_cancel(&self, ended: &Receiver<()>) {
        let mut timeout = SLOW_STEP_THRESHOLD;
        let mut reported = None;
        let mut cancelled_at = None;
        while ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            timeout = SLOW_STEP_POLL_INTERVAL;
            let reason = Some((self.describe)());
            if reason != reported {
                self.agent.send(&Notice::SlowStep(reason.clone()));
                reported = reason;
            }
            if (self.is_cancelled)() && cancelled_at.get_or_insert_with(Instant::now).elapsed() >= self.grace {
                break;
            }
        }
        if reported.is_some() {
            self.agent.send(&Notice::SlowStep(None));
        }
    }
}

/// Runs a step around the job's start that should take no time. Returns `None` if a cancel has made us abandon it.
pub(crate) fn before_start<T: Send + 'static>(
    agent: &AgentSocket,
    assignment: &Assignment,
    is_cancelled: &dyn Fn() -> bool,
    step: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let describe = || slow_folder_reason(&command::cwd_before_start(assignment));
    let grace = if assignment.spec.image.is_some() { CONTAINER_STEP_GRACE } else { Duration::ZERO };
    SlowStep { agent, describe: &describe, is_cancelled, grace }.run(step)
}

pub(crate) fn slow_folder_reason(folder: &Path) -> WaitReason {
    let summary =
        format!("its files in {} are slow to read, as on a mount that hangs; cancel ends that", folder.display());
    WaitReason::new(WaitKind::Files, summary)
}

/// Runs a step that the job can do without. It is abandoned as soon as it counts as slow, and the agent is not told.
pub(crate) fn or_abandon<T: Send + 'static>(step: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let describe = || WaitReason::new(WaitKind::Processes, "");
    SlowStep { agent: &AgentSocket::ABSENT, describe: &describe, is_cancelled: &|| true, grace: Duration::ZERO }
        .run(step)
}
