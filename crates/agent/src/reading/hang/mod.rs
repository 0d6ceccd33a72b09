//! Asking an attempt's supervisor where the processes of its stalled job stand, and putting the answer into words.

mod place;
mod summary;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use trainyard_model::hang::Hang;
use trainyard_model::job::{Exit, StopCause};
use trainyard_model::redact::Redactor;
use trainyard_supervisor::Folder;

/// A new stall's warning waits this long for its explanation, so that the notification has both.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(6);
/// The processes of a job that stays stalled are looked at again this often.
const REFRESH_INTERVAL: Duration = Duration::from_mins(2);
/// A cancel or a collective's timeout makes a hung job print, which ends its stall. So a stall also explains a failure
/// that comes this much later.
const LAST_WORDS: Duration = Duration::from_mins(1);

pub(super) struct HangReader {
    folder: PathBuf,
    redactor: Redactor,
    stall: Option<Stall>,
    /// The latest answer, and when the job was last seen in the stall that it is about.
    latest: Option<(Arc<Hang>, Instant)>,
}

struct Stall {
    noticed_at: Instant,
    asked_at: Instant,
    awaits_answer: bool,
}

impl HangReader {
    pub(super) fn new(folder: PathBuf, redactor: Redactor) -> Self {
        Self { folder, redactor, stall: None, latest: None }
    }

    /// Returns the explanation of the present stall, once there is one.
    pub(super) fn follow(&mut self, is_stalled: bool, now: Instant) -> Option<Arc<Hang>> {
        if !is_stalled {
            self.stall = None;
            return None;
        }
        if self.stall.is_none() {
            self.latest = None;
        }
        let stall = match &mut self.stall {
            Some(stall) if now < stall.asked_at + REFRESH_INTERVAL => stall,
            stall => {
                let noticed_at = stall.as_ref().map_or(now, |stall| stall.noticed_at);
                stall.insert(Stall { noticed_at, asked_at: now, awaits_answer: ask(&self.folder) })
            }
        };
        if stall.awaits_answer
            && let Some(answer) = Folder::open(&self.folder).ok().and_then(|folder| folder.requested_hang())
        {
            stall.awaits_answer = false;
            self.latest = Some((explained(answer, &self.redactor), now));
        }
        let (hang, seen_at) = self.latest.as_mut()?;
        *seen_at = now;
        Some(Arc::clone(hang))
    }

    /// Whether a stall has just been noticed, and its explanation may be about to come.
    pub(super) fn is_pending(&self, now: Instant) -> bool {
        let is_new = |stall: &Stall| stall.awaits_answer && now < stall.noticed_at + ANSWER_TIMEOUT;
        self.latest.is_none() && self.stall.as_ref().is_some_and(is_new)
    }

    /// Returns what stays on the record of an attempt that has ended. `exit` is `None` if it was lost.
    pub(super) fn at_end(&self, exit: Option<&Exit>, now: Instant) -> Option<Arc<Hang>> {
        if exit.is_some_and(|exit| exit.failure().is_none()) {
            return None;
        }
        if exit.is_some_and(|exit| matches!(exit.stop, Some(StopCause::Stalled(_))))
            && let Some(hang) = Folder::open(&self.folder).ok().and_then(|folder| folder.hang_at_stop())
        {
            return Some(explained(hang, &self.redactor));
        }
        let (hang, seen_at) = self.latest.as_ref()?;
        (self.stall.is_some() || now < *seen_at + LAST_WORDS).then(|| Arc::clone(hang))
    }
}

/// Returns whether the request has been left.
fn ask(folder: &Path) -> bool {
    let asked = Folder::open(folder).and_then(|folder| folder.request_hang());
    asked.inspect_err(|error| tracing::debug!("cannot ask for the stacks: {error}")).is_ok()
}

/// Secrets are hidden first, since the summary shortens paths.
fn explained(hang: Hang, redactor: &Redactor) -> Arc<Hang> {
    let hang = redactor.redact(hang).into_inner();
    Arc::new(Hang { summary: summary::lines(&hang), ..hang })
}
