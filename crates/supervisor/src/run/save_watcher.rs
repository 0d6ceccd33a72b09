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
const LONGEST_PAUSE_IN_WRITING: Duration = Duration::from_secs(60);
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
                let newest = checkpoints::newest_version(&files, &glob, tracker.settled.as_ref());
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
    /// The checkpoint that is being written, and when it last changed.
    unfinished: Option<(CheckpointVersion, Duration)>,
    last_save: Option<Duration>,
    /// The first is an earlier attempt's, or else the time until the first save.
    intervals: Vec<Duration>,
}

impl SaveTracker {
    fn new(earlier_interval: Option<Duration>) -> Self {
        Self { settled: None, unfinished: None, last_save: None, intervals: Vec::from_iter(earlier_interval) }
    }

    fn see(&mut self, newest: Option<CheckpointVersion>, now: Duration) -> Saves {
        match (newest.filter(|newest| self.settled.as_ref() != Some(newest)), self.unfinished.take()) {
            (None, _) => {}
            // A format that we do not know always looks whole, so a checkpoint counts only once it has stopped growing.
            (Some(newest), Some((before, _))) if newest.is_whole && !newest.has_grown_from(&before) => {
                self.record_save(newest, now);
            }
            (Some(newest), Some((before, changed_at))) if newest == before => {
                self.unfinished = Some((newest, changed_at))
            }
            (Some(newest), _) => self.unfinished = Some((newest, now)),
        }
        let is_writing = self.unfinished.as_ref().is_some_and(|(_, at)| now < *at + LONGEST_PAUSE_IN_WRITING);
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
    use super::*;

    /// Each poll has its second, and the name, the length and the state of the newest checkpoint.
    fn play(polls: &[(u64, &str, u64, bool)]) -> Vec<(SavePhase, Option<u64>)> {
        let mut tracker = SaveTracker::new(None);
        let see = |&(second, name, length, is_whole): &(u64, &str, u64, bool)| {
            let newest = CheckpointVersion { path: name.into(), written_at: (0, 0), length, is_whole };
            let saves = tracker.see(Some(newest), Duration::from_secs(second));
            (saves.phase, saves.interval.map(|it| it.as_millis() / 1000))
        };
        polls.iter().map(see).collect()
    }

    #[test]
    fn a_checkpoint_counts_once_it_is_whole_and_has_stopped_growing() {
        use SavePhase::{JustSaved, Working, Writing};
        let polls = [(7, "a", 1, false), (8, "a", 1, false), (9, "a", 5, true), (10, "a", 5, true), (12, "a", 5, true)];
        assert_eq!(
            play(&polls),
            [(Writing, None), (Writing, None), (Writing, None), (JustSaved, Some(10)), (Working, Some(10))]
        );
        let given_up = [(1, "a", 1, false), (30, "a", 1, false), (70, "a", 1, false)];
        assert_eq!(play(&given_up).last(), Some(&(Working, None)));
    }

    #[test]
    fn a_job_that_saves_between_any_two_polls_is_not_writing_for_ever() {
        assert_eq!(play(&[(1, "a", 5, true), (2, "b", 5, true)])[1].0, SavePhase::JustSaved);
    }

    #[test]
    fn two_files_of_one_save_do_not_shorten_the_interval() {
        let saves = [(100, "last1"), (103, "best1"), (200, "last2"), (203, "best2")];
        let polls: Vec<_> =
            saves.iter().flat_map(|&(at, name)| [(at - 1, name, 5, true), (at, name, 5, true)]).collect();
        assert_eq!(play(&polls).last().unwrap().1, Some(97));
    }
}
