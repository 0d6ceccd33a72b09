//! Series of numbers, and the files in an attempt's folder that hold them. The agent writes them and the server reads.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Per job. Names that hold a counter or an id would otherwise grow without end.
pub const MAX_NAMES: usize = 200;
/// In bytes. A longer name is cut.
pub const MAX_NAME: usize = 200;
/// A line of JSON for each [`SeriesKey`]. The series of line N, from 0, is in [`series_file`].
pub const INDEX_FILE: &str = "series";

/// Of samples of an attempt's cards, each with its name: their mean in percent, and the bytes on the fullest.
pub const GPU_FILES: [(&str, &str); 2] = [("utilization", "gpu.utilization"), ("memory", "gpu.memory")];

pub fn series_file(number: usize) -> String {
    format!("series.{number}")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeriesKey {
    pub name: String,
    /// It comes from one of the job's files. These have more digits than the log, and go before it.
    pub from_file: bool,
}

/// A float that survives JSON: one that is not finite is `"nan"`, `"inf"` or `"-inf"`.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f64);

/// By bits, so that a NaN that stays NaN is no change.
impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

/// Four significant digits.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded: f64 = format!("{:.3e}", self.0).parse().unwrap_or(self.0);
        match rounded.abs() {
            size if size.is_nan() => f.write_str("nan"),
            size if size == 0.0 || (1e-3..1e6).contains(&size) => write!(f, "{rounded}"),
            _ => write!(f, "{rounded:e}"),
        }
    }
}

impl JsonSchema for Number {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Number".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "anyOf": [{ "type": "number" }, { "enum": ["nan", "inf", "-inf"] }] })
    }
}

impl Serialize for Number {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_finite() { serializer.serialize_f64(self.0) } else { serializer.collect_str(self) }
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Finite(f64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Finite(value) => Ok(Self(value)),
            Written::Text(text) => text.parse().map(Self).map_err(serde::de::Error::custom),
        }
    }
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

/// A point, as clients get it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub attempt: u32,
    pub step: Option<u64>,
    pub time: Timestamp,
    pub value: Number,
}

/// One metric through all attempts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Series {
    pub name: String,
    pub count: u64,
    pub last: Number,
    /// Of the finite values.
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Thinned, keeping the lowest and highest of each stretch.
    pub points: Vec<Sample>,
}
