//! The two files that hold an attempt's output. The supervisor writes them and the server reads them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trainyard_model::Timestamp;

/// stdout and stderr, byte for byte.
pub const TEXT_FILE: &str = "log";
/// A [`Mark`] for each second in which there was output.
pub const MARKS_FILE: &str = "times";

/// The bytes from `offset` up to the next mark were written in the same second as `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub offset: u64,
    pub time: Timestamp,
}

impl Mark {
    pub const SIZE: usize = 16;

    pub fn encode(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..8].copy_from_slice(&self.offset.to_le_bytes());
        bytes[8..].copy_from_slice(&self.time.0.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; Self::SIZE]) -> Self {
        let (halves, _) = bytes.as_chunks();
        Self { offset: u64::from_le_bytes(halves[0]), time: Timestamp(i64::from_le_bytes(halves[1])) }
    }
}
