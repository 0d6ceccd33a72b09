//! Writing the log and its times: see [`trainyard_formats::log`].

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use trainyard_formats::log::{MARKS_FILE, Mark, TEXT_FILE};
use trainyard_model::{Size, Timestamp};

use crate::Folder;

/// Writes a job's output. It never fails: a full disk must cost some log, not the training.
pub(crate) struct Log {
    text: File,
    marks: File,
    length: u64,
    marks_length: u64,
    marked_second: Option<i64>,
    dropped: u64,
    /// Bytes dropped since the last write that fitted.
    gap: u64,
}

impl Log {
    /// It goes on after what the attempt's preparation has printed.
    pub(crate) fn open(folder: &Folder, with_lock: bool) -> io::Result<Self> {
        let (mut text, marks) = (folder.continue_file(TEXT_FILE)?, folder.continue_file(MARKS_FILE)?);
        with_lock.then(|| text.lock()).transpose()?;
        let (length, marks_length) = (text.seek(SeekFrom::End(0))?, marks.metadata()?.len());
        let marks_length = marks_length - marks_length % Mark::SIZE as u64;
        Ok(Self { text, marks, length, marks_length, marked_second: None, dropped: 0, gap: 0 })
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.mark();
        if self.gap > 0 {
            let note = format!("\n[trainyard: {} of output was dropped here: the disk was full]\n", Size(self.gap));
            if self.write(note.as_bytes()) == 0 {
                self.gap = 0;
            }
        }
        let unwritten = if self.gap == 0 { self.write(bytes) } else { bytes.len() } as u64;
        self.gap += unwritten;
        self.dropped += unwritten;
    }

    pub(crate) fn is_dropping(&self) -> bool {
        self.gap > 0
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Tells the agent that the folder has all that the supervisor will put there.
    pub(crate) fn unlock(&self) {
        let _ = self.text.unlock();
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        if self.length == 0 { Ok(()) } else { self.text.sync_data().and(self.marks.sync_data()) }
    }

    /// Returns how many bytes did not fit.
    fn write(&mut self, mut bytes: &[u8]) -> usize {
        while !bytes.is_empty()
            && let Ok(written @ 1..) = self.text.write(bytes)
        {
            self.length += written as u64;
            bytes = &bytes[written..];
        }
        bytes.len()
    }

    /// Comes before the bytes, so that a reader who has them finds their time.
    fn mark(&mut self) {
        let time = Timestamp::from(SystemTime::now());
        let second = Some(time.0.div_euclid(1000));
        let mark = Mark { offset: self.length, time };
        if second != self.marked_second && self.marks.write_all_at(&mark.encode(), self.marks_length).is_ok() {
            self.marked_second = second;
            self.marks_length += Mark::SIZE as u64;
        }
    }
}
