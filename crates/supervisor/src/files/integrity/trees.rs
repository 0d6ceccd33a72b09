//! JSON and `MessagePack`, which are complete when every object and list that they open is closed.

use std::io;

use rmp::Marker;
use serde::de::IgnoredAny;

use super::reader::{MAX_HEADER_ITEMS, Reader, missing_trailer};

const MAX_JSON: u64 = 16 << 20;

/// Checks one object, or one on each line. A list always passes, since Chrome's trace format lets it stay open.
pub(super) fn json(file: &mut Reader) -> io::Result<Option<String>> {
    if file.len() > MAX_JSON {
        return Ok(None);
    }
    let bytes = file.head(MAX_JSON)?;
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Ok(None);
    }
    // Python writes `NaN` and `Infinity`, at which a parser would stop before it came to the end.
    let text = String::from_utf8_lossy(&bytes).replace("NaN", "0").replace("Infinity", "0");
    let text = text.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "\0+-.".contains(c));
    let error = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().find_map(Result::err);
    Ok(missing_trailer(!error.is_some_and(|error| error.is_eof()), "the end of its JSON"))
}

/// Walks the items without reading their data. The only defect that this finds is a file cut short, as `UnexpectedEof`.
pub(super) fn msgpack(file: &mut Reader) -> io::Result<Option<String>> {
    let mut pending = 1_u64;
    for _ in 0..MAX_HEADER_ITEMS {
        let (children, data) = match Marker::from_u8(file.byte()?) {
            Marker::Reserved => break,
            Marker::FixArray(count) => (count.into(), 0),
            Marker::Array16 => (file.big_endian(2)?, 0),
            Marker::Array32 => (file.big_endian(4)?, 0),
            Marker::FixMap(count) => (2 * u64::from(count), 0),
            Marker::Map16 => (2 * file.big_endian(2)?, 0),
            Marker::Map32 => (2 * file.big_endian(4)?, 0),
            Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => (0, 0),
            Marker::U8 | Marker::I8 => (0, 1),
            Marker::U16 | Marker::I16 | Marker::FixExt1 => (0, 2),
            Marker::U32 | Marker::I32 | Marker::F32 => (0, 4),
            Marker::U64 | Marker::I64 | Marker::F64 => (0, 8),
            Marker::FixStr(length) => (0, length.into()),
            Marker::Str8 | Marker::Bin8 => (0, file.big_endian(1)?),
            Marker::Str16 | Marker::Bin16 => (0, file.big_endian(2)?),
            Marker::Str32 | Marker::Bin32 => (0, file.big_endian(4)?),
            // The data of an extension follows a byte for its type.
            Marker::FixExt2 => (0, 1 + 2),
            Marker::FixExt4 => (0, 1 + 4),
            Marker::FixExt8 => (0, 1 + 8),
            Marker::FixExt16 => (0, 1 + 16),
            Marker::Ext8 => (0, 1 + file.big_endian(1)?),
            Marker::Ext16 => (0, 1 + file.big_endian(2)?),
            Marker::Ext32 => (0, 1 + file.big_endian(4)?),
        };
        file.skip(data)?;
        pending = pending - 1 + children;
        if pending == 0 {
            break;
        }
    }
    Ok(None)
}
