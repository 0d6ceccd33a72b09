//! Reading the memory of a process that runs on. Whatever is read may be outdated or wrong, so every read may fail, and
//! all sums of addresses wrap.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub(super) struct Memory(File);

impl Memory {
    pub(super) fn open(pid: i32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/mem")).map(Self)
    }

    pub(super) fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, base.wrapping_add(offset)).ok()?;
        Some(bytes)
    }

    /// The caller bounds `length`.
    pub(super) fn bytes(&self, base: u64, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length.try_into().ok()?];
        self.0.read_exact_at(&mut bytes, base.wrapping_add(offset)).ok()?;
        Some(bytes)
    }

    pub(super) fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    pub(super) fn u32(&self, base: u64, offset: u64) -> Option<u32> {
        self.array(base, offset).map(u32::from_le_bytes)
    }

    pub(super) fn u16(&self, base: u64, offset: u64) -> Option<u16> {
        self.array(base, offset).map(u16::from_le_bytes)
    }

    /// Returns `None` for a string that does not end within `most` bytes.
    pub(super) fn c_string(&self, address: u64, most: usize) -> Option<String> {
        let mut bytes = vec![0; most];
        let length = self.0.read_at(&mut bytes, address).ok()?;
        bytes.truncate(bytes[..length].iter().position(|&byte| byte == 0)?);
        String::from_utf8(bytes).ok()
    }
}
