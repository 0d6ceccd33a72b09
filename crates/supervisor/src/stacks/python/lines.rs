//! From the place of an instruction in its bytecode to its line in the source.

/// The formats of a code object's table of lines.
#[derive(Clone, Copy)]
pub(super) enum LineFormat {
    /// Up to 3.9: pairs of how many bytes later the line changes, and by how much.
    Increments,
    /// In 3.10: pairs of the length of a range of bytes, and the change of the line before it.
    Ranges,
    /// From 3.11 on: entries of varying length, which have the columns too.
    Locations,
}

const NO_LINE_IN_RANGE: i8 = -128;

impl LineFormat {
    /// Returns the line of the instruction at the byte `offset`, if it has one.
    pub(super) fn line(self, table: &[u8], first_line: u32, offset: u64) -> Option<u32> {
        let change = match self {
            Self::Increments => Some(by_increments(table, offset)),
            Self::Ranges => by_ranges(table, offset),
            Self::Locations => by_locations(table, offset),
        };
        (i64::from(first_line) + change?).try_into().ok()
    }
}

fn by_increments(table: &[u8], offset: u64) -> i64 {
    let mut start = 0;
    let mut change = 0;
    for &[length, step] in table.as_chunks().0 {
        start += u64::from(length);
        if start > offset {
            break;
        }
        change += i64::from(step.cast_signed());
    }
    change
}

fn by_ranges(table: &[u8], offset: u64) -> Option<i64> {
    let mut end = 0;
    let mut change = 0;
    for &[length, step] in table.as_chunks().0 {
        let step = Some(step.cast_signed()).filter(|&step| step != NO_LINE_IN_RANGE);
        change += i64::from(step.unwrap_or(0));
        end += u64::from(length);
        if end > offset {
            return step.and(Some(change));
        }
    }
    None
}

/// Only the first byte of an entry has its highest bit set. It gives the entry's form, and how many words it covers.
fn by_locations(table: &[u8], offset: u64) -> Option<i64> {
    let mut end = 0;
    let mut change = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (head, rest) = entry.split_first()?;
        let step = match head >> 3 & 15 {
            15 => None,
            13 | 14 => Some(signed_varint(rest)),
            form @ 10..=12 => Some(i64::from(form - 10)),
            _ => Some(0),
        };
        change += step.unwrap_or(0);
        end += 2 * u64::from((head & 7) + 1);
        if end > offset {
            return step.and(Some(change));
        }
    }
    None
}

/// Each byte has six bits of the number, and a seventh if more follow. The number's lowest bit is its sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (byte, shift) in bytes.iter().zip((0..36).step_by(6)) {
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 1 { -(value >> 1) } else { value >> 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(format: LineFormat, table: &[u8]) -> Vec<Option<u32>> {
        [0, 2, 4, 6, 8].map(|offset| format.line(table, 10, offset)).to_vec()
    }

    #[test]
    fn each_format_goes_forwards_and_backwards_and_may_lack_a_line() {
        let increments = [0, 1, 2, 127, 0, 73, 4, 0xfe];
        assert_eq!(lines(LineFormat::Increments, &increments), [11, 211, 211, 209, 209].map(Some));

        let expected = [Some(11), Some(211), None, Some(209), None];
        assert_eq!(lines(LineFormat::Ranges, &[2, 1, 0, 127, 2, 73, 2, 0x80, 2, 0xfe]), expected);
        assert_eq!(lines(LineFormat::Locations, &[0xd8, 4, 9, 0xf0, 0x50, 6, 0, 1, 1, 0xf8, 0xe8, 5]), expected);
    }
}
