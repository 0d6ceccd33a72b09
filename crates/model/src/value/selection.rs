//! Naming jobs by id, by range or by name.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobId, ParseError};

/// One way to name jobs: `12`, `10-33` or `@NAME`.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(untagged)]
pub enum Selector {
    Id(JobId),
    /// The jobs that exist between two ids, both included.
    #[schemars(skip)]
    Range(JobId, JobId),
    /// The jobs of the latest submit with this name.
    Name(String),
}

impl Selector {
    pub fn between(first: JobId, last: JobId) -> Self {
        if first == last { Self::Id(first) } else { Self::Range(first, last) }
    }

    /// The first and last id. A name has none until it is looked up.
    pub fn ends(&self) -> Option<(JobId, JobId)> {
        match *self {
            Self::Id(id) => Some((id, id)),
            Self::Range(first, last) => Some((first, last)),
            Self::Name(_) => None,
        }
    }
}

/// Sorts ranges of ids, and merges those that overlap.
pub fn without_overlaps(ranges: impl IntoIterator<Item = (JobId, JobId)>) -> Vec<(JobId, JobId)> {
    let mut ranges: Vec<_> = ranges.into_iter().collect();
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        if overlaps {
            kept.1 = kept.1.max(next.1);
        }
        overlaps
    });
    ranges
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Range(first, last) => write!(f, "{first}-{last}"),
            Self::Name(name) => write!(f, "@{name}"),
        }
    }
}

impl FromStr for Selector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if let Some(name) = text.strip_prefix('@').filter(|name| !name.is_empty()) {
            return Ok(Self::Name(name.to_owned()));
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.parse(), last.parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self::between(first, last)),
            (Ok(first), Ok(last)) => {
                Err(ParseError(format!("the range {text} is empty; did you mean {last}-{first}?")))
            }
            _ if text.starts_with(char::is_alphabetic) => {
                Err(ParseError(format!("expected an id (12) or a range (10-33); a name is written @{text}")))
            }
            _ => Err(ParseError(format!("{text:?} names no job; expected an id (12), a range (10-33) or @NAME"))),
        }
    }
}

/// An id is a number, as it is everywhere else.
impl Serialize for Selector {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Self::Id(id) = self { id.serialize(serializer) } else { serializer.collect_str(self) }
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_overlap_are_merged() {
        let ranges =
            |all: &[(u32, u32)]| all.iter().map(|&(first, last)| (JobId(first), JobId(last))).collect::<Vec<_>>();
        assert_eq!(without_overlaps(ranges(&[(7, 7), (1, 5), (2, 3), (5, 6), (7, 7)])), ranges(&[(1, 6), (7, 7)]));
    }

    #[test]
    fn ids_ranges_and_names_are_told_apart() {
        assert_eq!("12".parse(), Ok(Selector::Id(JobId(12))));
        assert_eq!("10-33".parse(), Ok(Selector::Range(JobId(10), JobId(33))));
        assert_eq!("@1-2".parse(), Ok(Selector::Name("1-2".into())));
        for text in ["", "@", "train", "33-10", "-3", "3-", "1-2-3", "99999999999"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
