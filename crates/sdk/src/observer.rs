//! How remarks and progress reach the caller while a call is under way.

use std::io::{self, Write};
use std::sync::Arc;

/// Hears what a person at a terminal would want to know. Each method does nothing unless it is overridden.
pub trait Observer: Send + Sync {
    /// Something is worth knowing, and nothing is wrong.
    fn remark(&self, _text: &str) {}

    /// Something is probably not as the user meant it, but the call goes on.
    fn warning(&self, _text: &str) {}

    /// Work on `total_bytes` begins. It has ended when the result is dropped.
    fn begin_transfer(&self, _kind: TransferKind, _total_bytes: u64) -> Arc<dyn Transfer> {
        Arc::new(Silent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferKind {
    Hashing,
    Uploading,
    CopyingFromS3,
    Downloading,
}

/// Hears how far one piece of work has come. It is called from other threads too.
pub trait Transfer: Send + Sync {
    fn advance(&self, _bytes: u64) {}

    /// The bytes after the first `done` are sent again.
    fn restart_at(&self, _done: u64) {}

    fn begin_file(&self, _name: &str) {}

    /// One file has failed, and the others go on.
    fn file_failed(&self, _problem: &str) {}
}

/// Ignores all that it hears.
pub struct Silent;

impl Observer for Silent {}

impl Transfer for Silent {}

/// Reports the bytes that pass through it.
pub(crate) struct CountingWriter<W> {
    pub(crate) inner: W,
    pub(crate) transfer: Arc<dyn Transfer>,
}

impl<W: Write> Write for CountingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.transfer.advance(written as u64);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
