//! Listing a job's files, and reading their times.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The kernel takes a file's times from a coarse clock, which lags by up to this much.
pub(crate) const CLOCK_TICK_MS: i64 = 10;
/// This is in the names of the TensorBoard files that trainyard writes for a job. They go on growing after the job has
/// ended, so they do not count among its files.
pub(crate) const OUR_EVENT_FILE_MARK: &str = ".trainyard-";

/// Changes whenever a file is written, replaced or moved into place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FileVersion {
    inode: u64,
    pub(super) length: u64,
    ctime: (i64, i64),
}

impl FileVersion {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), length: metadata.len(), ctime: (metadata.ctime(), metadata.ctime_nsec()) }
    }
}

pub(crate) fn ctime_ms(metadata: &Metadata) -> i64 {
    metadata.ctime() * 1000 + metadata.ctime_nsec() / 1_000_000
}

/// The path without symlinks. A path that does not exist stays as it is.
pub(crate) fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// `path` itself if it is a file, or else the files in it at any depth. Symlinks to folders inside it are not followed.
pub(crate) fn files_under(path: &Path) -> Vec<(PathBuf, Metadata)> {
    let mut files = Vec::new();
    let mut pending = vec![path.to_owned()];
    while let Some(next) = pending.pop() {
        let Ok(metadata) = fs::metadata(&next) else { continue };
        if metadata.is_file() && !is_our_event_file(&next) {
            files.push((next, metadata));
        } else if metadata.is_dir() && (next == path || !next.is_symlink()) {
            pending.extend(fs::read_dir(next).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    files
}

pub(crate) fn is_our_event_file(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.starts_with("events.out.") && name.contains(OUR_EVENT_FILE_MARK)
}
