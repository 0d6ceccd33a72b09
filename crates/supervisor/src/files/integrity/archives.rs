//! Archives: tar, gzip, and zip, which `torch.save`, Keras and `numpy.savez` write.

use std::io::{self, Read};

use flate2::read::GzDecoder;

use super::reader::{Reader, is_zeros, missing_trailer};

/// A zip, and a zip64 too, ends with a record of 22 bytes and a comment, whose length is the record's last field.
/// A `.distcp` file is a sequence of zips, so it ends in the same way.
pub(super) fn zip(file: &mut Reader) -> io::Result<Option<String>> {
    const RECORD: usize = 22;

    let tail = file.tail(RECORD as u64 + u64::from(u16::MAX))?;
    let ends_the_file = |(start, record): (usize, &[u8])| {
        let comment = usize::from(u16::from_le_bytes([record[20], record[21]]));
        record.starts_with(b"PK\x05\x06") && tail.get(start + RECORD + comment..).is_some_and(is_zeros)
    };
    Ok(missing_trailer(tail.windows(RECORD).enumerate().rev().any(ends_the_file), "the directory that ends a zip file"))
}

/// A tar is made of blocks, and the last is zeros.
pub(super) fn tar(file: &mut Reader) -> io::Result<Option<String>> {
    const BLOCK: u64 = 512;

    let is_closed = file.len().is_multiple_of(BLOCK) && is_zeros(&file.tail(BLOCK)?);
    Ok(missing_trailer(is_closed, "the blocks that end a tar file"))
}

/// Only unpacking shows where a gzip stream ends, so a large one is not checked.
pub(super) fn gzip(file: &mut Reader) -> io::Result<Option<String>> {
    const MAX_PACKED: u64 = 16 << 20;
    const MAX_UNPACKED: u64 = 128 << 20;

    if file.len() <= MAX_PACKED {
        io::copy(&mut GzDecoder::new(file).take(MAX_UNPACKED), &mut io::sink())?;
    }
    Ok(None)
}
