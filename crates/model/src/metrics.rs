//! A job's metrics, as the API gives them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// The most metric names for one job. Names that hold a counter or an id would otherwise grow without end.
pub const MAX_NAMES: usize = 200;
/// The most bytes in a metric's name. A longer name is cut.
pub const MAX_NAME: usize = 200;

/// A float that survives JSON: one that is not finite is `"nan"`, `"inf"` or `"-inf"`.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f64);

/// Numbers are compared by their bits, so that a NaN that stays NaN is no change.
impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

/// A number is shown with four significant digits.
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
