//! What `pdm install` installs: the dependencies and the groups for development, without extras.

use std::io;

use serde_json::Value;

use crate::dependencies::dependency::{Dependency, Source, normal_name};
use crate::dependencies::files::{entries, items, read_toml, texts};
use crate::dependencies::package::Package;
use crate::dependencies::requirements::Requirements;

pub(in crate::dependencies) const LOCK: &str = "pdm.lock";

/// Its build backend has a table there too, and serves any installer.
pub(in crate::dependencies) fn is_used(package: &Package) -> bool {
    ["source", "dev-dependencies", "distribution"].iter().any(|key| !package.tool("pdm")[*key].is_null())
}

pub(in crate::dependencies) fn add(package: &Package, requirements: &mut Requirements) -> io::Result<()> {
    let (pdm, folder) = (package.tool("pdm"), &package.folder);
    let lock = read_toml(&folder.join(LOCK))?;
    let locked_groups: Vec<_> = texts(&lock["metadata"]["groups"]).map(normal_name).collect();
    let mut groups: Vec<_> = package.group_names().chain(entries(&pdm["dev-dependencies"]).map(|it| it.0)).collect();
    groups.retain(|group| locked_groups.is_empty() || locked_groups.contains(&normal_name(group)));
    let needed = package.needs(&[])?;
    let mut declared = needed.clone().unwrap_or_default();
    for group in &groups {
        declared.extend(texts(&pdm["dev-dependencies"][*group]).map(Dependency::parse).chain(package.group(group)));
    }
    let mut declared = package.without_itself(declared)?;
    add_sources(package, requirements)?;

    let entries = items(&lock["package"]);
    if !lock.is_null() && entries.iter().all(|entry| entry["groups"].is_array()) {
        let is_wanted =
            |group: &str| group == "default" || groups.iter().any(|it| normal_name(it) == normal_name(group));
        let wanted = entries.iter().filter(|entry| texts(&entry["groups"]).any(is_wanted));
        let locked: Vec<_> = wanted.map(|entry| bound(package, of_entry(entry))).collect();
        // An override is meant to go against what is declared.
        let overrides = self::entries(&pdm["resolution"]["overrides"]);
        overrides.for_each(|(name, _)| declared.retain(|it| !it.is_named(name)));
        return requirements.add_lock((&locked, &declared), folder, "pdm lock");
    }
    // Before PDM 2.11, a lock has neither groups nor markers.
    let locked: Vec<_> = entries.iter().map(of_entry).collect();
    requirements.keep_to(locked.iter().filter(|it| it.is_from_index()).map(|it| (&*it.name, &it.versions[2..])));
    for mut dependency in declared {
        if let Some(entry) = locked.iter().find(|it| it.is_named(&dependency.name) && !it.is_from_index()) {
            dependency.source = entry.source.clone();
        }
        requirements.add_dependency(&bound(package, dependency), folder)?;
    }
    if needed.is_none() { requirements.add_package(folder, &[]) } else { Ok(()) }
}

fn of_entry(entry: &Value) -> Dependency {
    let versions = format!("=={}", entry["version"].as_str().unwrap_or_default());
    Dependency {
        versions,
        extras: Vec::new(),
        ..Dependency::of_table(entry["name"].as_str().unwrap_or_default(), entry)
    }
}

fn add_sources(package: &Package, requirements: &mut Requirements) -> io::Result<()> {
    for source in items(&package.tool("pdm")["source"]) {
        let Some(url) = source["url"].as_str() else { continue };
        if source["type"] == "find_links" {
            let place = url.replace("file:///${PROJECT_ROOT}", ".");
            requirements.add(&format!("--find-links {place}"), &package.folder)?;
        } else if !texts(&source["exclude_packages"]).any(|pattern| pattern == "*") {
            requirements.add_index(url, source["name"] == "pypi");
        }
    }
    Ok(())
}

/// A source may claim some packages for itself.
fn bound(package: &Package, mut dependency: Dependency) -> Dependency {
    let name = normal_name(&dependency.name);
    let matches = |pattern: &str| match normal_name(pattern).split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => normal_name(pattern) == name,
    };
    let mut indexes = items(&package.tool("pdm")["source"]).iter().filter(|source| source["type"] != "find_links");
    if let Some(index) = indexes.find(|source| texts(&source["include_packages"]).any(matches))
        && dependency.is_from_index()
    {
        dependency.source = Source::of_index(index["url"].as_str());
    }
    dependency
}
