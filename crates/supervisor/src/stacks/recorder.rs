//! When the supervisor looks at the job's processes.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::capture::Inspector;
use crate::folder::Folder;
use crate::linux::owner::Owner;
use crate::run::stop::ProcessScope;

/// The request is polled for, since inotify does not see what another host writes.
const REQUEST_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A look that cannot be made or written, as on a full disk, leaves a stall unexplained and changes nothing else.
pub(crate) struct HangRecorder<'a> {
    folder: &'a Folder,
    inspector: Arc<Inspector>,
    next_poll: Instant,
    /// A request is answered on a thread, so that the job's output keeps being drained.
    answering: Option<JoinHandle<()>>,
    /// The beginning of the last silence that has been recorded for a stop.
    recorded_silence: Option<Instant>,
}

impl<'a> HangRecorder<'a> {
    pub(crate) fn new(folder: &'a Folder, owner: Owner, scope: ProcessScope) -> Self {
        Self {
            folder,
            inspector: Arc::new(Inspector::new(owner, scope)),
            next_poll: Instant::now() + REQUEST_POLL_INTERVAL,
            answering: None,
            recorded_silence: None,
        }
    }

    /// The earlier of `deadline` and the time at which [`Self::answer_request`] is due.
    pub(crate) fn next_poll_or(&self, deadline: Option<Instant>) -> Instant {
        deadline.map_or(self.next_poll, |deadline| deadline.min(self.next_poll))
    }

    pub(crate) fn answer_request(&mut self) {
        let now = Instant::now();
        if now < self.next_poll {
            return;
        }
        self.next_poll = now + REQUEST_POLL_INTERVAL;
        if !self.answering.as_ref().is_none_or(JoinHandle::is_finished) || !self.folder.take_hang_request() {
            return;
        }
        let Ok(folder) = self.folder.reopen() else { return };
        let inspector = Arc::clone(&self.inspector);
        let answer = move || drop(folder.write_requested_hang(&inspector.capture()));
        self.answering = thread::Builder::new().spawn(answer).ok();
    }

    /// Records the hang of a job that has been silent since `silent_since`, unless that has been done. Returns whether it
    /// has looked. The job may have gone on or exited meanwhile, so the caller has to decide about the stop anew.
    pub(crate) fn record_before_stop(&mut self, silent_since: Instant) -> bool {
        if self.recorded_silence.replace(silent_since) == Some(silent_since) {
            return false;
        }
        self.wait_for_answer();
        let _ = self.folder.write_hang_at_stop(&self.inspector.capture());
        true
    }

    fn wait_for_answer(&mut self) {
        if let Some(thread) = self.answering.take() {
            let _ = thread.join();
        }
    }
}

/// A supervisor that takes another attempt has to have a single thread.
impl Drop for HangRecorder<'_> {
    fn drop(&mut self) {
        self.wait_for_answer();
    }
}
