//! What `poetry install` installs: the main dependencies and each group that is not optional, without extras.

use std::io;

use serde_json::Value;

use crate::dependencies::dependency::{Dependency, PackageSource};
use crate::dependencies::files::{entries, items, read_toml, texts};
use crate::dependencies::package::Package;
use crate::dependencies::requirements::Requirements;
use crate::dependencies::versions;

pub(in crate::dependencies) const LOCK: &str = "poetry.lock";

pub(in crate::dependencies) fn is_used(package: &Package) -> bool {
    let keys = ["dependencies", "dev-dependencies", "group", "source", "package-mode"];
    keys.iter().any(|key| !package.tool("poetry")[*key].is_null())
}

pub(in crate::dependencies) fn python_range(package: &Package) -> Option<String> {
    let range = package.tool("poetry")["dependencies"]["python"].as_str()?;
    Some(versions::python_range_for(range).unwrap_or_else(|| versions::from_poetry(range)))
}

pub(in crate::dependencies) fn add(package: &Package, requirements: &mut Requirements) -> io::Result<()> {
    let mut declared = declared(package)?;
    let lock = read_toml(&package.folder.join(LOCK))?;
    let locked: Vec<_> = items(&lock["package"]).iter().filter(|entry| entry["optional"] != true).collect();
    if lock.is_null() {
        add_sources(package, requirements);
    } else if locked.iter().all(|entry| entry["groups"].is_array()) {
        let is_wanted = |group: &str| !is_optional(package, group);
        let locked: Vec<_> = locked.iter().filter_map(|entry| in_groups(entry, is_wanted)).collect();
        return requirements.add_lock(&locked, &declared, &package.folder, "poetry lock");
    } else {
        follow_old_lock(&locked, &mut declared, requirements);
    }
    requirements.add_dependencies(&declared, &package.folder)
}

/// Since Poetry 2 the list may be in `[project]`. Poetry's own table then only says where the packages come from.
pub(in crate::dependencies) fn main_dependencies(package: &Package) -> Vec<Dependency> {
    let own = of_table(package, &package.tool("poetry")["dependencies"]);
    if !package.project()["dependencies"].is_array() {
        return own;
    }
    let mut all = Vec::new();
    for listed in texts(&package.project()["dependencies"]).map(Dependency::parse) {
        let details: Vec<_> = own
            .iter()
            .filter(|detail| detail.is_named(&listed.name) && detail.source != PackageSource::AnyIndex)
            .collect();
        for detail in &details {
            let markers = [&listed.markers[..], &detail.markers].concat();
            all.push(Dependency { markers, source: detail.source.clone(), ..listed.clone() });
        }
        if details.iter().all(|detail| !detail.markers.is_empty()) {
            all.push(listed);
        }
    }
    all
}

fn declared(package: &Package) -> io::Result<Vec<Dependency>> {
    let poetry = package.tool("poetry");
    let mut all = main_dependencies(package);
    all.extend(of_table(package, &poetry["dev-dependencies"]));
    for (_, group) in entries(&poetry["group"]).filter(|(name, _)| !is_optional(package, name)) {
        all.extend(of_table(package, &group["dependencies"]));
    }
    all.extend(package.group_names().filter(|name| !is_optional(package, name)).flat_map(|name| package.group(name)));
    package.expand_self_references(all)
}

fn is_optional(package: &Package, group: &str) -> bool {
    package.tool("poetry")["group"][group]["optional"] == true
}

fn of_table(package: &Package, table: &Value) -> Vec<Dependency> {
    let mut all = Vec::new();
    for (name, choices) in entries(table).filter(|(name, _)| *name != "python") {
        for choice in items(choices).iter().filter(|choice| choice["optional"] != true) {
            let mut dependency = Dependency::of_table(name, choice);
            dependency.versions = versions::from_poetry(choice.as_str().or(choice["version"].as_str()).unwrap_or("*"));
            dependency.markers.extend(choice["python"].as_str().and_then(versions::python_marker));
            dependency.markers.extend(choice["platform"].as_str().map(|name| format!("sys_platform == '{name}'")));
            if let Some(name) = choice["source"].as_str() {
                let source = items(&package.tool("poetry")["source"]).iter().find(|source| source["name"] == name);
                dependency.source = PackageSource::of_index(source.and_then(|source| source["url"].as_str()));
            }
            all.push(dependency);
        }
    }
    all
}

