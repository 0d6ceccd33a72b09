//! Reading the headers of a file while skipping its data. Going past the end is an `UnexpectedEof`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use trainyard_model::Size;

/// A check gives up after this many items of a header, so that no file takes long.
pub(super) const MAX_HEADER_ITEMS: u64 = 4_000_000;

pub(super) struct Reader {
    file: BufReader<File>,
    len: u64,
    position: u64,
}

impl Reader {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        // Opening a FIFO would block.
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(ErrorKind::InvalidInput.into());
        }
        Ok(Self { file: BufReader::new(File::open(path)?), len: metadata.len(), position: 0 })
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// At most `count` bytes from the start. Like `tail` and `at`, it leaves the position as it is.
    pub(super) fn head(&self, count: u64) -> io::Result<Vec<u8>> {
        self.at(0, count.min(self.len))
    }

    pub(super) fn tail(&self, count: u64) -> io::Result<Vec<u8>> {
        self.at(self.len.saturating_sub(count), count.min(self.len))
    }

    pub(super) fn at(&self, offset: u64, count: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(count).map_err(|_| ErrorKind::InvalidData)?];
        self.file.get_ref().read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub(super) fn skip(&mut self, count: u64) -> io::Result<()> {
        if count > self.len.saturating_sub(self.position) {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.position += count;
        self.file.seek_relative(count.cast_signed())
    }

    pub(super) fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.read_exact(&mut byte)?;
        Ok(byte[0])
    }

    /// A number of `width` bytes, at most 8.
    pub(super) fn little_endian(&mut self, width: usize) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read_exact(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes))
    }

    pub(super) fn big_endian(&mut self, width: usize) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read_exact(&mut bytes[8 - width..])?;
        Ok(u64::from_be_bytes(bytes))
    }

    /// The next `length` bytes, if they are few enough to be a header's text.
    pub(super) fn text(&mut self, length: u64) -> io::Result<String> {
        let length = u16::try_from(length).map_err(|_| ErrorKind::InvalidData)?;
        let mut bytes = vec![0; length.into()];
        self.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The next line, without its end.
    pub(super) fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.position += (&mut self.file).take(u16::MAX.into()).read_until(b'\n', &mut line)? as u64;
        match line.pop() {
            Some(b'\n') => Ok(String::from_utf8_lossy(&line).into_owned()),
            _ if self.position >= self.len => Err(ErrorKind::UnexpectedEof.into()),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}
pub(super) fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// The defect, if any, of a file whose header says that it is `needed` bytes long.
pub(super) fn shortfall(file: &Reader, needed: u64) -> Option<String> {
    let lacking = needed.saturating_sub(file.len());
    (lacking > 0).then(|| format!("is cut short: it lacks {} of its {}", Size(lacking), Size(needed)))
}

/// The defect, if any, of a file whose format ends with a `trailer`.
pub(super) fn missing_trailer(is_there: bool, trailer: &str) -> Option<String> {
    (!is_there).then(|| format!("is cut short: it lacks {trailer}"))
}
