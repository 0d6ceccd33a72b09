//! The feed, by which a job's own metrics files reach the agent.
//!
//! Only the supervisor may touch those files, so it copies what they gain into one file of the attempt's folder. An agent
//! that reads the feed again after a restart gets the same points.

use trainyard_model::Timestamp;

pub const FEED_FILE: &str = "feed";
/// The most bytes in one entry.
pub const MAX_PAYLOAD: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedEntryKind {
    /// The source begins, or begins anew because it was rewritten. The payload is its path.
    Open,
    /// The payload is its next bytes.
    Bytes,
}

/// The start of an entry. `length` bytes of payload follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeedEntryHeader {
    pub kind: FeedEntryKind,
    pub source: u8,
    pub length: u32,
    pub time: Timestamp,
}

impl FeedEntryHeader {
    pub const SIZE: usize = 14;

    pub fn encode(self) -> Vec<u8> {
        [&[self.kind as u8, self.source][..], &self.length.to_le_bytes(), &self.time.0.to_le_bytes()].concat()
    }

    pub fn decode(bytes: [u8; Self::SIZE]) -> Self {
        let [kind, source, a, b, c, d, time @ ..] = bytes;
        let kind = if kind == FeedEntryKind::Open as u8 { FeedEntryKind::Open } else { FeedEntryKind::Bytes };
        Self { kind, source, length: u32::from_le_bytes([a, b, c, d]), time: Timestamp(i64::from_le_bytes(time)) }
    }
}
