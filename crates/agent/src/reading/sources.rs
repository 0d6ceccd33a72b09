//! Following the two files that a supervisor appends to.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use trainyard_formats::feed::{self, FeedEntryHeader, FeedEntryKind, MAX_PAYLOAD};
use trainyard_formats::log::{MARKS_FILE, Mark, TEXT_FILE};
use trainyard_model::Timestamp;
use trainyard_trainlog::{FileReader, Screen, Sink};

const READ_CHUNK_BYTES: u64 = 64 * 1024;

/// Gives the log in pieces, each with the time of its mark.
pub(super) struct LogSource {
    folder: PathBuf,
    /// The log and its marks. From another host they may show late.
    files: Option<(File, File)>,
    offset: u64,
    marks_read: u64,
    time: Timestamp,
    length_at_first: u64,
}

impl LogSource {
    /// What comes before `offset` is not the job's own output.
    pub(super) fn new(folder: &Path, offset: u64) -> Self {
        let files = Self::open(folder);
        let length_at_first = files.as_ref().map_or(0, |(text, _)| length(text));
        Self { folder: folder.into(), files, offset, marks_read: 0, time: Timestamp(0), length_at_first }
    }

    fn open(folder: &Path) -> Option<(File, File)> {
        File::open(folder.join(TEXT_FILE)).ok().zip(File::open(folder.join(MARKS_FILE)).ok())
    }

    pub(super) fn is_rereading(&self) -> bool {
        self.offset < self.length_at_first
    }

    /// Returns what a tool has said last, for an attempt that did not get as far as its command.
    pub(super) fn last_lines(&self) -> Vec<String> {
        const LINES: usize = 8;
        let Some((text, _)) = &self.files else { return Vec::new() };
        let offset = length(text).saturating_sub(2048);
        let mut bytes = vec![0; usize::try_from(length(text) - offset).unwrap_or(0)];
        let mut screen = Screen::new(offset);
        // What cannot be read stays zeros, which make no line.
        let _ = text.read_exact_at(&mut bytes, offset);
        let lines = screen.feed(&bytes).into_iter().chain(screen.finish()).map(|line| line.text);
        // The first may begin in the middle of a secret, which nothing would then recognise.
        let lines = lines.skip(usize::from(offset > 0));
        let lines: Vec<_> = lines.filter(|line| !line.trim().is_empty() && !line.starts_with("trainyard: ")).collect();
        lines[lines.len().saturating_sub(LINES)..].to_vec()
    }

    /// Passes the next piece to `take`, and returns whether there was one.
    pub(super) fn next(&mut self, take: impl FnOnce(&[u8], Timestamp)) -> bool {
        self.files = self.files.take().or_else(|| Self::open(&self.folder));
        let Some((text, marks)) = &self.files else { return false };
        // The log is measured first. A mark is written before its bytes, so every mark of these is there.
        let mut end = length(text).min(self.offset + READ_CHUNK_BYTES);
        if end <= self.offset {
            return false;
        }
        let mut record = [0; Mark::SIZE];
        while marks.read_exact_at(&mut record, self.marks_read * Mark::SIZE as u64).is_ok() {
            let mark = Mark::decode(&record);
            if mark.offset > self.offset {
                end = end.min(mark.offset);
                break;
            }
            self.time = mark.time;
            self.marks_read += 1;
        }
        let mut bytes = vec![0; usize::try_from(end - self.offset).unwrap_or(0)];
        if text.read_exact_at(&mut bytes, self.offset).is_err() {
            return false;
        }
        take(&bytes, self.time);
        self.offset = end;
        true
    }
}

fn length(file: &File) -> u64 {
    file.metadata().map_or(0, |file| file.len())
}

pub(super) struct FeedSource {
    path: PathBuf,
    /// Most jobs never have a feed.
    file: Option<File>,
    offset: u64,
    was_caught_up: bool,
}

impl FeedSource {
    pub(super) fn new(folder: &Path) -> Self {
        Self { path: folder.join(feed::FEED_FILE), file: None, offset: 0, was_caught_up: false }
    }

    pub(super) fn is_rereading(&self) -> bool {
        !self.was_caught_up
    }

    /// Passes the next entry to `reader`, and returns whether there was a whole one.
    pub(super) fn next(&mut self, reader: &mut FileReader, sink: &mut impl Sink) -> bool {
        self.file = self.file.take().or_else(|| File::open(&self.path).ok());
        let Some((header, payload)) = self.entry() else {
            self.was_caught_up = true;
            return false;
        };
        match header.kind {
            FeedEntryKind::Open => reader.open(header.source, &String::from_utf8_lossy(&payload)),
            FeedEntryKind::Bytes => reader.feed(header.source, &payload, header.time, sink),
        }
        self.offset += (FeedEntryHeader::SIZE + payload.len()) as u64;
        true
    }

    fn entry(&self) -> Option<(FeedEntryHeader, Vec<u8>)> {
        let file = self.file.as_ref()?;
        let mut header = [0; FeedEntryHeader::SIZE];
        file.read_exact_at(&mut header, self.offset).ok()?;
        let header = FeedEntryHeader::decode(header);
        let mut payload = vec![0; Some(header.length as usize).filter(|&length| length <= MAX_PAYLOAD)?];
        file.read_exact_at(&mut payload, self.offset + FeedEntryHeader::SIZE as u64).ok()?;
        Some((header, payload))
    }
}
