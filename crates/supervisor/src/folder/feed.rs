//! Copies what the job's metrics files gain into the attempt's folder: see [`trainyard_formats::feed`].

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use trainyard_formats::feed::{self, Header, Kind, MAX_PAYLOAD};

use crate::Folder;
use crate::files::{JobFiles, files_under, is_metrics_file};
use crate::linux::owner::Owner;

const INTERVAL: Duration = Duration::from_millis(500);
/// Looking for new files costs more than looking at known ones.
const SWEEPS_PER_SEARCH: u32 = 6;
/// Each sweep reads the journals of the jobs beside it, so on a busy node it pauses this much longer for each.
const PAUSE_PER_PEER: Duration = Duration::from_millis(20);
/// A change in so many first bytes means that a file was rewritten.
const HEAD: usize = 1024;

/// When a metrics file last grew.
#[derive(Clone)]
pub(crate) struct Activity(Arc<Mutex<Instant>>);

impl Activity {
    pub(crate) fn last(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It has a thread, since a slow filesystem must not keep the supervisor from the job's output and its limits.
pub(crate) struct Feeder {
    stop: mpsc::Sender<()>,
    /// Gives the length of the feed.
    thread: Option<JoinHandle<u64>>,
    pub(crate) activity: Activity,
}

struct Copier {
    files: JobFiles,
    globs: Vec<String>,
    sources: Vec<Source>,
    feed: File,
    length: u64,
}

struct Source {
    path: PathBuf,
    /// Absent until the feed has announced it.
    inode: Option<u64>,
    offset: u64,
    head: Vec<u8>,
    /// Another job could write it too.
    is_exposed: bool,
}

impl Feeder {
    pub(crate) fn start(folder: &Folder, owner: Owner, own_file: PathBuf, files: JobFiles, globs: Vec<String>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let activity = Activity(Arc::new(Mutex::new(Instant::now())));
        let last = Arc::clone(&activity.0);
        let thread = folder.create_file(feed::FILE).and_then(|feed| {
            let mut copier = Copier { files, globs, sources: vec![Source::new(own_file, 0)], feed, length: 0 };
            let copy = move || {
                for sweep in 0.. {
                    let peers = u32::try_from(copier.files.running_peers()).unwrap_or(u32::MAX);
                    let pause = INTERVAL.max(PAUSE_PER_PEER.saturating_mul(peers));
                    let is_last = stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
                    if copier.sweep(is_last || sweep % SWEEPS_PER_SEARCH == 0) {
                        *last.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
                    }
                    if is_last {
                        break;
                    }
                }
                copier.length
            };
            std::thread::Builder::new().spawn(move || owner.act(copy).unwrap_or(0))
        });
        Self { stop, thread: thread.ok(), activity }
    }

    /// Returns once the files have been copied to their ends. Says whether the feed has stayed empty.
    pub(crate) fn finish(self) -> bool {
        drop(self.stop);
        matches!(self.thread.map(JoinHandle::join), Some(Ok(0)))
    }
}

impl Source {
    fn new(path: PathBuf, offset: u64) -> Self {
        Self { path, inode: None, offset, head: Vec::new(), is_exposed: false }
    }
}

impl Copier {
    /// Says whether anything was new.
    fn sweep(&mut self, search: bool) -> bool {
        if search && !self.globs.is_empty() {
            self.search();
        }
        // The lengths come first. Whoever has written up to there has by then noted that in their journal.
        let files: Vec<_> = self.sources.iter().map(|source| source.path.metadata()).collect();
        if self.sources.iter().any(|source| source.is_exposed) {
            self.files.read_evidence();
        }
        let (before, mut sources) = (self.length, std::mem::take(&mut self.sources));
        for ((number, source), file) in (0..=u8::MAX).zip(&mut sources).zip(files) {
            let is_own = |file: &Metadata| !source.is_exposed || self.files.author(&source.path, file).is_job();
            if let Some(file) = file.ok().filter(is_own) {
                // On a full disk it is tried again at the next sweep.
                let _ = self.copy(number, source, file.len());
            }
        }
        self.sources = sources;
        self.length > before
    }

    fn search(&mut self) {
        self.files.read_journal();
        let matches = self.globs.iter().flat_map(|glob| self.files.matches_or_deeper(glob));
        let candidates: Vec<_> = matches
            .flat_map(|path| {
                files_under(&path).into_iter().filter(move |(file, _)| *file == path || is_metrics_file(file))
            })
            .collect();
        self.files.read_evidence();
        for (path, file) in candidates {
            // What it held before this attempt is another run's.
            let Some(offset) = self.files.start_of_news(&path, &file) else { continue };
            let is_own = self.files.author(&path, &file).is_job();
            let is_exposed = !self.files.is_private(&path);
            // wandb's `latest-run` is a second way to the same files.
            let path = path.canonicalize().unwrap_or(path);
            if is_own && self.sources.len() <= u8::MAX.into() && self.sources.iter().all(|source| source.path != path) {
                self.sources.push(Source { is_exposed, ..Source::new(path, offset) });
            }
        }
    }

    /// Up to `end` at most.
    fn copy(&mut self, number: u8, source: &mut Source, end: u64) -> io::Result<()> {
        let file =
            Some(&source.path).filter(|path| path.is_file()).map(File::open).ok_or(io::ErrorKind::NotFound)??;
        let (metadata, mut head) = (file.metadata()?, Vec::new());
        (&file).take(HEAD as u64).read_to_end(&mut head)?;
        if source.inode != Some(metadata.ino()) || metadata.len() < source.offset || !head.starts_with(&source.head) {
            source.offset = if source.inode.is_none() { source.offset } else { 0 };
            self.append(Kind::Open, number, source.path.to_string_lossy().as_bytes())?;
            if source.offset > 0 && source.path.extension().is_some_and(|it| it == "csv" || it == "tsv") {
                let mut columns = Vec::new();
                BufReader::new(File::open(&source.path)?.take(MAX_PAYLOAD as u64)).read_until(b'\n', &mut columns)?;
                self.append(Kind::Bytes, number, &columns)?;
            }
            source.inode = Some(metadata.ino());
        }
        source.head = head;

        let end = end.min(metadata.len());
        while source.offset < end {
            let mut bytes = vec![0; usize::try_from(end - source.offset).unwrap_or(usize::MAX).min(MAX_PAYLOAD)];
            file.read_exact_at(&mut bytes, source.offset)?;
            self.append(Kind::Bytes, number, &bytes)?;
            source.offset += bytes.len() as u64;
        }
        Ok(())
    }

    fn append(&mut self, kind: Kind, source: u8, payload: &[u8]) -> io::Result<()> {
        let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
        let entry = [&Header { kind, source, length, time: SystemTime::now().into() }.encode(), payload].concat();
        self.feed.write_all_at(&entry, self.length).inspect_err(|_| drop(self.feed.set_len(self.length)))?;
        self.length += entry.len() as u64;
        Ok(())
    }
}
