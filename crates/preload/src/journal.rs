//! The record of the files that a job has written outside its output folder, through all of its attempts.
//!
//! Each record is `KIND TIME PID FD INODE SIZE MTIME PATH` and a NUL. Times are in nanoseconds, and paths have no links.
//!
//! | Kind | The job |
//! |---|---|
//! | `T`, `O` | Has opened the file for writing: `T` if nothing older is left in it. |
//! | `C` | Has closed it. With a size of -1, it may still be written. |
//! | `P`, `D` | Has moved or linked a file, or a folder, to the path. |
//! | `A` | Has altered its length or its time. |
//! | `B` | Begins an attempt. The supervisor writes this and the next. |
//! | `S` | Has ended an attempt, and leaves the file so. |

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A journal, as far as it has been read.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    file: PathBuf,
    offset: u64,
    /// When the first attempt began that it has.
    began: Option<i64>,
    attempt_began: i64,
    files: HashMap<PathBuf, Writing>,
    /// The folders that it has moved into place, with when.
    folders: HashMap<PathBuf, i64>,
    /// By inode: the process and descriptor of each open that has not been closed.
    holders: HashMap<u64, HashSet<(i32, i32)>>,
}

/// What a job has done to one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Writing {
    /// What anyone else has written after this time is in the file too, or has replaced it.
    pub since: i64,
    pub last_at: i64,
    pub is_open: bool,
    /// How the job has left it, if that is known.
    pub stamp: Option<Stamp>,
    inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    size: u64,
    mtime: i64,
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self { size: file.len(), mtime: file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec()) }
    }

    /// An older mtime is no sign of a write: `cp -p` and its like set one after they have closed a file.
    pub fn fits(self, file: &Metadata) -> bool {
        let now = Self::of(file);
        now.size == self.size && now.mtime <= self.mtime
    }
}

struct Record<'a> {
    kind: u8,
    time: i64,
    holder: (i32, i32),
    inode: u64,
    stamp: Option<Stamp>,
    path: &'a Path,
}

impl<'a> Record<'a> {
    /// Nothing for one that a full disk has torn.
    fn parse(record: &'a [u8]) -> Option<Self> {
        fn number<T: std::str::FromStr>(field: &[u8]) -> Option<T> {
            str::from_utf8(field).ok()?.parse().ok()
        }
        let fields: Vec<_> = record.splitn(8, |&byte| byte == b' ').collect();
        let [&[kind], time, pid, fd, inode, size, mtime, path] = fields[..] else { return None };
        Some(Self {
            kind,
            time: number(time)?,
            holder: (number(pid)?, number(fd)?),
            inode: number(inode)?,
            stamp: number(size).zip(number(mtime)).map(|(size, mtime)| Stamp { size, mtime }),
            path: OsStr::from_bytes(path).as_ref(),
        })
    }
}

impl Journal {
    /// With nothing read yet.
    pub fn at(file: PathBuf) -> Self {
        Self { file, ..Self::default() }
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    /// Creates the file, which the library only appends to. `now` is in nanoseconds.
    pub fn begin_attempt(&self, now: i64) -> io::Result<()> {
        self.append(format!("\0B {now} 0 0 0 0 0 \0").as_bytes())
    }

    /// Notes how the attempt leaves these files, so that a later one can tell whether they have been written since.
    pub fn end_attempt(&self, files: &[(PathBuf, Metadata)]) -> io::Result<()> {
        let mut records = vec![0];
        for (path, file) in files {
            let Stamp { size, mtime } = Stamp::of(file);
            write!(records, "S 0 0 0 {} {size} {mtime} ", file.ino())?;
            records.extend(path.as_os_str().as_bytes());
            records.push(0);
        }
        self.append(&records)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        File::options().append(true).create(true).open(&self.file)?.write_all(bytes)
    }

    /// Reads what has been added. One that is absent, or another user's, has nothing to tell.
    pub fn catch_up(&mut self) {
        let Ok(mut file) = File::open(&self.file).map(BufReader::new) else { return };
        if file.seek(SeekFrom::Start(self.offset)).is_err() {
            return;
        }
        let mut bytes = Vec::new();
        while file.read_until(0, &mut bytes).is_ok() && bytes.pop() == Some(0) {
            self.offset += bytes.len() as u64 + 1;
            if let Some(record) = Record::parse(&bytes) {
                self.apply(&record);
            }
            bytes.clear();
        }
    }

    fn apply(&mut self, &Record { kind, time, holder, inode, stamp, path }: &Record<'_>) {
        match kind {
            b'B' => {
                self.began.get_or_insert(time);
                self.attempt_began = time;
                self.holders.clear();
                return;
            }
            b'D' => {
                self.folders.insert(path.to_owned(), time);
                return;
            }
            b'T' | b'O' => {
                self.holders.entry(inode).or_default().insert(holder);
            }
            b'C' | b'S' => self.release(inode, Some(holder).filter(|_| kind == b'C')),
            _ => {}
        }
        let known = self.written(path);
        let since = match (kind, known) {
            (b'T' | b'P', _) => time,
            (b'O', Some(known)) => known.since.max(self.attempt_began),
            (_, Some(known)) => known.since,
            // The file has been removed.
            (b'C', None) if path.as_os_str().is_empty() => return,
            (_, None) => self.attempt_began,
        };
        let last_at = known.map_or(time, |known| known.last_at.max(time));
        let stamp = stamp.filter(|_| !matches!(kind, b'T' | b'O'));
        self.files.insert(path.to_owned(), Writing { since, last_at, is_open: false, stamp, inode });
    }

    /// Without a `holder`, all of them.
    fn release(&mut self, inode: u64, holder: Option<(i32, i32)>) {
        let Some(holders) = self.holders.get_mut(&inode) else { return };
        holders.retain(|&other| holder.is_some_and(|holder| holder != other));
        if holders.is_empty() {
            self.holders.remove(&inode);
        }
    }

    /// `path` has no links.
    pub fn written(&self, path: &Path) -> Option<Writing> {
        let moved_at = path.ancestors().filter_map(|folder| self.folders.get(folder)).max().copied();
        let writing = self.files.get(path).filter(|writing| moved_at.is_none_or(|at| at <= writing.last_at));
        let Some(&writing) = writing else {
            return moved_at.map(|at| Writing { since: at, last_at: at, is_open: false, stamp: None, inode: 0 });
        };
        let is_open = self.holders.contains_key(&writing.inode);
        Some(Writing { is_open, stamp: writing.stamp.filter(|_| !is_open), ..writing })
    }

    /// Whether it was kept at `time`, in nanoseconds.
    pub fn covers(&self, time: i64) -> bool {
        self.began.is_some_and(|began| began <= time)
    }

    /// The files and the folders that it has written, whether or not they are still there.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().chain(self.folders.keys()).map(PathBuf::as_path)
    }

    pub fn moved_folders(&self) -> impl Iterator<Item = &Path> {
        self.folders.keys().map(PathBuf::as_path)
    }

    /// Forgets the closed files that are not `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&Path) -> bool) {
        self.files.retain(|path, writing| self.holders.contains_key(&writing.inode) || wanted(path));
    }
}
