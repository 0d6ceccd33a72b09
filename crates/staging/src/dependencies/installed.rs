//! The list of what is installed in an environment, and holding a new build to the list of an earlier one.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::disk;

use super::dependency::normalize_name;
use super::files::name_of;
use crate::report;

/// In an entry of the cache, this file has the `Dependencies` that were installed.
pub(super) const INSTALLED_FILE: &str = "dependencies.json";
/// An installer brings these along, so they are no difference between two builds.
const INSTALLER_PACKAGES: [&str; 3] = ["pip==", "setuptools==", "wheel=="];

/// The packages of a venv or a conda environment, sorted. They are read from the names of the installers' metadata.
pub fn installed_in(prefix: &Path) -> Vec<String> {
    let mut packages = BTreeSet::new();
    for python in disk::children(&prefix.join("lib")).iter().filter(|path| name_of(path).starts_with("python")) {
        for stem in stems_in(&python.join("site-packages"), ".dist-info") {
            packages.extend(stem.rsplit_once('-').map(|(name, version)| pin(name, version)));
        }
    }
    for stem in stems_in(&prefix.join("conda-meta"), ".json") {
        // NAME-VERSION-BUILD, where the name may have dashes too.
        let mut parts: Vec<_> = stem.rsplitn(3, '-').collect();
        parts.reverse();
        packages.insert(parts.join("="));
    }
    packages.into_iter().collect()
}

/// The names in `folder` that end in `suffix`, without that.
fn stems_in(folder: &Path, suffix: &str) -> Vec<String> {
    let stem = |path: PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(suffix)?.to_owned());
    disk::children(folder).into_iter().filter_map(stem).collect()
}

/// A requirement for exactly this version.
pub(super) fn pin(name: &str, version: &str) -> String {
    format!("{}=={version}", normalize_name(name))
}

/// The packages that only one of the two lists has. If nothing is `wanted`, anything will do.
pub(super) fn differences<'a>(wanted: &'a [String], installed: &'a [String]) -> Vec<&'a String> {
    if wanted.is_empty() {
        return Vec::new();
    }
    let missing = wanted.iter().filter(|package| !installed.contains(package));
    let extra = installed.iter().filter(|package| !wanted.contains(package));
    missing.chain(extra).filter(|package| !INSTALLER_PACKAGES.iter().any(|name| package.starts_with(name))).collect()
}

/// Builds with `pins`, and again without them if that fails. An earlier job's versions may no longer be available, or no
/// longer fit a file that was not frozen.
pub(super) fn build_preferring<T>(pins: &[String], build: impl Fn(&[String]) -> io::Result<T>) -> io::Result<T> {
    let outcome = build(pins);
    if outcome.is_ok() || pins.is_empty() {
        return outcome;
    }
    report::log("that was with the versions of an earlier build; trying without them");
    build(&[])
}
