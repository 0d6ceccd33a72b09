//! How far the database had come, noted outside it after each commit. SQLite takes a damaged write-ahead log for a
//! shorter one, so this is the only way to learn that acknowledged changes are gone.
//!
//! The files are never synced. They can only lag, which raises no false alarm.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::store::Counters;

/// Deleting this file accepts a database that has lost its end.
pub(crate) const LAST_COMMIT: &str = "last-commit";
/// This file stays, so that job ids are not reused even then.
const LAST_JOB: &str = "last-job";

pub(super) struct Watermarks {
    files: [File; 2],
    /// This number and the next are as the files had them at the start.
    pub(super) commits: i64,
    pub(super) last_job: u32,
}

impl Watermarks {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let open = |name| File::options().read(true).write(true).create(true).truncate(false).open(folder.join(name));
        let files = [open(LAST_COMMIT)?, open(LAST_JOB)?];
        let [commits, last_job] = files.each_ref().map(|file| io::read_to_string(file).unwrap_or_default());
        Ok(Self { files, commits: commits.trim().parse().unwrap_or(0), last_job: last_job.trim().parse().unwrap_or(0) })
    }

    pub(super) fn raise(&self, counters: Counters) {
        for (file, number) in self.files.iter().zip([counters.commits, counters.last_job.into()]) {
            if let Err(error) = file.write_all_at(format!("{number:<20}\n").as_bytes(), 0) {
                tracing::debug!(%error, "cannot raise a watermark");
            }
        }
    }
}
