//! The files that hold an attempt's metrics: an index of names, and one file of fixed-size [`Point`]s for each series.

use serde::{Deserialize, Serialize};
use trainyard_model::Timestamp;
use trainyard_model::metrics::Number;

/// A line of JSON for each [`SeriesKey`]. The series of line N, from 0, is in [`series_file`].
pub const INDEX_FILE: &str = "series";

/// The names and files of the series that sample an attempt's GPUs: their mean utilization in percent, and the bytes in
/// use on the fullest.
pub const GPU_FILES: [(&str, &str); 2] = [("utilization", "gpu.utilization"), ("memory", "gpu.memory")];

pub fn series_file(number: usize) -> String {
    format!("series.{number}")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeriesKey {
    pub name: String,
    /// Whether the series comes from one of the job's files. Those have more digits than the log, so they are
    /// preferred.
    pub from_file: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// Counted through all epochs. Absent where the run shows no counter.
    pub step: Option<u64>,
    pub time: Timestamp,
    pub value: Number,
}

impl Point {
    pub const SIZE: usize = 24;

    /// The last point of a series may yet be replaced by another of its step, but hardly after some seconds.
    pub fn is_settled(self, now: Timestamp) -> bool {
        self.step.is_none() || now.0 - self.time.0 > 3000
    }

    pub fn encode(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let words = [self.step.unwrap_or(u64::MAX), self.time.0.cast_unsigned(), self.value.0.to_bits()];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    pub fn decode(bytes: &[u8; Self::SIZE]) -> Self {
        let word = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
        let step = Some(word(0)).filter(|&step| step != u64::MAX);
        Self { step, time: Timestamp(word(1).cast_signed()), value: Number(f64::from_bits(word(2))) }
    }
}
