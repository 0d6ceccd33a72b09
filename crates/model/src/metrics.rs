//! A job's metrics, as the API gives them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// The most metric names for one job. Names that hold a counter or an id would otherwise grow without end.
pub const MAX_NAMES: usize = 200;
/// The most bytes in a metric's name. A longer name is cut.
pub const MAX_NAME: usize = 200;

/// A name that is read from a log loses its case and its punctuation, so a user may write it as the script prints it.
pub fn is_same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !" _-/".contains(*c)).flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}

/// Finds the metric that a user means by `wanted`. The exact name goes first.
pub fn find_name<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    names.into_iter().filter(|name| is_same_name(wanted, name)).min_by_key(|&name| (name != wanted, name))
}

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

/// The mean of some runs' values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mean {
    pub mean: Number,
    /// The sample standard deviation. Null for a single value.
    pub std: Option<Number>,
    pub count: u32,
}

impl Mean {
    /// Returns `None` if there are no values.
    pub fn of(values: &[f64]) -> Option<Self> {
        let (&first, others) = values.split_first()?;
        let count = u32::try_from(values.len()).ok()?;
        // Summing the distances from the first keeps the mean of equal values exact.
        let mean = first + others.iter().map(|value| (value - first) / f64::from(count)).sum::<f64>();
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let std = (count > 1).then(|| Number((squares / f64::from(count - 1)).sqrt()));
        Some(Self { mean: Number(mean), std, count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spread_is_that_of_a_sample_and_a_single_value_has_none() {
        let mean = |mean, std: Option<f64>, count| Some(Mean { mean: Number(mean), std: std.map(Number), count });
        assert_eq!(Mean::of(&[1.0, 4.0, 7.0]), mean(4.0, Some(3.0), 3));
        assert_eq!(Mean::of(&[0.1; 7]), mean(0.1, Some(0.0), 7));
        assert_eq!(Mean::of(&[f64::INFINITY]), mean(f64::INFINITY, None, 1));
        assert_eq!(Mean::of(&[]), None);
    }
}
