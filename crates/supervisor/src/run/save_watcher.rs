//! Watching a job's checkpoints as they are written, so that a stop can wait for the next.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use trainyard_model::saves::{SavePhase, Saves};

use super::job::PreparedJob;
use crate::files::checkpoints::{self, CheckpointVersion};
use crate::folder::{Folder, SAVES_FILE};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A look at thousands of files, or over a network, is followed by a rest that is this many times as long.
const REST_PER_LOOK: u32 = 100;
const LONGEST_REST: Duration = Duration::from_secs(10);
/// The agent has this long to see that the job has just saved.
const JUST_SAVED_TIME: Duration = Duration::from_millis(1200);
/// A checkpoint that is not whole and has not changed for this long has been given up.
const LONGEST_PAUSE_IN_WRITING: Duration = Duration::from_mins(1);
/// A save may pause between its files. So it is over only after a quiet time of this part of the work before it.
const QUIET_PART: u32 = 50;
const LONGEST_QUIET_TIME: Duration = Duration::from_secs(10);
/// The interval is the longest of this many, since one save may be seen as several: `last.ckpt`, and then `best.ckpt`.
const INTERVALS_KEPT: usize = 3;
/// The file is overwritten in place, so that a full disk does not matter.
const SAVES_FILE_LENGTH: usize = 128;

/// The watching runs on a thread, since a slow filesystem must not keep the supervisor from the job's output and limits.
pub(super) struct SaveWatcher {
    saves: Arc<Mutex<Saves>>,
    /// Dropping this ends the thread.
    _stop: mpsc::Sender<()>,
}

