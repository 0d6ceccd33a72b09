//! Holding back the stop signal while the job writes a checkpoint, which may be its only one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use trainyard_model::job::StopCause;
use trainyard_project::record::is_weights;

use crate::linux::process::Process;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A save may have no file open for a moment between two of its files.
const QUIET_TIME: Duration = Duration::from_millis(300);

pub(crate) struct HeldStop {
    pub(crate) cause: StopCause,
    /// The grace period counts from here.
    pub(crate) since: Instant,
    last_write_seen: Instant,
    pub(crate) next_poll: Instant,
}

impl HeldStop {
    /// Returns `None` unless the job is writing. `is_seen_writing` says what the watch on its checkpoints knows.
    pub(crate) fn begin(cause: StopCause, now: Instant, is_seen_writing: bool) -> Option<Self> {
        let hold = Self { cause, since: now, last_write_seen: now, next_poll: now + POLL_INTERVAL };
        (is_seen_writing || has_weights_open()).then_some(hold)
    }

    pub(crate) fn is_over(&mut self, now: Instant, longest: Duration, is_seen_writing: bool) -> bool {
        if is_seen_writing || has_weights_open() {
            self.last_write_seen = now;
        }
        self.next_poll = now + POLL_INTERVAL;
        now >= (self.last_write_seen + QUIET_TIME).min(self.since + longest)
    }
}

/// This needs no `checkpoint` glob. It reads only `/proc`, so a mount that hangs cannot hold it up.
fn has_weights_open() -> bool {
    Process::descendants().iter().any(|process| {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", process.identity.pid)).into_iter().flatten().flatten();
        descriptors
            .map(|entry| entry.path())
            .any(|link| fs::read_link(&link).is_ok_and(|file| is_weights(&file)) && is_write_only(&link))
    })
}

/// The mode of a link in `/proc/PID/fd` tells how its file was opened. A data set that is mapped is open for reading too.
fn is_write_only(link: &Path) -> bool {
    fs::symlink_metadata(link).is_ok_and(|metadata| metadata.mode() & 0o600 == 0o200)
}
