//! Naming jobs by id, by range, by name, by rank or by tag.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobId, ParseError};

const TAG_PREFIX: &str = "tag:";

/// One way to name jobs: `12`, `10-33`, `@NAME`, `best@NAME`, `best#10-33` or `tag:K=V`.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(untagged)]
pub enum Selector {
    Id(JobId),
    /// The jobs that exist between two ids, both included.
    #[schemars(skip)]
    Range(JobId, JobId),
    /// The jobs of the latest submit with this name.
    Name(String),
    /// The best job of the latest submit with this name, by its goal.
    #[schemars(skip)]
    Best(String),
    /// The best job between two ids of one sweep. Unlike a name, this means the same jobs for ever.
    #[schemars(skip)]
    BestOf(JobId, JobId),
    /// The jobs that have this key and value among their tags.
    #[schemars(skip)]
    Tag(String, String),
}

impl Selector {
    pub fn between(first: JobId, last: JobId) -> Self {
        if first == last { Self::Id(first) } else { Self::Range(first, last) }
    }

    /// The first and last id. The other selectors have none until they are looked up.
    pub fn ends(&self) -> Option<(JobId, JobId)> {
        match *self {
            Self::Id(id) => Some((id, id)),
            Self::Range(first, last) => Some((first, last)),
            Self::Name(_) | Self::Best(_) | Self::BestOf(..) | Self::Tag(..) => None,
        }
    }

    /// The jobs among which this picks the best, if it does.
    pub fn contenders(&self) -> Option<Self> {
        match self {
            Self::Best(name) => Some(Self::Name(name.clone())),
            Self::BestOf(first, last) => Some(Self::between(*first, *last)),
            Self::Id(_) | Self::Range(..) | Self::Name(_) | Self::Tag(..) => None,
        }
    }

    pub fn is_tag(&self) -> bool {
        matches!(self, Self::Tag(..))
    }

    /// Makes the fewest selectors that name exactly these ranges, which are sorted and do not overlap.
    pub fn covering(ranges: impl IntoIterator<Item = (JobId, JobId)>) -> Vec<Self> {
        let ranges: Vec<_> = ranges.into_iter().collect();
        let runs = ranges.chunk_by(|(_, last), (next, _)| last.0 + 1 == next.0);
        runs.map(|run| Self::between(run[0].0, run[run.len() - 1].1)).collect()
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
            Self::Best(name) => write!(f, "best@{name}"),
            Self::BestOf(first, last) => write!(f, "best#{first}-{last}"),
            Self::Tag(key, value) => write!(f, "{TAG_PREFIX}{key}={value}"),
        }
    }
}

impl FromStr for Selector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if let Some(name) = text.strip_prefix('@').filter(|name| !name.is_empty()) {
            return Ok(Self::Name(name.to_owned()));
        }
        if let Some(name) = text.strip_prefix("best@").filter(|name| !name.is_empty()) {
            return Ok(Self::Best(name.to_owned()));
        }
        if let Some(ids) = text.strip_prefix("best#") {
            return parse_range(ids).map(|(first, last)| Self::BestOf(first, last));
        }
        if let Some(tag) = text.strip_prefix(TAG_PREFIX) {
            let refusal = || ParseError(format!("{text:?} names no tag; write it like tag:study=lr"));
            let (key, value) = tag.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or_else(refusal)?;
            return Ok(Self::Tag(key.to_owned(), value.to_owned()));
        }
        parse_range(text).map(|(first, last)| Self::between(first, last))
    }
}

fn parse_range(text: &str) -> Result<(JobId, JobId), ParseError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let problem = match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => return Ok((first, last)),
        (Ok(first), Ok(last)) => format!("the range {text} is empty; did you mean {last}-{first}?"),
        _ if let Some(name) = text.strip_prefix("best:") => format!("the best job of a sweep is written best@{name}"),
        _ if text.starts_with(char::is_alphabetic) && !text.contains(['@', '=']) => {
            format!("expected an id (12) or a range (10-33); a name is written @{text}")
        }
        _ => format!("{text:?} names no job; expected an id (12), a range (10-33), @NAME, best@NAME or tag:K=V"),
    };
    Err(ParseError(problem))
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
    fn the_best_of_a_sweep_and_a_tag_read_as_they_are_written() {
        let cases = [
            ("best@a@b", Selector::Best("a@b".into())),
            ("best#3-3", Selector::BestOf(JobId(3), JobId(3))),
            ("tag:url=a:b=c", Selector::Tag("url".into(), "a:b=c".into())),
            ("tag:empty=", Selector::Tag("empty".into(), String::new())),
        ];
        for (text, selector) in cases {
            assert_eq!((text.parse().as_ref(), selector.to_string().as_str()), (Ok(&selector), text));
        }
        assert_eq!(["#12", "#10-#33"].map(str::parse::<Selector>), ["12", "10-33"].map(str::parse));
        for text in ["best", "best@", "best#", "best#a", "tag:", "tag:a", "tag:=b", "#", "##1"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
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