impl SaveWatcher {
    /// Returns `None` for a job without `checkpoint`, and if no thread or file is to be had.
    pub(super) fn start(
        folder: &Folder,
        job: &Arc<PreparedJob>,
        started: Instant,
        earlier_interval: Option<trainyard_model::Duration>,
    ) -> Option<Self> {
        let glob = job.spec.checkpoint.clone()?;
        let file = folder.create_file(SAVES_FILE).ok()?;
        let mut tracker = SaveTracker::new(earlier_interval.map(Duration::from));
        let saves = Arc::new(Mutex::new(Saves::default()));
        let (stop, stopped) = mpsc::channel::<()>();
        let shared = Arc::clone(&saves);
        let owner = job.owner.clone();
        let mut files = job.files.clone();
        let watch = move || {
            let mut rest = POLL_INTERVAL;
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                files.read_evidence();
                let newest = checkpoints::newer_version(&files, &glob, tracker.settled.as_ref());
                let seen = tracker.see(newest, started.elapsed());
                if std::mem::replace(&mut *shared.lock().unwrap_or_else(PoisonError::into_inner), seen) != seen {
                    // Without the file, no stop by the server waits for this job.
                    let _ = publish(&file, &seen);
                }
                rest = (began.elapsed() * REST_PER_LOOK).clamp(POLL_INTERVAL, LONGEST_REST);
                if seen.phase != SavePhase::Working {
                    rest = POLL_INTERVAL.max(began.elapsed());
                }
            }
        };
        std::thread::Builder::new().spawn(move || owner.with_rights(watch)).ok()?;
        Some(Self { saves, _stop: stop })
    }

    pub(super) fn saves(&self) -> Saves {
        *self.saves.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn publish(file: &File, saves: &Saves) -> io::Result<()> {
    file.write_all_at(format!("{:<SAVES_FILE_LENGTH$}", serde_json::to_string(saves)?).as_bytes(), 0)
}

/// Tells saves from what the newest checkpoint looks like at each poll. Times count from the job's start.
struct SaveTracker {
    /// The checkpoint of the last save.
    settled: Option<CheckpointVersion>,
    unfinished: Option<UnfinishedSave>,
    last_save: Option<Duration>,
    /// The first is an earlier attempt's, or else the time until the first save.
    intervals: Vec<Duration>,
}

struct UnfinishedSave {
    newest: CheckpointVersion,
    began: Duration,
    changed: Duration,
}

impl SaveTracker {
    fn new(earlier_interval: Option<Duration>) -> Self {
        Self { settled: None, unfinished: None, last_save: None, intervals: Vec::from_iter(earlier_interval) }
    }

    /// `newest` is absent unless the job has written a checkpoint since its last save.
    fn see(&mut self, newest: Option<CheckpointVersion>, now: Duration) -> Saves {
        match (newest, self.unfinished.take()) {
            (None, _) => {}
            (Some(newest), None) => self.unfinished = Some(UnfinishedSave { newest, began: now, changed: now }),
            (Some(newest), Some(save)) if self.is_over(&save, &newest, now) => self.record_save(newest, now),
            (Some(newest), Some(save)) if newest == save.newest => self.unfinished = Some(save),
            (Some(newest), Some(save)) => self.unfinished = Some(UnfinishedSave { newest, changed: now, ..save }),
        }
        let is_writing = self.unfinished.as_ref().is_some_and(|save| now < save.changed + LONGEST_PAUSE_IN_WRITING);
        let phase = match self.last_save {
            _ if is_writing => SavePhase::Writing,
            Some(at) if now < at + JUST_SAVED_TIME => SavePhase::JustSaved,
            _ => SavePhase::Working,
        };
        Saves {
            last: self.last_save.map(Into::into),
            interval: self.intervals.iter().max().map(|&it| it.into()),
            phase,
        }
    }

    /// A format that we do not know always looks whole, so the files also have to be at rest.
    fn is_over(&self, save: &UnfinishedSave, newest: &CheckpointVersion, now: Duration) -> bool {
        let work = save.began.saturating_sub(self.last_save.unwrap_or_default());
        let is_at_rest = *newest == save.newest && now >= save.changed + (work / QUIET_PART).min(LONGEST_QUIET_TIME);
        // A job that saves all the time is never at rest, and any moment is as good as another.
        let is_growing = newest.path == save.newest.path && newest.length > save.newest.length;
        let saves_all_the_time = now > save.began + work + JUST_SAVED_TIME && !is_growing;
        newest.is_whole && (is_at_rest || saves_all_the_time)
    }

    fn record_save(&mut self, checkpoint: CheckpointVersion, now: Duration) {
        match self.last_save.replace(now) {
            Some(previous) => self.intervals.push(now.saturating_sub(previous)),
            None if self.intervals.is_empty() => self.intervals.push(now),
            None => {}
        }
        self.intervals.drain(..self.intervals.len().saturating_sub(INTERVALS_KEPT));
        self.settled = Some(checkpoint);
    }
}

#[cfg(test)]
mod tests {
    use SavePhase::{JustSaved, Working, Writing};

    use super::*;

    /// A poll's second, and the name, the length and the state of the newest checkpoint. Last comes the second in which
    /// a file beside that was written.
    type Poll<'a> = (u64, &'a str, u64, bool, i64);

    fn play(polls: &[Poll<'_>]) -> Vec<Saves> {
        let mut tracker = SaveTracker::new(None);
        let see = |&(second, name, length, is_whole, other): &Poll<'_>| {
            let others_written_at = Some((other, 0));
            let newest =
                CheckpointVersion { path: name.into(), written_at: (0, 0), length, is_whole, others_written_at };
            let is_new = tracker.settled.as_ref() != Some(&newest);
            tracker.see(is_new.then_some(newest), Duration::from_secs(second))
        };
        polls.iter().map(see).collect()
    }

    fn phases(polls: &[Poll<'_>]) -> Vec<SavePhase> {
        play(polls).into_iter().map(|saves| saves.phase).collect()
    }

    #[test]
    fn a_checkpoint_counts_once_it_is_whole_and_has_stopped_growing() {
        let polls = [
            (7, "a", 1, false, 0),
            (8, "a", 1, false, 0),
            (9, "a", 5, true, 0),
            (10, "a", 5, true, 0),
            (12, "a", 5, true, 0),
        ];
        assert_eq!(phases(&polls), [Writing, Writing, Writing, JustSaved, Working]);
        let given_up = [(1, "a", 1, false, 0), (30, "a", 1, false, 0), (70, "a", 1, false, 0)];
        assert_eq!(phases(&given_up), [Writing, Writing, Working]);
    }

    #[test]
    fn a_save_goes_on_through_a_pause_and_through_further_files() {
        let polls = [
            (600, "last", 5, true, 600),
            (603, "last", 5, true, 600),
            (606, "other", 1, true, 606),
            (612, "other", 1, true, 612),
            (620, "other", 1, true, 612),
            (622, "other", 1, true, 612),
        ];
        assert_eq!(phases(&polls), [Writing, Writing, Writing, Writing, Writing, JustSaved]);
    }

    #[test]
    fn a_job_that_saves_between_any_two_polls_is_not_writing_for_ever() {
        let polls = [(1, "a", 5, true, 0), (2, "b", 5, true, 0), (3, "c", 5, true, 0), (4, "d", 5, true, 0)];
        assert_eq!(phases(&polls), [Writing, Writing, Writing, JustSaved]);
    }

    #[test]
    fn two_saves_in_quick_succession_do_not_shorten_the_interval() {
        let saves = [(100, "last1"), (110, "best1"), (200, "last2"), (210, "best2")];
        let polls: Vec<_> =
            saves.iter().flat_map(|&(at, name)| [(at - 3, name, 5, true, 0), (at, name, 5, true, 0)]).collect();
        assert_eq!(play(&polls).last().unwrap().interval, Some(Duration::from_secs(90).into()));
    }
}
