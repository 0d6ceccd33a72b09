//! What `pipenv install` installs: the packages, without those for development.

use std::io;
use std::path::Path;

use serde_json::Value;

use crate::dependencies::dependency::{Dependency, PackageSource};
use crate::dependencies::files::{entries, items, read_json, read_toml};
use crate::dependencies::requirements::Requirements;
use crate::dependencies::versions;

pub(in crate::dependencies) const FILE: &str = "Pipfile";
pub(in crate::dependencies) const LOCK: &str = "Pipfile.lock";
/// A package's table may have these marker variables as keys, with the rest of the marker as the value.
const MARKERS: [&str; 6] =
    ["os_name", "sys_platform", "platform_machine", "platform_system", "python_version", "python_full_version"];

/// Returns the range of Python versions that the project allows.
pub(in crate::dependencies) fn add(folder: &Path, requirements: &mut Requirements) -> io::Result<Option<String>> {
    let pipfile = read_toml(&folder.join(FILE))?;
    let declared = of_table(&pipfile["packages"], &pipfile["source"]);
    let lock = if folder.join(LOCK).is_file() { read_json(&folder.join(LOCK))? } else { Value::Null };
    let (sources, python) = if lock.is_null() {
        (&pipfile["source"], &pipfile["requires"])
    } else {
        (&lock["_meta"]["sources"], &lock["_meta"]["requires"])
    };
    if let Some(url) = sources[0]["url"].as_str() {
        requirements.add_index(url, true);
    }
    if lock.is_null() {
        if pipfile["pipenv"]["allow_prereleases"] == true {
            requirements.add_line("--pre", folder)?;
        }
        requirements.add_dependencies(&declared, folder)?;
    } else {
        requirements.add_lock(&of_table(&lock["default"], sources), &declared, folder, "pipenv lock")?;
    }
    let version = python["python_full_version"].as_str().or(python["python_version"].as_str());
    Ok(version.and_then(versions::python_range_for))
}

fn of_table(table: &Value, sources: &Value) -> Vec<Dependency> {
    let parse = |(name, entry): (&str, &Value)| {
        let mut dependency = Dependency::of_table(name, entry);
        let versions = entry.as_str().or(entry["version"].as_str()).unwrap_or("*");
        if versions.contains("://") {
            dependency.source = PackageSource::Url(versions.to_owned());
        } else {
            dependency.versions = versions::from_poetry(versions);
        }
        dependency.markers.extend(MARKERS.iter().filter_map(|key| Some(format!("{key} {}", entry[*key].as_str()?))));
        // The first source is the default.
        let index = items(sources).iter().skip(1).find(|source| source["name"] == entry["index"]);
        if let Some(index) = index.filter(|_| dependency.is_from_index()) {
            dependency.source = PackageSource::of_index(index["url"].as_str());
        }
        dependency
    };
    entries(table).map(parse).collect()
}
