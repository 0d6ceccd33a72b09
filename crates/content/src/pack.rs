//! A *pack* is objects on the wire: for each, a header line `SHA256 LENGTH` and then its bytes.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use trainyard_model::content::Digest;

use crate::error::{ContentError, cannot};
use crate::hash::{copy_hashed, open_regular_file};

const MAX_HEADER_LENGTH: u64 = 100;

pub fn write_bytes(to: &mut impl Write, digest: Digest, bytes: &[u8]) -> io::Result<()> {
    writeln!(to, "{digest} {}", bytes.len())?;
    to.write_all(bytes)
}

/// Writes only the first `length` bytes of the file, so that a log may grow meanwhile. Fails with `InvalidData` if they
/// do not hash to `digest`.
pub fn write_file(to: &mut impl Write, digest: Digest, path: &Path, length: u64) -> io::Result<()> {
    let file = open_regular_file(path).map_err(cannot("read", path))?;
    writeln!(to, "{digest} {length}")?;
    if copy_hashed(file.take(length), to)? != (digest, length) {
        return Err(ContentError::ChangedWhileSent(path.to_owned()).into());
    }
    Ok(())
}

/// An object whose header has been read, and whose bytes come next in the pack.
pub struct Object<'a, R> {
    pub digest: Digest,
    bytes: io::Take<&'a mut R>,
}

/// Reads the next header. Returns `None` at the end of the pack.
pub fn next<R: BufRead>(pack: &mut R) -> io::Result<Option<Object<'_, R>>> {
    let mut line = String::new();
    if pack.take(MAX_HEADER_LENGTH).read_line(&mut line)? == 0 {
        return Ok(None);
    }
    if !line.ends_with('\n') && (line.len() as u64) < MAX_HEADER_LENGTH {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let (digest, length) = parse_header(&line).ok_or(ContentError::NotAPack)?;
    Ok(Some(Object { digest, bytes: pack.take(length) }))
}

fn parse_header(line: &str) -> Option<(Digest, u64)> {
    let (digest, length) = line.trim_end().split_once(' ')?;
    Some((digest.parse().ok()?, length.parse().ok()?))
}

impl<R: Read> Object<'_, R> {
    pub fn size(&self) -> u64 {
        self.bytes.limit()
    }

    /// Fails with `InvalidData` if the bytes do not have the hash that the header claims.
    pub fn copy_to(mut self, to: impl Write) -> io::Result<()> {
        let (actual, _length) = copy_hashed(&mut self.bytes, to)?;
        if self.bytes.limit() > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if actual != self.digest {
            return Err(ContentError::WrongHash { claimed: self.digest, actual }.into());
        }
        Ok(())
    }
}
