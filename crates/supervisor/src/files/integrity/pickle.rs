//! Python's pickle, and what `torch.save` wrote before PyTorch 1.6. Opcodes are walked, and never run.

use std::collections::HashMap;
use std::io::{self, ErrorKind};

use super::reader::{MAX_HEADER_ITEMS, Reader, missing_trailer, shortfall};

/// A pickle of PyTorch's magic number.
pub(super) const LEGACY_TORCH: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
const STOP_OPCODE: u8 = b'.';
/// A longer string is neither the key of a storage nor the name of a module.
const MAX_KEY: u64 = 64;

/// The opcodes that can be part of a storage's description or name a module.
enum Opcode {
    Global(String),
    Put(u64),
    Get(u64),
    Text(String),
    Number(u64),
    Other,
}

pub(super) fn plain(file: &mut Reader) -> io::Result<Option<String>> {
    // joblib writes raw arrays between the opcodes, so for its files only the last byte can be checked.
    let mut is_joblib = false;
    let walked = walk(file, |opcode| {
        is_joblib |= matches!(opcode, Opcode::Global(name) | Opcode::Text(name) if name.contains("joblib"));
    });
    let is_whole = match walked {
        Ok(()) if !is_joblib => true,
        Err(error) if !is_joblib && error.kind() == ErrorKind::UnexpectedEof => false,
        _ => file.tail(1)? == [STOP_OPCODE],
    };
    Ok(missing_trailer(is_whole, "the end of its pickle"))
}

/// The file is five pickles, of which the fourth is the saved object. Each storage follows, as 8 bytes for its length and
/// then its elements.
pub(super) fn legacy_torch(file: &mut Reader) -> io::Result<Option<String>> {
    for _ in 0..3 {
        walk(file, drop)?;
    }
    let mut storages = Storages::default();
    walk(file, |opcode| storages.see(opcode))?;
    walk(file, drop)?;
    let needed =
        storages.bytes.values().fold(file.position(), |sum, bytes| sum.saturating_add(*bytes).saturating_add(8));
    Ok(shortfall(file, needed))
}

/// Finds the tuples `('storage', torch.FloatStorage, KEY, DEVICE, ELEMENTS, …)` among the opcodes.
#[derive(Default)]
struct Storages {
    /// The size of each storage, by its key.
    bytes: HashMap<String, u64>,
    /// The size of an element for each type of storage, by its place in the pickle's memo.
    memo: HashMap<u64, u64>,
    seen: TupleState,
}

/// How much of such a tuple has been seen. `element` is the size of one element.
#[derive(Default)]
enum TupleState {
    #[default]
    Nothing,
    Type {
        element: u64,
    },
    Key {
        element: u64,
        key: String,
    },
}

impl Storages {
    fn see(&mut self, opcode: Opcode) {
        let of_type =
            |element: Option<u64>| element.map_or(TupleState::Nothing, |element| TupleState::Type { element });
        self.seen = match (std::mem::take(&mut self.seen), opcode) {
            (_, Opcode::Global(name)) => of_type(element_size(&name)),
            (TupleState::Nothing, Opcode::Get(place)) => of_type(self.memo.get(&place).copied()),
            (TupleState::Type { element }, Opcode::Put(place)) => {
                self.memo.insert(place, element);
                TupleState::Type { element }
            }
            (TupleState::Type { element }, Opcode::Text(key)) => TupleState::Key { element, key },
            (TupleState::Key { element, key }, Opcode::Number(elements)) => {
                self.bytes.insert(key, elements * element);
                TupleState::Nothing
            }
            (key @ TupleState::Key { .. }, Opcode::Put(_) | Opcode::Get(_) | Opcode::Text(_)) => key,
            _ => TupleState::Nothing,
        };
    }
}

fn element_size(class: &str) -> Option<u64> {
    Some(match class.strip_prefix("torch")?.rsplit_once('.')?.1.strip_suffix("Storage")? {
        "ComplexDouble" => 16,
        "Double" | "Long" | "ComplexFloat" => 8,
        "Float" | "Int" => 4,
        "Half" | "BFloat16" | "Short" => 2,
        _ => 1,
    })
}

/// Reads one pickle, up to its STOP.
fn walk(file: &mut Reader, mut visit: impl FnMut(Opcode)) -> io::Result<()> {
    for _ in 0..MAX_HEADER_ITEMS {
        match file.byte()? {
            STOP_OPCODE => return Ok(()),
            code => visit(read_opcode(file, code)?),
        }
    }
    Err(ErrorKind::InvalidData.into())
}

/// The arguments are as Python's `pickletools` lists them.
fn read_opcode(file: &mut Reader, code: u8) -> io::Result<Opcode> {
    let skipped = match code {
        b'c' | b'i' => return Ok(Opcode::Global(format!("{}.{}", file.line()?, file.line()?))),
        b'q' => return file.little_endian(1).map(Opcode::Put),
        b'r' => return file.little_endian(4).map(Opcode::Put),
        b'h' => return file.little_endian(1).map(Opcode::Get),
        b'j' => return file.little_endian(4).map(Opcode::Get),
        b'K' => return file.little_endian(1).map(Opcode::Number),
        b'M' => return file.little_endian(2).map(Opcode::Number),
        b'J' => return file.little_endian(4).map(Opcode::Number),
        b'U' | b'X' | 0x8c => match file.little_endian(if code == b'X' { 4 } else { 1 })? {
            length @ ..=MAX_KEY => return file.text(length).map(Opcode::Text),
            length => length,
        },
        b'F' | b'I' | b'L' | b'P' | b'S' | b'V' | b'g' | b'p' => return file.line().map(|_| Opcode::Other),
        // A length, and as many bytes.
        b'C' | 0x8a => file.little_endian(1)?,
        b'B' | b'T' | 0x8b => file.little_endian(4)?,
        0x8d | 0x8e | 0x96 => file.little_endian(8)?,
        // An argument of a fixed size, or none.
        0x80 | 0x82 => 1,
        0x83 => 2,
        0x84 => 4,
        b'G' | 0x95 => 8,
        0x81 | 0x85..=0x89 | 0x8f..=0x94 | 0x97 | 0x98 => 0,
        _ if b"()012NQR]abdelostu}".contains(&code) => 0,
        _ => return Err(ErrorKind::InvalidData.into()),
    };
    file.skip(skipped).map(|()| Opcode::Other)
}
