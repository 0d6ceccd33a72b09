//! Finding the symbols of Python and libc in a process, as its loader would.
//!
//! Only the memory is read, and no file. So it makes no difference if the program is stripped, is in a container, or has
//! been replaced since its start.

use super::memory::Memory;

/// The beginning of a 64-bit, little-endian ELF file.
const ELF_MAGIC: [u8; 6] = *b"\x7fELF\x02\x01";
const PROGRAM_HEADER_BYTES: u64 = 56;
const DYNAMIC_ENTRY_BYTES: u64 = 16;
const SYMBOL_BYTES: u64 = 24;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
/// No list that is walked here is this long in a real program.
const MAX_ENTRIES: u64 = 512;
/// The beginnings of the names of the files that are searched besides the program.
const LIBRARIES: [&str; 5] = ["python", "libpython", "libc.so", "libc-", "ld-musl"];

pub(super) struct Symbols<'a> {
    memory: &'a Memory,
    objects: Vec<LoadedObject>,
}

/// The addresses of the dynamic symbol table of one ELF file.
struct LoadedObject {
    bias: u64,
    names: u64,
    symbols: u64,
    hashes: u64,
}

impl<'a> Symbols<'a> {
    /// `maps` is the text of the process's file of that name.
    pub(super) fn of(memory: &'a Memory, maps: &str) -> Self {
        let objects = object_starts(maps).filter_map(|start| LoadedObject::at(memory, start)).collect();
        Self { memory, objects }
    }

    pub(super) fn find(&self, name: &str) -> Option<u64> {
        self.objects.iter().find_map(|object| object.find(self.memory, name))
    }
}

/// The program is the file at the lowest address. It comes first, since its copy of a library's variable is the one in use.
fn object_starts(maps: &str) -> impl Iterator<Item = u64> {
    let files = maps.lines().filter_map(|line| {
        let name = line.rsplit_once('/')?.1;
        let start = u64::from_str_radix(line.split_once('-')?.0, 16).ok()?;
        let offset = u64::from_str_radix(line.split(' ').nth(2)?, 16).ok()?;
        let is_private = line.split(' ').nth(1)?.ends_with('p');
        // A GPU's driver maps its device at addresses below the program's.
        (offset == 0 && is_private && !line.contains(" /dev/")).then_some((start, name))
    });
    let is_searched = |position, name: &str| position == 0 || LIBRARIES.iter().any(|start| name.starts_with(start));
    files.enumerate().filter(move |&(position, (_, name))| is_searched(position, name)).map(|(_, (start, _))| start)
}

impl LoadedObject {
    fn at(memory: &Memory, start: u64) -> Option<Self> {
        if memory.array(start, 0)? != ELF_MAGIC {
            return None;
        }
        let headers = start.wrapping_add(memory.word(start, 32)?);
        let header_count = u64::from(memory.u16(start, 56)?).min(MAX_ENTRIES);
        let address_of = |kind: u32| {
            let mut offsets = (0..header_count).map(|index| index * PROGRAM_HEADER_BYTES);
            memory.word(headers, offsets.find(|&offset| memory.u32(headers, offset) == Some(kind))? + 16)
        };
        let bias = start.wrapping_sub(address_of(libc::PT_LOAD)?);
        let dynamic = bias.wrapping_add(address_of(libc::PT_DYNAMIC)?);
        let table = |wanted: u64| {
            let offsets = (0..MAX_ENTRIES).map(|index| index * DYNAMIC_ENTRY_BYTES);
            let mut tags = offsets.map_while(|at| Some((memory.word(dynamic, at).filter(|&tag| tag != 0)?, at)));
            let address = memory.word(dynamic, tags.find(|&(tag, _)| tag == wanted)?.1 + 8)?;
            // glibc relocates these addresses in place, and musl does not.
            Some(if address < start { address.wrapping_add(bias) } else { address })
        };
        Some(Self { bias, names: table(DT_STRTAB)?, symbols: table(DT_SYMTAB)?, hashes: table(DT_GNU_HASH)? })
    }

    fn find(&self, memory: &Memory, name: &str) -> Option<u64> {
        let entry = |offset| memory.u32(self.hashes, offset).map(u64::from);
        let bucket_count = entry(0)?;
        let first_hashed = entry(4)?;
        let buckets = 16 + 8 * entry(8)?;
        let chains = buckets + 4 * bucket_count;
        let hash = name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let first = entry(buckets + 4 * u64::from(hash).checked_rem(bucket_count)?)?;
        for index in first..first + MAX_ENTRIES {
            let link = entry(chains + 4 * index.checked_sub(first_hashed)?)?;
            let symbol = self.symbols.wrapping_add(index * SYMBOL_BYTES);
            let name_address = self.names.wrapping_add(memory.u32(symbol, 0)?.into());
            let is_defined = memory.u16(symbol, 6)? != 0;
            if is_defined && memory.c_string(name_address, name.len() + 1).as_deref() == Some(name) {
                return Some(self.bias.wrapping_add(memory.word(symbol, 8)?));
            }
            // The lowest bit ends a chain.
            if link & 1 == 1 {
                break;
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_python_and_libc_are_searched_and_no_device() {
        let maps = "\
1000-2000 rw-s 00000000 00:05 1   /memfd:ring (deleted)
2000-3000 rw-p 00000000 00:05 2   /dev/nvidiactl
4000-5000 r--p 00000000 08:01 3   /my tools/blender
5000-6000 r-xp 00001000 08:01 3   /my tools/blender
6000-7000 rw-p 00000000 00:00 0   [heap]
7000-8000 r--p 00000000 08:01 4   /usr/lib/python3/libtorch.so
8000-9000 r--p 00000000 08:01 5   /usr/lib/libpython3.12.so.1.0 (deleted)
9000-a000 r--p 00000000 08:01 6   /usr/lib/libc.so.6";
        assert_eq!(object_starts(maps).collect::<Vec<_>>(), [0x4000, 0x8000, 0x9000]);
    }
}
