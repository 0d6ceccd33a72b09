//! Objects on their way: for each a line `SHA256 LENGTH`, and then its bytes.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use trainyard_model::content::Digest;

use crate::{cannot, copy_hashed, hash, invalid};

const MAX_HEADING: u64 = 100;

pub fn write_bytes(to: &mut impl Write, digest: Digest, bytes: &[u8]) -> io::Result<()> {
    writeln!(to, "{digest} {}", bytes.len())?;
    to.write_all(bytes)
}

/// Its first `length` bytes, so that a log may grow meanwhile. Fails with `InvalidData` if they have another hash.
pub fn write_file(to: &mut impl Write, digest: Digest, path: &Path, length: u64) -> io::Result<()> {
    let file = hash::open(path).map_err(cannot("read", path))?;
    writeln!(to, "{digest} {length}")?;
    let is_same = copy_hashed(file.take(length), to)? == (digest, length);
    if is_same {
        Ok(())
    } else {
        Err(invalid(format!("{} is being changed; wait for that, or leave it out", path.display())))
    }
}

/// One that has yet to be read.
pub struct Object<'a, R> {
    pub digest: Digest,
    bytes: io::Take<&'a mut R>,
}

pub fn next<R: BufRead>(pack: &mut R) -> io::Result<Option<Object<'_, R>>> {
    let mut line = String::new();
    if pack.take(MAX_HEADING).read_line(&mut line)? == 0 {
        return Ok(None);
    } else if !line.ends_with('\n') && (line.len() as u64) < MAX_HEADING {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let heading = line.trim_end().split_once(' ').and_then(|(hash, length)| hash.parse().ok().zip(length.parse().ok()));
    let (digest, length) = heading.ok_or_else(|| invalid("this is no pack of objects"))?;
    Ok(Some(Object { digest, bytes: pack.take(length) }))
}

impl<R: Read> Object<'_, R> {
    pub fn size(&self) -> u64 {
        self.bytes.limit()
    }

    /// Fails with `InvalidData` if it has another hash than it claims.
    pub fn copy_to(mut self, to: impl Write) -> io::Result<()> {
        match copy_hashed(&mut self.bytes, to)? {
            _ if self.bytes.limit() > 0 => Err(io::ErrorKind::UnexpectedEof.into()),
            (found, _) if found == self.digest => Ok(()),
            (found, _) => Err(invalid(format!("what was sent as {} has the hash {found}", self.digest))),
        }
    }
}
