//! The logs of attempts, and the files beside them. Memory stays flat whatever their size.

pub(crate) mod inventory;
pub(crate) mod lines;
pub(crate) mod series;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;

use trainyard_formats::log::Mark;
use trainyard_formats::upload::{Lengths, Piece};
use trainyard_model::AttemptId;

use self::series::{RunAttempts, SeriesIndex};
use crate::{Error, blocking};

/// The folders that have a folder for each attempt.
#[derive(Clone, Debug)]
pub struct Logs {
    /// The folders of the agent in this process, in the order in which an attempt moves through them.
    pub own: Vec<PathBuf>,
    /// The folder of what other agents have sent.
    pub uploads: PathBuf,
}

impl Logs {
    /// Runs `work` off the thread that serves requests. `action` completes "the server cannot" in the error.
    pub(crate) async fn on_disk<T: Send + 'static>(
        &self,
        action: &'static str,
        work: impl FnOnce(Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let logs = self.clone();
        blocking::on_disk(action, move || work(logs)).await
    }

    /// Gives `read` the metrics of a job's attempts, off the thread that serves requests.
    pub(crate) async fn with_series<T: Send + 'static>(
        &self,
        attempts: impl Into<RunAttempts>,
        read: impl FnOnce(SeriesIndex) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let attempts = attempts.into();
        self.on_disk("read the metrics", move |logs| read(SeriesIndex::read(logs, &attempts)?)).await
    }

    /// Returns `None` if the attempt has no such file, as one that never started has none.
    pub(crate) fn open(&self, attempt: AttemptId, name: &str) -> io::Result<Option<File>> {
        for folder in self.own.iter().chain([&self.uploads]) {
            match File::open(folder.join(attempt.to_string()).join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => return opened.map(Some),
            }
        }
        Ok(None)
    }

    /// Writes what an agent has uploaded, and returns the length of each file, from which any agent can go on. A piece
    /// that would leave a gap is passed over.
    pub(crate) fn receive(&self, attempt: AttemptId, pieces: &[Piece<'_>], sync: bool) -> io::Result<Lengths> {
        let folder = self.uploads.join(attempt.to_string());
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        for piece in pieces {
            let file = File::options().write(true).create(true).truncate(false).open(folder.join(piece.file))?;
            if piece.offset <= file.metadata()?.len() {
                file.write_all_at(piece.bytes, piece.offset)?;
            }
        }
        let mut lengths = Lengths::new();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            lengths.insert(entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len());
        }
        if sync {
            for path in lengths.keys().map(|name| folder.join(name)).chain([folder.clone(), self.uploads.clone()]) {
                File::open(path)?.sync_all()?;
            }
        }
        Ok(lengths)
    }
}

/// Returns where the last `lines` lines of the first `length` bytes begin.
pub(crate) fn tail_offset(log: &File, length: u64, mut lines: u64) -> io::Result<u64> {
    const BLOCK: u64 = 64 * 1024;
    if lines == 0 {
        return Ok(length);
    }
    // A newline at the very end begins no line.
    let mut end = length.saturating_sub(1);
    while end > 0 {
        let start = end.saturating_sub(BLOCK);
        let mut block = vec![0; usize::try_from(end - start).unwrap_or(0)];
        log.read_exact_at(&mut block, start)?;
        if block.contains(&b'\n') {
            for (at, _) in block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
                lines -= 1;
                if lines == 0 {
                    return Ok(start + at as u64 + 1);
                }
            }
        }
        end = start;
    }
    Ok(0)
}

/// Returns up to `limit` marks, from the one that covers the byte at `offset`.
pub(crate) fn marks_from(marks: &File, offset: u64, limit: u32) -> io::Result<Vec<Mark>> {
    let read = |index: u64| {
        let mut bytes = [0; Mark::SIZE];
        marks.read_exact_at(&mut bytes, index * Mark::SIZE as u64).map(|()| Mark::decode(&bytes))
    };
    let count = marks.metadata()?.len() / Mark::SIZE as u64;
    let mut first = 0;
    let mut beyond = count;
    while beyond - first > 1 {
        let middle = first.midpoint(beyond);
        if read(middle)?.offset <= offset {
            first = middle;
        } else {
            beyond = middle;
        }
    }
    (first..count).take(limit as usize).map(read).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use trainyard_model::Timestamp;

    use super::*;

    fn file(bytes: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file
    }

    #[test]
    fn a_tail_counts_lines_as_tail_does() {
        let long = format!("a\n{}\nc\n", "b".repeat(200_000));
        let cases = [("", 3, 0), ("a\nb\n", 0, 4), ("a\nb\n", 1, 2), ("a\nb", 1, 2), ("a\nb\n", 9, 0), (&long, 2, 2)];
        for (text, lines, expected) in cases {
            assert_eq!(tail_offset(&file(text.as_bytes()), text.len() as u64, lines).unwrap(), expected);
        }
    }

    #[test]
    fn marks_begin_with_the_one_that_covers_the_offset_and_ignore_a_torn_end() {
        let mut bytes = [0, 10, 20, 30].map(|offset| Mark { offset, time: Timestamp(0) }.encode()).concat();
        bytes.push(0);
        let offsets =
            |offset| marks_from(&file(&bytes), offset, 2).unwrap().iter().map(|m| m.offset).collect::<Vec<_>>();
        assert_eq!([0, 19, 20, 99].map(offsets), [vec![0, 10], vec![10, 20], vec![20, 30], vec![30]]);
    }
}
