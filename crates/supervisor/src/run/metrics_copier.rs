//! Copying what a job appends to its own metrics files into the file `feed` in the attempt's folder, where the agent can
//! read it without the owner's rights: see [`trainyard_formats::feed`].

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use trainyard_formats::feed::{self, FeedEntryHeader, FeedEntryKind, MAX_PAYLOAD};

use crate::files::job_files::{JobFiles, bytes_before};
use crate::files::metrics::{is_event_file, is_metrics_file};
use crate::files::trainer_state::{TrainerHistory, is_trainer_state};
use crate::files::walk::{ctime_ms, files_under};
use crate::folder::Folder;
use crate::linux::owner::Owner;

const COPY_INTERVAL: Duration = Duration::from_millis(500);
/// Each pass reads the journals of the other jobs on the node, so the interval is at least this long for each of them.
const COPY_INTERVAL_PER_ATTEMPT: Duration = Duration::from_millis(20);
/// Searching for new files costs more than looking at the known ones, so only one pass in this many does it.
const PASSES_PER_SEARCH: u32 = 6;
/// A search that no glob has asked for waits this many times as long as the last one took.
const REST_PER_UNASKED_SEARCH: u32 = 100;
/// The number in the feed of the rows from all Trainer states. Without those, the last watched file may have it.
const TRAINER_STATE_SOURCE: u8 = u8::MAX;
/// Lightning gives each scalar an event of its own. A longer event has an image, a histogram or a graph.
const MAX_SCALAR_EVENT_LENGTH: u64 = 512;
/// An event's length and two checksums.
const EVENT_FRAME_LENGTH: u64 = 16;
/// A change within this many bytes of a file's start means that the file was rewritten.
const COMPARED_HEAD_LENGTH: u64 = 1024;

/// When a metrics file last grew.
#[derive(Clone)]
pub(super) struct MetricsActivity(Arc<Mutex<Instant>>);

impl MetricsActivity {
    pub(super) fn last(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}

/// The copying runs on a thread, since a slow filesystem must not keep the supervisor from the job's output and limits.
pub(super) struct MetricsCopier {
    /// Dropping this makes the thread do its last pass.
    stop: mpsc::Sender<()>,
    /// The thread returns the length of the feed. The job runs without one if the feed or the thread cannot be created.
    thread: Option<JoinHandle<u64>>,
    pub(super) activity: MetricsActivity,
}

impl MetricsCopier {
    /// `own_file` is the job's `TRAINYARD_METRICS_FILE`, and `globs` are its `metrics_from`. Without globs, the
    /// files of Lightning's loggers are followed.
    pub(super) fn start(folder: &Folder, owner: Owner, own_file: PathBuf, files: JobFiles, globs: Vec<String>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let activity = MetricsActivity(Arc::new(Mutex::new(Instant::now())));
        let shared_activity = activity.clone();
        let thread = folder.create_file(feed::FEED_FILE).and_then(|file| {
            let sources = vec![WatchedFile::new(own_file, 0, false)];
            let copier = CopyLoop {
                files,
                globs,
                sources,
                history: TrainerHistory::default(),
                has_announced_history: false,
                unsent_rows: Vec::new(),
                feed: FeedWriter { file, length: 0 },
            };
            let copy = move || copier.run(&stopped, &shared_activity);
            std::thread::Builder::new().spawn(move || owner.with_rights(copy).unwrap_or(0))
        });
        Self { stop, thread: thread.ok(), activity }
    }

    /// Blocks until the files have been copied to their ends. Returns whether the feed has stayed empty.
    pub(super) fn finish(self) -> bool {
        drop(self.stop);
        matches!(self.thread.map(JoinHandle::join), Some(Ok(0)))
    }
}

struct CopyLoop {
    files: JobFiles,
    globs: Vec<String>,
    /// The index of each is its number in the feed, which has to fit in a byte.
    sources: Vec<WatchedFile>,
    history: TrainerHistory,
    has_announced_history: bool,
    /// Rows from Trainer states that the feed has yet to take.
    unsent_rows: Vec<u8>,
    feed: FeedWriter,
}

impl CopyLoop {
    /// Returns the length of the feed.
    fn run(mut self, stopped: &Receiver<()>, activity: &MetricsActivity) -> u64 {
        let mut next_search = Instant::now();
        for pass in 0.. {
            let attempts = u32::try_from(self.files.concurrent_attempts()).unwrap_or(u32::MAX);
            let interval = COPY_INTERVAL.max(COPY_INTERVAL_PER_ATTEMPT.saturating_mul(attempts));
            let is_last = stopped.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
            let length_before = self.feed.length;
            let began = Instant::now();
            if is_last || (pass % PASSES_PER_SEARCH == 0 && began >= next_search) {
                self.search();
                if self.globs.is_empty() {
                    next_search = began + began.elapsed() * REST_PER_UNASKED_SEARCH;
                }
            }
            self.copy_all();
            if self.feed.length > length_before {
                activity.record();
            }
            if is_last {
                break;
            }
        }
        self.feed.length
    }

