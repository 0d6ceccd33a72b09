//! Content that is known by its hash: frozen code and data sets.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Component, Path};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use crate::spec::Placeholders;
use crate::{ParseError, Size, Timestamp};

pub const MAX_SNAPSHOT: Size = Size(512 << 20);
pub const MAX_SNAPSHOT_FILES: u64 = 100_000;
/// The limits for the code that is recorded at a submit.
pub const MAX_RECORD: Size = Size(128 << 20);
pub const MAX_RECORD_FILES: usize = 20_000;
/// The most files, folders and links in any tree.
pub const MAX_ENTRIES: u64 = 5_000_000;
/// The most digests in one request.
pub const MAX_DIGESTS: usize = 15_000;
/// The digits of a hash that people are shown, and the fewest that they may give.
pub const SHORT: usize = 12;
pub const CONFIG_EXTENSIONS: &[&str] =
    &["yaml", "yml", "toml", "ini", "cfg", "conf", "gin", "jsonnet", "libsonnet", "hocon", "prototxt", "pbtxt", "args"];
pub const JSON_EXTENSIONS: &[&str] = &["json", "json5", "jsonc"];

/// A SHA-256.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay)]
pub struct Digest(pub [u8; 32]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut digest = Self::default();
        hex::decode_to_slice(text, &mut digest.0).map_err(|_| ParseError(format!("{text:.80?} is not a SHA-256")))?;
        Ok(digest)
    }
}

deserialize_from_text!(Digest, "a SHA-256 in 64 hex digits");

/// A folder with all that is in it. Its hash is that of its listing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tree {
    pub sha256: Digest,
    pub files: u64,
    /// In bytes.
    pub size: u64,
}

/// The name of a data set. It also names a folder, a placeholder and a part of a variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay)]
pub struct DataName(pub String);

impl DataName {
    /// The environment variable that gives a job this data set's hash.
    pub fn variable(&self) -> String {
        format!("TRAINYARD_DATA_{}_SHA256", self.0.to_uppercase().replace(['-', '.'], "_"))
    }
}

impl fmt::Display for DataName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for DataName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if Placeholders::BUILT_IN.contains(&text) {
            return Err(ParseError(format!("{{{{{text}}}}} is a placeholder already; choose another name")));
        }
        crate::value::ids::checked_name(text, "data set's name", "._-").map(Self)
    }
}

deserialize_from_text!(DataName, "a data set's name");

/// `NAME`, or `NAME@sha256:…` with a hash or its beginning.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct DataRef {
    pub name: DataName,
    /// A prefix of the hash. The server completes it when it queues the job.
    pub hash: Option<String>,
}

impl DataRef {
    pub fn digest(&self) -> Option<Digest> {
        self.hash.as_ref()?.parse().ok()
    }

    pub fn matches(&self, set: &DataSet) -> bool {
        set.name == self.name && self.hash.as_ref().is_none_or(|hash| set.tree.sha256.to_string().starts_with(hash))
    }
}

impl fmt::Display for DataRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.hash.as_ref().map_or(Ok(()), |hash| write!(f, "@sha256:{hash}"))
    }
}

impl FromStr for DataRef {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let Some((name, hash)) = text.split_once('@') else {
            let advice = |_| format!("{text:?} is not a data set's name; `trainyard data add NAME PATH` makes one");
            return Ok(Self { name: text.parse().map_err(advice).map_err(ParseError)?, hash: None });
        };
        let hash = hash.strip_prefix("sha256:").unwrap_or(hash).to_ascii_lowercase();
        if !(SHORT..=64).contains(&hash.len()) || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(ParseError(format!("expected {name}@sha256: and {SHORT} to 64 hex digits")));
        }
        Ok(Self { name: name.parse()?, hash: Some(hash) })
    }
}

deserialize_from_text!(DataRef, "a data set like \"cifar\" or \"cifar@sha256:…\"");

/// One version of a data set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DataSet {
    pub name: DataName,
    pub owner: String,
    #[serde(flatten)]
    pub tree: Tree,
    /// Where it was added from.
    pub source: String,
    pub added_at: Timestamp,
}

/// The body of `POST /v1/data`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDataSet {
    pub name: DataName,
    pub sha256: Digest,
    #[serde(default)]
    pub source: String,
}

/// Both sides of `POST /v1/content/missing`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Digests {
    pub digests: Vec<Digest>,
}

/// What a node lacks of a tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MissingObjects {
    pub tree: Digest,
    pub digests: Vec<Digest>,
}

/// What a frozen job needs of its user's folder that is not in its tree. Paths count from `root`, and may begin with `..`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Surroundings {
    pub root: String,
    /// Its command names these, so it cannot run without them.
    pub named: BTreeSet<String>,
    /// Its code mentions these. It gets those that its node has.
    pub mentioned: BTreeSet<String>,
    /// It gets these as empty folders, to write to.
    pub folders: BTreeSet<String>,
}

impl Surroundings {
    pub fn is_empty(&self) -> bool {
        self.paths().next().is_none() && self.folders.is_empty()
    }

    /// The paths that a node copies or links for the job.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.named.iter().chain(&self.mentioned)
    }

    /// How many folders above `root` the paths reach.
    pub fn height(&self) -> usize {
        self.paths().map(|path| steps_up(path)).max().unwrap_or_default()
    }

    /// Whether each path stays within the folders that a node makes for them.
    pub(crate) fn is_valid(&self) -> bool {
        let is_plain = |path: &str, skipped: usize| {
            let mut steps = Path::new(path).components().skip(skipped).peekable();
            steps.peek().is_some() && steps.all(|step| matches!(step, Component::Normal(_)))
        };
        self.root.starts_with('/')
            && (self.root == "/" || is_plain(&self.root, 1))
            && self.height() < Path::new(&self.root).components().count()
            && self.paths().all(|path| is_plain(path, steps_up(path)))
            && self.paths().all(|path| steps_up(path) == 0 || Path::new(path).iter().count() == steps_up(path) + 1)
            && self.folders.iter().all(|path| is_plain(path, 0))
    }
}

fn steps_up(path: &str) -> usize {
    Path::new(path).components().take_while(|step| *step == Component::ParentDir).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_takes_a_hash_as_people_paste_it() {
        for text in ["set@sha256:ABCDEF012345", "set@abcdef012345"] {
            assert_eq!(text.parse::<DataRef>().unwrap().to_string(), "set@sha256:abcdef012345");
        }
        for text in ["set@", "set@sha256:abc", "set@sha256:ghijklmnopqr", "../set", "-set", "./data", ""] {
            assert!(text.parse::<DataRef>().is_err(), "{text}");
        }
    }
}