/// The first primary source replaces the public index, unless that is listed too, as a source without a URL.
fn add_sources(package: &Package, requirements: &mut Requirements) {
    let sources = items(&package.tool("poetry")["source"]);
    let mut has_default = sources.iter().any(|source| source["url"].is_null());
    for source in sources.iter().filter(|source| source["priority"] != "explicit") {
        let priority = source["priority"].as_str().unwrap_or("primary");
        let is_default = !has_default && ["primary", "default"].contains(&priority) && source["secondary"] != true;
        has_default |= is_default;
        if let Some(url) = source["url"].as_str() {
            requirements.add_index(url, is_default);
        }
    }
}

fn of_lock_entry(entry: &Value) -> Dependency {
    let source = &entry["source"];
    let url = source["url"].as_str().unwrap_or_default();
    let revision = source["resolved_reference"].as_str().or(source["reference"].as_str());
    let source = match source["type"].as_str() {
        None => PackageSource::AnyIndex,
        Some("legacy") => PackageSource::of_index(Some(url)),
        Some("git") => PackageSource::of_git(url, revision, source["subdirectory"].as_str()),
        Some(_) => PackageSource::of_url(url, entry["develop"] == true),
    };
    let name = entry["name"].as_str().unwrap_or_default().to_owned();
    let versions = format!("=={}", entry["version"].as_str().unwrap_or_default());
    Dependency { name, versions, source, ..Dependency::default() }
}

/// Returns `None` if no wanted group has the lock's entry. An entry has one marker, or one for each group.
fn in_groups(entry: &Value, is_wanted: impl Fn(&str) -> bool) -> Option<Dependency> {
    let marker_in = |group: &str| entry["markers"].as_str().or(entry["markers"][group].as_str());
    let markers: Vec<_> = texts(&entry["groups"]).filter(|group| is_wanted(group)).map(marker_in).collect();
    if markers.is_empty() {
        return None;
    }
    Some(Dependency { markers: any_of(markers), ..of_lock_entry(entry) })
}

/// Before Poetry 2 a lock has neither groups nor markers, so the installer resolves, held to the locked versions.
fn follow_old_lock(lock_entries: &[&Value], declared: &mut [Dependency], requirements: &mut Requirements) {
    let locked: Vec<_> = lock_entries.iter().copied().map(of_lock_entry).collect();
    requirements.constrain_to_locked(&locked);
    let is_locked_once = |entry: &&Dependency| locked.iter().filter(|other| other.name == entry.name).count() == 1;
    for entry in locked.iter().filter(is_locked_once) {
        let mut is_declared = false;
        for dependency in declared.iter_mut().filter(|dependency| dependency.is_named(&entry.name)) {
            dependency.source = entry.source.clone();
            is_declared = true;
        }
        // An indirect dependency from a special index has to be named, or the installer would look for it on PyPI.
        if !is_declared && let PackageSource::Index(url) = &entry.source {
            let line = Dependency { markers: markers_of_dependents(lock_entries, entry), ..entry.clone() }.line();
            requirements.hash_inputs.push(format!("{url} {line}"));
            requirements.by_index.entry(url.clone()).or_default().push(line);
        }
    }
}

/// The condition under which some package of the lock needs `dependency`.
fn markers_of_dependents(lock_entries: &[&Value], dependency: &Dependency) -> Vec<String> {
    let edges = lock_entries.iter().flat_map(|parent| entries(&parent["dependencies"]));
    let edges = edges.filter(|(name, _)| dependency.is_named(name)).flat_map(|(_, choices)| items(choices));
    any_of(edges.map(|edge| edge["markers"].as_str().filter(|marker| !marker.contains("extra"))).collect())
}

/// Joins alternative markers with `or`. If one alternative has no marker, the result has none either.
fn any_of(markers: Vec<Option<&str>>) -> Vec<String> {
    let mut markers = markers.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default();
    markers.dedup();
    if markers.is_empty() { Vec::new() } else { vec![markers.join(" or ")] }
}
