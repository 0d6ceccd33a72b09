//! What `pdm install` installs: the dependencies and the development groups, without extras.

use std::io;

use serde_json::Value;

use crate::dependencies::dependency::{Dependency, PackageSource, normalize_name};
use crate::dependencies::files::{entries, items, read_toml, texts};
use crate::dependencies::package::Package;
use crate::dependencies::requirements::Requirements;

pub(in crate::dependencies) const LOCK: &str = "pdm.lock";

/// Whether PDM manages the project. A `[tool.pdm]` table alone may only be for its build backend.
pub(in crate::dependencies) fn is_used(package: &Package) -> bool {
    ["source", "dev-dependencies", "distribution"].iter().any(|key| !package.tool("pdm")[*key].is_null())
}

pub(in crate::dependencies) fn add(package: &Package, requirements: &mut Requirements) -> io::Result<()> {
    let pdm = package.tool("pdm");
    let folder = &package.folder;
    let lock = read_toml(&folder.join(LOCK))?;
    let groups = installed_groups(package, &lock);
    let main = package.static_dependencies(&[])?;
    let mut declared = main.clone().unwrap_or_default();
    for group in &groups {
        declared.extend(texts(&pdm["dev-dependencies"][*group]).map(Dependency::parse));
        declared.extend(package.group(group));
    }
    let mut declared = package.expand_self_references(declared)?;
    add_sources(package, requirements)?;

    let lock_entries = items(&lock["package"]);
    if !lock.is_null() && lock_entries.iter().all(|entry| entry["groups"].is_array()) {
        let is_wanted = |group: &str| {
            group == "default" || groups.iter().any(|wanted| normalize_name(wanted) == normalize_name(group))
        };
        let wanted = lock_entries.iter().filter(|entry| texts(&entry["groups"]).any(is_wanted));
        let locked: Vec<_> = wanted.map(|entry| with_assigned_index(package, of_lock_entry(entry))).collect();
        // An override is meant to contradict what is declared.
        for (name, _) in entries(&pdm["resolution"]["overrides"]) {
            declared.retain(|dependency| !dependency.is_named(name));
        }
        return requirements.add_lock(&locked, &declared, folder, "pdm lock");
    }
    // Before PDM 2.11 a lock has neither groups nor markers, so the installer resolves, held to the locked versions.
    let locked: Vec<_> = lock_entries.iter().map(of_lock_entry).collect();
    requirements.constrain_to_locked(&locked);
    for mut dependency in declared {
        if let Some(entry) = locked.iter().find(|entry| entry.is_named(&dependency.name) && !entry.is_from_index()) {
            dependency.source = entry.source.clone();
        }
        requirements.add_dependency(&with_assigned_index(package, dependency), folder)?;
    }
    if main.is_none() {
        requirements.add_package(folder, &[])?;
    }
    Ok(())
}

/// The development groups. If the lock names its groups, only those count.
fn installed_groups<'a>(package: &'a Package, lock: &Value) -> Vec<&'a str> {
    let locked: Vec<_> = texts(&lock["metadata"]["groups"]).map(normalize_name).collect();
    let own = entries(&package.tool("pdm")["dev-dependencies"]).map(|(name, _)| name);
    package
        .group_names()
        .chain(own)
        .filter(|group| locked.is_empty() || locked.contains(&normalize_name(group)))
        .collect()
}

fn of_lock_entry(entry: &Value) -> Dependency {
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
            requirements.add_line(&format!("--find-links {place}"), &package.folder)?;
        } else if !texts(&source["exclude_packages"]).any(|pattern| pattern == "*") {
            requirements.add_index(url, source["name"] == "pypi");
        }
    }
    Ok(())
}

/// Ties a dependency to the index whose `include_packages` matches it, if there is one.
fn with_assigned_index(package: &Package, mut dependency: Dependency) -> Dependency {
    let name = normalize_name(&dependency.name);
    let matches = |pattern: &str| match normalize_name(pattern).split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => normalize_name(pattern) == name,
    };
    let mut indexes = items(&package.tool("pdm")["source"]).iter().filter(|source| source["type"] != "find_links");
    if let Some(index) = indexes.find(|source| texts(&source["include_packages"]).any(matches))
        && dependency.is_from_index()
    {
        dependency.source = PackageSource::of_index(index["url"].as_str());
    }
    dependency
}