    fn copy_all(&mut self) {
        // The lengths are read before the journals. Whoever has written up to there has by then recorded that in theirs.
        let metadata: Vec<_> = self.sources.iter().map(|source| source.path.metadata()).collect();
        if self.sources.iter().any(|source| source.is_shared) {
            self.files.read_evidence();
        }
        for ((number, source), metadata) in (0..=u8::MAX).zip(&mut self.sources).zip(metadata) {
            let is_own = |metadata: &Metadata| !source.is_shared || self.files.author(&source.path, metadata).is_job();
            if let Some(metadata) = metadata.ok().filter(is_own) {
                // After an error, such as a full disk, the next pass goes on from the same offset.
                let _ = source.copy(number, metadata.len(), &mut self.feed);
            }
        }
    }

    /// The files that match the globs, or else those of Lightning, with the oldest first.
    fn candidates(&self) -> Vec<(PathBuf, Metadata)> {
        let mut found = Vec::new();
        if self.globs.is_empty() {
            found.extend(self.files.lightning_files().iter().flat_map(|path| files_under(path)));
        }
        for matched in self.globs.iter().flat_map(|glob| self.files.matches_or_deeper(glob)) {
            let is_wanted = |(path, metadata): &(PathBuf, Metadata)| {
                *path == matched || (self.files.is_new(path, metadata) && is_metrics_file(path))
            };
            found.extend(files_under(&matched).into_iter().filter(is_wanted));
        }
        // Of checkpoints that were saved within one tick of the clock, the earlier has the shorter state.
        found.sort_by_key(|(path, metadata)| (ctime_ms(metadata), is_trainer_state(path).then_some(metadata.len())));
        found
    }

    /// Adds the candidates that this attempt has written.
    fn search(&mut self) {
        self.files.read_journal();
        let candidates = self.candidates();
        if !candidates.is_empty() {
            self.files.read_evidence();
        }
        for (path, metadata) in candidates {
            // What the file held before this attempt belongs to another run.
            let Some(offset) = self.files.new_content_offset(&path, &metadata) else { continue };
            let is_own = self.files.author(&path, &metadata).is_job();
            let is_shared = !self.files.is_private(&path);
            // wandb's `latest-run` is a second path to the same files.
            let path = path.canonicalize().unwrap_or(path);
            let has_room = self.sources.len() + usize::from(self.has_announced_history) <= u8::MAX.into();
            if is_own && is_trainer_state(&path) {
                let rows = self.history.new_rows(&path, &metadata, self.files.histories_before());
                self.unsent_rows.extend(rows.into_bytes());
            } else if is_own && has_room && self.sources.iter().all(|source| source.path != path) {
                let is_for_scalars_only = self.globs.is_empty() && is_event_file(&path);
                self.sources.push(WatchedFile { is_for_scalars_only, ..WatchedFile::new(path, offset, is_shared) });
            }
        }
        // After an error, such as a full disk, the next search sends the rest.
        let _ = self.send_rows();
    }

    fn send_rows(&mut self) -> io::Result<()> {
        while !self.unsent_rows.is_empty() && self.sources.len() <= TRAINER_STATE_SOURCE.into() {
            if !self.has_announced_history {
                self.feed.append(FeedEntryKind::Open, TRAINER_STATE_SOURCE, b"trainer_state.json")?;
                self.has_announced_history = true;
            }
            let length = self.unsent_rows.len().min(MAX_PAYLOAD);
            self.feed.append(FeedEntryKind::Bytes, TRAINER_STATE_SOURCE, &self.unsent_rows[..length])?;
            self.unsent_rows.drain(..length);
        }
        Ok(())
    }
}

struct WatchedFile {
    path: PathBuf,
    /// `None` until the file has been announced in the feed.
    inode: Option<u64>,
    /// How far the file has been copied.
    offset: u64,
    head: Vec<u8>,
    /// The last bytes before `offset`. A rewrite that keeps the head, as one that adds a column may, changes these.
    tail: Option<Vec<u8>>,
    /// Set for an event file that nobody has asked for, whose images must not take their room twice.
    is_for_scalars_only: bool,
    /// Set if another job could write the file too.
    is_shared: bool,
}

impl WatchedFile {
    fn new(path: PathBuf, offset: u64, is_shared: bool) -> Self {
        Self { path, inode: None, offset, head: Vec::new(), tail: None, is_for_scalars_only: false, is_shared }
    }

