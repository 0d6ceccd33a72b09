//! A job's *journal*: the files that it has written outside its output folder, through all of its attempts.
//!
//! The library appends a record at each open for writing, each close and each rename. It is a plain file, so it also
//! works on NFS. A record is `KIND TIME PID FD INODE SIZE MTIME PATH` and a NUL, with the kinds of [`RecordKind`]. Times
//! are in nanoseconds, and paths are canonical.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What is known from a journal, as far as it has been read.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    file: PathBuf,
    offset: u64,
    first_attempt_began: Option<i64>,
    last_attempt_began: i64,
    files: HashMap<PathBuf, FileWrites>,
    /// The folders that the job has moved into place, and when.
    moved_folders: HashMap<PathBuf, i64>,
    /// The descriptors that are still open for writing, by inode.
    open_descriptors: HashMap<u64, HashSet<Descriptor>>,
}

/// What a job has done to one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileWrites {
    /// When the job began to write the present content. A write by anyone else after this has spoiled or replaced it.
    pub since: i64,
    pub last_at: i64,
    pub is_open: bool,
    /// How the job has left the file, if that is known.
    pub left_as: Option<SizeAndMtime>,
    inode: u64,
}

impl FileWrites {
    /// Whether nothing shows that the file has been written since the job left it. An older mtime is no sign of that:
    /// `cp -p` and the like set one after they have closed a file.
    pub fn is_as_left(&self, metadata: &Metadata) -> bool {
        let now = SizeAndMtime::of(metadata);
        self.left_as.is_none_or(|then| now.size == then.size && now.mtime <= then.mtime)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeAndMtime {
    size: u64,
    mtime: i64,
}

impl SizeAndMtime {
    fn of(metadata: &Metadata) -> Self {
        let mtime = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
        Self { size: metadata.len(), mtime }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Descriptor {
    pid: i32,
    fd: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RecordKind {
    /// `T`: the job has opened the file for writing, and none of its older content is left.
    OpenedEmpty,
    /// `O`: the job has opened the file for writing, with its older content.
    Opened,
    /// `C`: the job has closed the file. A size of -1 means that it may still be written, as through a mapping.
    Closed,
    /// `P`: the job has moved or linked a file to the path.
    FilePlaced,
    /// `D`: the job has moved a folder to the path.
    FolderPlaced,
    /// `A`: the job has changed the file's length or time without opening it.
    Altered,
    /// `B`, from the supervisor: an attempt begins.
    AttemptBegan,
    /// `S`, from the supervisor: an attempt has ended, and leaves the file like this.
    LeftByAttempt,
}

struct JournalRecord<'a> {
    kind: RecordKind,
    time: i64,
    descriptor: Descriptor,
    inode: u64,
    state: Option<SizeAndMtime>,
    path: &'a Path,
}

impl<'a> JournalRecord<'a> {
    /// Returns `None` for a record that a full disk has torn.
    fn parse(record: &'a [u8]) -> Option<Self> {
        fn number<T: std::str::FromStr>(field: &[u8]) -> Option<T> {
            str::from_utf8(field).ok()?.parse().ok()
        }
        let fields: Vec<_> = record.splitn(8, |&byte| byte == b' ').collect();
        let [&[letter], time, pid, fd, inode, size, mtime, path] = fields[..] else { return None };
        let kind = match letter {
            b'T' => RecordKind::OpenedEmpty,
            b'O' => RecordKind::Opened,
            b'C' => RecordKind::Closed,
            b'P' => RecordKind::FilePlaced,
            b'D' => RecordKind::FolderPlaced,
            b'A' => RecordKind::Altered,
            b'B' => RecordKind::AttemptBegan,
            b'S' => RecordKind::LeftByAttempt,
            _ => return None,
        };
        Some(Self {
            kind,
            time: number(time)?,
            descriptor: Descriptor { pid: number(pid)?, fd: number(fd)? },
            inode: number(inode)?,
            state: number(size).zip(number(mtime)).map(|(size, mtime)| SizeAndMtime { size, mtime }),
            path: OsStr::from_bytes(path).as_ref(),
        })
    }
}

impl Journal {
    /// Nothing is read until [`Journal::catch_up`].
    pub fn at(file: PathBuf) -> Self {
        Self { file, ..Self::default() }
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    /// This also creates the file, which the library only appends to. `now` is in nanoseconds.
    pub fn begin_attempt(&self, now: i64) -> io::Result<()> {
        self.append(format!("\0B {now} 0 0 0 0 0 \0").as_bytes())
    }

    /// Records how the attempt leaves these files, so that a later one can tell whether they have been written since.
    pub fn end_attempt(&self, files: &[(PathBuf, Metadata)]) -> io::Result<()> {
        let mut records = vec![0];
        for (path, file) in files {
            let SizeAndMtime { size, mtime } = SizeAndMtime::of(file);
            write!(records, "S 0 0 0 {} {size} {mtime} ", file.ino())?;
            records.extend(path.as_os_str().as_bytes());
            records.push(0);
        }
        self.append(&records)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        File::options().append(true).create(true).open(&self.file)?.write_all(bytes)
    }

    /// Reads the records that have been added. A journal that is absent, or another user's, counts as empty.
    pub fn catch_up(&mut self) {
        let Ok(mut file) = File::open(&self.file).map(BufReader::new) else { return };
        if file.seek(SeekFrom::Start(self.offset)).is_err() {
            return;
        }
        let mut bytes = Vec::new();
        while file.read_until(0, &mut bytes).is_ok() && bytes.pop() == Some(0) {
            self.offset += bytes.len() as u64 + 1;
            if let Some(record) = JournalRecord::parse(&bytes) {
                self.apply(&record);
            }
            bytes.clear();
        }
    }

    fn apply(&mut self, record: &JournalRecord<'_>) {
        let &JournalRecord { kind, time, descriptor, inode, state, path } = record;
        match kind {
            RecordKind::AttemptBegan => {
                self.first_attempt_began.get_or_insert(time);
                self.last_attempt_began = time;
                self.open_descriptors.clear();
                return;
            }
            RecordKind::FolderPlaced => {
                self.moved_folders.insert(path.to_owned(), time);
                return;
            }
            RecordKind::OpenedEmpty | RecordKind::Opened => {
                self.open_descriptors.entry(inode).or_default().insert(descriptor);
            }
            RecordKind::Closed => self.close(inode, descriptor),
            RecordKind::LeftByAttempt => {
                self.open_descriptors.remove(&inode);
            }
            RecordKind::FilePlaced | RecordKind::Altered => {}
        }
        let known = self.written(path);
        let since = match (kind, known) {
            (RecordKind::OpenedEmpty | RecordKind::FilePlaced, _) => time,
            (RecordKind::Opened, Some(known)) => known.since.max(self.last_attempt_began),
            (_, Some(known)) => known.since,
            // The file was removed before it was closed.
            (RecordKind::Closed, None) if path.as_os_str().is_empty() => return,
            (_, None) => self.last_attempt_began,
        };
        let last_at = known.map_or(time, |known| known.last_at.max(time));
        let left_as = if matches!(kind, RecordKind::OpenedEmpty | RecordKind::Opened) { None } else { state };
        self.files.insert(path.to_owned(), FileWrites { since, last_at, is_open: false, left_as, inode });
    }

    fn close(&mut self, inode: u64, descriptor: Descriptor) {
        let Some(descriptors) = self.open_descriptors.get_mut(&inode) else { return };
        descriptors.remove(&descriptor);
        if descriptors.is_empty() {
            self.open_descriptors.remove(&inode);
        }
    }

    /// What the job has done to the file at the canonical `path`. Moving a folder into place counts for all that is in it.
    pub fn written(&self, path: &Path) -> Option<FileWrites> {
        let moved_at = path.ancestors().filter_map(|folder| self.moved_folders.get(folder)).max().copied();
        let since_move = self.files.get(path).filter(|writes| moved_at.is_none_or(|time| time <= writes.last_at));
        let Some(&writes) = since_move else {
            return moved_at.map(|time| FileWrites {
                since: time,
                last_at: time,
                is_open: false,
                left_as: None,
                inode: 0,
            });
        };
        if self.open_descriptors.contains_key(&writes.inode) {
            return Some(FileWrites { is_open: true, left_as: None, ..writes });
        }
        Some(writes)
    }

    /// Whether the journal was already being kept at `time`, in nanoseconds.
    pub fn covers(&self, time: i64) -> bool {
        self.first_attempt_began.is_some_and(|began| began <= time)
    }

    /// The files and folders that the job has written, whether or not they are still there.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().chain(self.moved_folders.keys()).map(PathBuf::as_path)
    }

    pub fn moved_folders(&self) -> impl Iterator<Item = &Path> {
        self.moved_folders.keys().map(PathBuf::as_path)
    }

    /// Forgets the closed files that are not `wanted`, to save memory.
    pub fn retain(&mut self, wanted: impl Fn(&Path) -> bool) {
        self.files.retain(|path, writes| self.open_descriptors.contains_key(&writes.inode) || wanted(path));
    }
}
