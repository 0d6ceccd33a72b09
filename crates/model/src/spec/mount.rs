//! The value of the job key `mount`.

use std::fmt;
use std::str::FromStr;

use serde_with::SerializeDisplay;

use crate::ParseError;

/// A path of the host in a container, written `SRC:DST[:ro]`, or `SRC` for the same path in both.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Mount {
    pub source: String,
    pub target: String,
    pub is_read_only: bool,
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.source, self.target, if self.is_read_only { ":ro" } else { "" })
    }
}

impl FromStr for Mount {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (paths, is_read_only) = match text.strip_suffix(":ro") {
            Some(paths) => (paths, true),
            None => (text.strip_suffix(":rw").unwrap_or(text), false),
        };
        let (source, target) = paths.split_once(':').unwrap_or((paths, paths));
        if source.is_empty() || !target.starts_with('/') || target.contains(':') || text.contains(char::is_control) {
            return Err(ParseError(format!("{text:?} is not a mount; write it like /data:/data or /data:/data:ro")));
        }
        Ok(Self { source: source.to_owned(), target: target.to_owned(), is_read_only })
    }
}

deserialize_from_text!(Mount, "a mount like \"/data:/data:ro\"");
