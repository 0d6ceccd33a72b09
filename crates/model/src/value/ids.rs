//! The ids and names of jobs, attempts, nodes, GPUs and tokens.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use crate::ParseError;

/// A small integer that is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct JobId(pub u32);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for JobId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let number = text.strip_prefix('#').unwrap_or(text).parse();
        number.map(Self).map_err(|_| ParseError(format!("{text:?} is not a job id; expected a number like 12")))
    }
}

/// Random, so that no two databases, nor one database and its backup, ever name the same folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay)]
pub struct AttemptId(pub u64);

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for AttemptId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let id = u64::from_str_radix(text, 16).ok().map(Self).filter(|id| id.to_string() == text);
        id.ok_or_else(|| ParseError(format!("{text:?} is not an attempt id")))
    }
}

deserialize_from_text!(AttemptId, "an attempt id");

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(pub String);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name! {
    /// The kernel's id for one boot of a host.
    BootId
}

name! {
    /// A card's identity. Its index may change at a reboot; this does not.
    GpuUuid
}

name! {
    /// The host name, unless the config or the node's token gives another.
    NodeName
}

name! {
    /// A word that a node carries, and that a job may require.
    Label
}

name! {
    /// What a token is listed and revoked by.
    TokenName
}

/// A name that people choose has to be safe in a path, a URL and a command line.
pub(crate) fn checked_name(text: &str, noun: &str, others: &str) -> Result<String, ParseError> {
    let fits = text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
    if !fits {
        return Err(ParseError(format!("{text:?} is not a {noun}; expected up to 64 letters, digits and {others}")));
    }
    Ok(text.to_owned())
}

impl FromStr for NodeName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        checked_name(text, "node's name", "._-").map(Self)
    }
}

impl FromStr for Label {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        checked_name(text, "label", "._-=:/").map(Self)
    }
}

impl FromStr for TokenName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        checked_name(text, "name", "._-@").map(Self)
    }
}
