//! Formats whose header says how much data follows it.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};

use serde::Deserialize;

use super::reader::{MAX_HEADER_ITEMS, Reader, missing_trailer, shortfall};

pub(super) fn safetensors(file: &mut Reader) -> io::Result<Option<String>> {
    /// The format's own limit.
    const MAX_HEADER: u64 = 100_000_000;

    #[derive(Deserialize)]
    struct Tensor {
        data_offsets: Option<[u64; 2]>,
    }

    let no_header = Ok(Some("has no whole safetensors header".to_owned()));
    if file.len() < 8 {
        return no_header;
    }
    let length = file.little_endian(8)?;
    if length > MAX_HEADER {
        return no_header;
    }
    let header: HashMap<String, Option<Tensor>> = match serde_json::from_reader(file.take(length)) {
        Ok(header) => header,
        Err(error) if error.is_io() => return Err(error.into()),
        Err(_) => return no_header,
    };
    let data = header.values().flatten().filter_map(|tensor| tensor.data_offsets).map(|[_, end]| end).max();
    Ok(shortfall(file, data.unwrap_or(0).saturating_add(8 + length)))
}

/// The header reads like `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
pub(super) fn npy(file: &mut Reader) -> io::Result<Option<String>> {
    file.skip(6)?;
    let major_version = file.byte()?;
    file.skip(1)?;
    let length = file.little_endian(if major_version == 1 { 2 } else { 4 })?;
    let header = file.text(length)?;
    let between = |before: &str, after: char| Some(header.split_once(before)?.1.split_once(after)?.0);
    // The size of an array of records or Python objects cannot be worked out, so those pass.
    let data = || {
        let item: u64 = between("'descr': '", '\'')?.get(2..).filter(|_| !header.contains("'|O"))?.parse().ok()?;
        let mut shape = between("'shape': (", ')')?.split(',').map(str::trim).filter(|size| !size.is_empty());
        shape.try_fold(item, |bytes, size| bytes.checked_mul(size.parse().ok()?))
    };
    Ok(data().and_then(|data| shortfall(file, data.saturating_add(file.position()))))
}

/// The superblock has the address of the end of the file, and that of the root group.
pub(super) fn hdf5(file: &mut Reader) -> io::Result<Option<String>> {
    const OPEN_FOR_WRITING: u8 = 1;

    let superblock = file.at(0, 16)?;
    let version = superblock[8];
    let (width, first_address, root_index) = match version {
        0 => (superblock[13], 24, 5),
        1 => (superblock[13], 28, 5),
        2 | 3 => (superblock[9], 12, 3),
        _ => return Ok(None),
    };
    if width != 8 {
        return Ok(None);
    }
    file.skip(first_address)?;
    let addresses = (0..=root_index).map(|_| file.little_endian(8)).collect::<io::Result<Vec<_>>>()?;
    // If an HDF5 driver has split the file, each part is shorter than the address of the end.
    if version < 2 && addresses[3] != u64::MAX {
        return Ok(None);
    }
    if let Some(file_defect) = shortfall(file, addresses[2]) {
        return Ok(Some(file_defect));
    }
    // The library keeps the root group in memory until it flushes the file, so zeros there mean that it never did.
    let is_open = version == 3 && superblock[11] & OPEN_FOR_WRITING != 0 || file.at(addresses[root_index], 1)? == [0];
    Ok(is_open.then(|| "was not closed by its writer".to_owned()))
}

/// The file has metadata, then the shape, type and offset of each tensor, and then their data.
pub(super) fn gguf(file: &mut Reader) -> io::Result<Option<String>> {
    file.skip(4)?;
    if !matches!(file.little_endian(4)?, 2 | 3) {
        return Ok(None);
    }
    let tensors = file.little_endian(8)?;
    let pairs = file.little_endian(8)?;
    if tensors.max(pairs) > MAX_HEADER_ITEMS {
        return Ok(None);
    }
    let mut alignment = 32;
    for _ in 0..pairs {
        let length = file.little_endian(8)?;
        let key = file.text(length)?;
        let kind = file.little_endian(4)?;
        if key == "general.alignment" {
            alignment = file.little_endian(4)?.max(1);
        } else {
            skip_gguf_value(file, kind)?;
        }
    }
    let mut data = None;
    for _ in 0..tensors {
        skip_gguf_value(file, GGUF_STRING)?;
        let mut elements = 1_u64;
        for _ in 0..file.little_endian(4)? {
            elements = elements.saturating_mul(file.little_endian(8)?);
        }
        // The types are F32, and F16 and BF16. For a quantized type, one bit is a safe lower bound.
        let bits = match file.little_endian(4)? {
            0 => 32,
            1 | 30 => 16,
            _ => 1,
        };
        data = data.max(Some(file.little_endian(8)?.saturating_add(elements.saturating_mul(bits) / 8)));
    }
    Ok(data.and_then(|data| shortfall(file, data.saturating_add(file.position().next_multiple_of(alignment)))))
}

const GGUF_STRING: u64 = 8;
const GGUF_ARRAY: u64 = 9;

fn skip_gguf_value(file: &mut Reader, kind: u64) -> io::Result<()> {
    let (kind, count) = if kind == GGUF_ARRAY { (file.little_endian(4)?, file.little_endian(8)?) } else { (kind, 1) };
    match kind {
        0 | 1 | 7 => file.skip(count),
        2 | 3 => file.skip(count.saturating_mul(2)),
        4..=6 => file.skip(count.saturating_mul(4)),
        10..=12 => file.skip(count.saturating_mul(8)),
        GGUF_STRING if count <= MAX_HEADER_ITEMS => {
            for _ in 0..count {
                let length = file.little_endian(8)?;
                file.skip(length)?;
            }
            Ok(())
        }
        _ => Err(ErrorKind::InvalidData.into()),
    }
}

/// The index of a TensorFlow checkpoint is a table that ends with a magic number.
pub(super) fn tensorflow_index(file: &mut Reader) -> io::Result<Option<String>> {
    const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

    Ok(missing_trailer(file.tail(8)? == MAGIC.to_le_bytes(), "the footer of a TensorFlow index"))
}
