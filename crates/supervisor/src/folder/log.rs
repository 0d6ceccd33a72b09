//! Writing a job's output to its log, with the time of each second in a file beside it: see [`trainyard_formats::log`].

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use rustix::fs::OFlags;
use trainyard_formats::log::{MARKS_FILE, Mark, TEXT_FILE};
use trainyard_model::{Size, Timestamp};

use super::handle::Folder;

/// Appending never fails: a full disk may cost some of the log, but must not cost the training.
pub(crate) struct LogWriter {
    text: File,
    marks: File,
    length: u64,
    marks_length: u64,
    last_marked_second: Option<i64>,
    dropped_bytes: u64,
    /// The bytes that have been dropped since the last write that fitted.
    gap: u64,
}

impl LogWriter {
    /// Continues after what the attempt's preparation has printed. `with_lock` takes the lock that [`Self::unlock`] ends.
    pub(crate) fn open(folder: &Folder, with_lock: bool) -> io::Result<Self> {
        let mut text = folder.open_file(TEXT_FILE, OFlags::WRONLY | OFlags::CREATE)?;
        let marks = folder.open_file(MARKS_FILE, OFlags::WRONLY | OFlags::CREATE)?;
        if with_lock {
            text.lock()?;
        }
        let length = text.seek(SeekFrom::End(0))?;
        // A torn last mark is overwritten.
        let marks_size = marks.metadata()?.len();
        let marks_length = marks_size - marks_size % Mark::SIZE as u64;
        Ok(Self { text, marks, length, marks_length, last_marked_second: None, dropped_bytes: 0, gap: 0 })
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
        self.dropped_bytes += unwritten;
    }

    pub(crate) fn is_dropping(&self) -> bool {
        self.gap > 0
    }

    pub(crate) fn dropped_bytes(&self) -> u64 {
        self.dropped_bytes
    }

    /// Tells the agent that the folder has everything that the supervisor will put there.
    pub(crate) fn unlock(&self) {
        // If this fails, the lock still ends with this process.
        let _ = self.text.unlock();
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        if self.length == 0 { Ok(()) } else { self.text.sync_data().and(self.marks.sync_data()) }
    }

    /// Returns the number of bytes that did not fit.
    fn write(&mut self, mut bytes: &[u8]) -> usize {
        while !bytes.is_empty()
            && let Ok(written @ 1..) = self.text.write(bytes)
        {
            self.length += written as u64;
            bytes = &bytes[written..];
        }
        bytes.len()
    }

    /// Records the time, once a second. The mark is written before the bytes, so that a reader who has those finds their time.
    fn mark(&mut self) {
        let time = Timestamp::from(SystemTime::now());
        let second = Some(time.0.div_euclid(1000));
        let mark = Mark { offset: self.length, time };
        if second != self.last_marked_second && self.marks.write_all_at(&mark.encode(), self.marks_length).is_ok() {
            self.last_marked_second = second;
            self.marks_length += Mark::SIZE as u64;
        }
    }
}
