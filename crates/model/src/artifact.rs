//! The files that a job wrote.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most files in an attempt's inventory, and in one response of the API.
pub const MAX_ARTIFACTS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Artifact {
    /// Absolute.
    pub path: PathBuf,
    pub size: u64,
    /// Absent if the file could not be read, or another attempt was to follow.
    pub sha256: Option<String>,
    /// It matched an `expect`.
    pub expected: bool,
    #[serde(default)]
    pub executable: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RestQuery {
    /// The last path of the page before. An empty page is the last.
    pub after: Option<PathBuf>,
    /// Where these are not on record, have its node list the output folder as it is now.
    pub live: bool,
}

/// The shortest prefix of `path` that matches. As in `.gitignore`, a glob without a slash matches a name at any depth.
pub fn matching_part<'a>(glob: &Pattern, path: &'a Path) -> Option<&'a Path> {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let is_at_top = glob.as_str().starts_with("./");
    let glob = Pattern::new(glob.as_str().trim_start_matches("./").trim_end_matches('/')).unwrap_or_default();
    let by_name = |part: &Path| {
        !is_at_top
            && path.is_relative()
            && part.file_name().is_some_and(|name| glob.matches_path_with(name.as_ref(), options))
    };
    path.ancestors()
        .filter(|part| part.file_name().is_some() && (by_name(part) || glob.matches_path_with(part, options)))
        .last()
}

/// The media type of a picture that is safe to show. SVG is not, since it can hold a script.
pub fn picture_type(path: &Path) -> Option<&'static str> {
    Some(match path.extension()?.to_ascii_lowercase().to_str()? {
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        "webp" => "image/webp",
        "gif" => "image/gif",
        _ => return None,
    })
}

/// Drops the root and each `..` from `path`, so that it stays inside the folder that it is joined to.
pub fn confined(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}
