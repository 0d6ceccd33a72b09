use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{JobId, ParseError};

/// One way to name jobs: `12`, `10-33` or `@NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Id(JobId),
    /// The jobs that exist between two ids, both included.
    Range(JobId, JobId),
    /// The jobs of the latest submit with this name.
    Name(String),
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
            (Ok(first), Ok(last)) if first == last => Ok(Self::Id(first)),
            (Ok(first), Ok(last)) if first < last => Ok(Self::Range(first, last)),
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

serde_as_text!(Selector, "a job id, range or name like \"12\", \"10-33\" or \"@train\"");

/// Jobs named in any mix of ways.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub jobs: Vec<Selector>,
}

#[cfg(test)]
mod tests {
    use super::*;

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