    /// Copies what is new, up to the offset `end`.
    fn copy(&mut self, number: u8, end: u64, feed: &mut FeedWriter) -> io::Result<()> {
        // Opening a FIFO would block.
        if !self.path.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        let mut head = Vec::new();
        (&file).take(COMPARED_HEAD_LENGTH).read_to_end(&mut head)?;
        let is_same_file = self.inode == Some(metadata.ino())
            && metadata.len() >= self.offset
            && head.starts_with(&self.head)
            && self
                .tail
                .as_ref()
                .is_none_or(|tail| bytes_before(&self.path, self.offset).is_none_or(|now| now == *tail));
        if !is_same_file {
            self.announce(number, feed)?;
            self.inode = Some(metadata.ino());
        }
        self.head = head;
        self.tail = None;

        let end = end.min(metadata.len());
        while self.offset < end {
            let mut bytes = vec![0; usize::try_from(end - self.offset).unwrap_or(usize::MAX).min(MAX_PAYLOAD)];
            file.read_exact_at(&mut bytes, self.offset)?;
            let (bytes, length) = match bytes.len() as u64 {
                _ if self.is_for_scalars_only => short_events(&bytes, end - self.offset),
                length => (bytes, length),
            };
            if length == 0 {
                break;
            }
            if !bytes.is_empty() {
                feed.append(FeedEntryKind::Bytes, number, &bytes)?;
            }
            self.offset += length;
        }
        self.tail = bytes_before(&self.path, self.offset);
        Ok(())
    }

    /// Announces a file that is new, or has been rewritten and so is copied from its start again.
    fn announce(&mut self, number: u8, feed: &mut FeedWriter) -> io::Result<()> {
        if self.inode.is_some() {
            self.offset = 0;
        }
        feed.append(FeedEntryKind::Open, number, self.path.to_string_lossy().as_bytes())?;
        // Rows that are appended to an existing table cannot be read without its header.
        if self.offset > 0
            && let Some(header) = table_header(&self.path)?
        {
            feed.append(FeedEntryKind::Bytes, number, &header)?;
        }
        Ok(())
    }
}

/// The first line of a file, unless that has events or JSON lines.
fn table_header(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    BufReader::new(File::open(path)?.take(MAX_PAYLOAD as u64)).read_until(b'\n', &mut line)?;
    Ok((!is_event_file(path) && !line.contains(&b'{')).then_some(line))
}

/// Returns the short events that `bytes` begin with, and the length of those and of the long ones among them. A long one
/// may end beyond `bytes`, within the `available` bytes of the file.
fn short_events(bytes: &[u8], available: u64) -> (Vec<u8>, u64) {
    let mut kept = Vec::new();
    let mut length = 0;
    while let Some(rest) = usize::try_from(length).ok().and_then(|at| bytes.get(at..))
        && let Some(size) = rest.first_chunk().map(|size| u64::from_le_bytes(*size))
        && let Some(framed) = size.checked_add(EVENT_FRAME_LENGTH).filter(|&framed| framed <= available - length)
    {
        if size <= MAX_SCALAR_EVENT_LENGTH {
            let Some(event) = usize::try_from(framed).ok().and_then(|framed| rest.get(..framed)) else { break };
            kept.extend_from_slice(event);
        }
        length += framed;
    }
    (kept, length)
}

struct FeedWriter {
    file: File,
    length: u64,
}

impl FeedWriter {
    fn append(&mut self, kind: FeedEntryKind, source: u8, payload: &[u8]) -> io::Result<()> {
        let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
        let entry =
            [&FeedEntryHeader { kind, source, length, time: SystemTime::now().into() }.encode(), payload].concat();
        if let Err(error) = self.file.write_all_at(&entry, self.length) {
            // If the torn entry cannot be cut off, the next one overwrites it.
            let _ = self.file.set_len(self.length);
            return Err(error);
        }
        self.length += entry.len() as u64;
        Ok(())
    }
}
