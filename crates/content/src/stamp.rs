use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use trainyard_model::content::Digest;

use crate::disk;

const NANOS: i64 = 1_000_000_000;

/// What any write to a file changes: its size, its mtime or its ctime. No program can set the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp(pub(crate) [i64; 3]);

impl Stamp {
    pub(crate) const SIZE: usize = 24;

    pub(crate) fn of(file: &Metadata) -> Self {
        Self::new(file.len().cast_signed(), [(file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec())])
    }

    pub(crate) fn of_stat(file: &rustix::fs::Stat) -> Self {
        let times = [(file.st_mtime, file.st_mtime_nsec), (file.st_ctime, file.st_ctime_nsec)];
        Self::new(file.st_size, times.map(|(seconds, nanos)| (seconds, nanos.try_into().unwrap_or(0))))
    }

    fn new(size: i64, times: [(i64, i64); 2]) -> Self {
        let [mtime, ctime] = times.map(|(seconds, nanos)| seconds.wrapping_mul(NANOS).wrapping_add(nanos));
        Self([size, mtime, ctime])
    }

    pub(crate) fn size(self) -> u64 {
        self.0[0].cast_unsigned()
    }

    /// Whether a write after `now` is sure to change it. A filesystem's clock moves in ticks, or in whole seconds.
    pub(crate) fn is_settled(self, now: SystemTime) -> bool {
        let tick = if self.0[2] % NANOS == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.0[2].cast_unsigned()) + tick < now
    }

    pub(crate) fn encode(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes.copy_from_slice(self.0.map(i64::to_le_bytes).as_flattened());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8; Self::SIZE]) -> Self {
        Self(std::array::from_fn(|at| i64::from_le_bytes(bytes.as_chunks().0[at])))
    }
}

/// The hashes of a tree's files from the last time, by inode and stamp, so that only what has changed is read again.
#[derive(Default)]
pub struct KnownHashes {
    file: PathBuf,
    pub(crate) known: HashMap<(u64, Stamp), Digest>,
}

impl KnownHashes {
    const RECORD: usize = 8 + Stamp::SIZE + 32;

    pub fn load(file: PathBuf) -> Self {
        let bytes = fs::read(&file).unwrap_or_default();
        let record = |record: &[u8; Self::RECORD]| {
            let (inode, rest) = record.split_first_chunk()?;
            let (stamp, digest) = rest.split_first_chunk()?;
            Some(((u64::from_le_bytes(*inode), Stamp::decode(stamp)), Digest(digest.try_into().ok()?)))
        };
        Self { known: bytes.as_chunks().0.iter().filter_map(record).collect(), file }
    }

    pub fn save(&self) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(self.known.len() * Self::RECORD);
        for ((inode, stamp), digest) in &self.known {
            [&inode.to_le_bytes()[..], &stamp.encode(), &digest.0].into_iter().for_each(|part| bytes.extend(part));
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.file.parent().unwrap_or(&self.file))?;
        disk::replace(&self.file, &bytes)
    }

    /// For when one has turned out to be wrong.
    pub fn forget(&self) {
        let _ = fs::remove_file(&self.file);
    }
}
