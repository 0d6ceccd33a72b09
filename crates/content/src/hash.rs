//! SHA-256 of bytes, streams and files.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::digest::{Context, SHA256};
use trainyard_model::content::Digest;

use crate::error::ContentError;

const READ_BUFFER_SIZE: usize = 128 * 1024;

/// An incremental SHA-256. It uses ring, whose assembly is much faster than portable code on a CPU without SHA
/// instructions.
pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finish().as_ref().as_chunks().0[0])
    }
}

pub fn hash_bytes(bytes: &[u8]) -> Digest {
    let mut hasher = Hasher::default();
    hasher.update(bytes);
    hasher.finish()
}

/// Copies a stream, and returns the hash and the length of what was copied.
pub fn copy_hashed(from: impl Read, to: impl Write) -> io::Result<(Digest, u64)> {
    let mut writer = HashingWriter { hasher: Hasher::default(), inner: to };
    let length = io::copy(&mut io::BufReader::with_capacity(READ_BUFFER_SIZE, from), &mut writer)?;
    Ok((writer.hasher.finish(), length))
}

struct HashingWriter<W> {
    hasher: Hasher,
    inner: W,
}

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.inner.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub fn hash_file(path: &Path) -> io::Result<Digest> {
    let (digest, _length) = copy_hashed(open_regular_file(path)?, io::sink())?;
    Ok(digest)
}

/// Refuses anything but a regular file: a FIFO would wait for a writer, and a device may never end.
pub(crate) fn open_regular_file(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(ContentError::NotAFile.into()) }
}
