//! Telling from a file's metadata alone whether it has been written.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Any write to a file changes its signature, since no program can set the ctime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StatSignature {
    size: i64,
    mtime_ns: i64,
    pub(crate) ctime_ns: i64,
}

impl StatSignature {
    pub(crate) const ENCODED_SIZE: usize = 24;

    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self {
            size: metadata.len().cast_signed(),
            mtime_ns: to_nanos(metadata.mtime(), metadata.mtime_nsec()),
            ctime_ns: to_nanos(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    pub(crate) fn of_stat(stat: &rustix::fs::Stat) -> Self {
        Self {
            size: stat.st_size,
            mtime_ns: to_nanos(stat.st_mtime, stat.st_mtime_nsec.try_into().unwrap_or(0)),
            ctime_ns: to_nanos(stat.st_ctime, stat.st_ctime_nsec.try_into().unwrap_or(0)),
        }
    }

    pub(crate) fn size(self) -> u64 {
        self.size.cast_unsigned()
    }

    /// Whether a write after `now` is sure to change the signature. A filesystem's clock moves in ticks, or even in
    /// whole seconds, and a second write within the same tick would not show.
    pub(crate) fn is_reliable_at(self, now: SystemTime) -> bool {
        let has_whole_seconds = self.ctime_ns % NANOS_PER_SECOND == 0;
        let tick = if has_whole_seconds { Duration::from_secs(2) } else { Duration::from_millis(20) };
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.ctime_ns.cast_unsigned()) + tick < now
    }

    pub(crate) fn encode(self) -> [u8; Self::ENCODED_SIZE] {
        let mut bytes = [0; Self::ENCODED_SIZE];
        bytes.copy_from_slice([self.size, self.mtime_ns, self.ctime_ns].map(i64::to_le_bytes).as_flattened());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8; Self::ENCODED_SIZE]) -> Self {
        let field = |index: usize| i64::from_le_bytes(bytes.as_chunks().0[index]);
        Self { size: field(0), mtime_ns: field(1), ctime_ns: field(2) }
    }
}

fn to_nanos(seconds: i64, nanos: i64) -> i64 {
    seconds.wrapping_mul(NANOS_PER_SECOND).wrapping_add(nanos)
}
