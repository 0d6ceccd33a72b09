//! `uv.lock`, and a plain `pyproject.toml`. uv reads these itself, so what is gathered here is only for the environment's
//! hash, and for a node that has only pip.

use std::io;
use std::path::Path;

use serde_json::Value;
use trainyard_content::hash_bytes;

use crate::dependencies::dependency::{Dependency, PackageSource};
use crate::dependencies::error::DependencyError;
use crate::dependencies::files::{entries, items, read_text, texts};
use crate::dependencies::package::Package;
use crate::dependencies::requirements::Requirements;

pub(in crate::dependencies) const LOCK: &str = "uv.lock";

/// Finds the folder's own lock, or that of the workspace of which it is a member. Returns the lock's folder and text.
pub(in crate::dependencies) fn find_lock<'a>(folder: &'a Path, top: &Path) -> io::Result<Option<(&'a Path, String)>> {
    for root in folder.ancestors().take_while(|root| root.starts_with(top)).filter(|root| root.join(LOCK).is_file()) {
        let text = read_text(&root.join(LOCK))?;
        let member = folder.strip_prefix(root).unwrap_or(folder).display();
        let is_member = || ["editable", "virtual"].iter().any(|kind| text.contains(&format!("{kind} = \"{member}\"")));
        if root == folder || is_member() {
            return Ok(Some((root, text)));
        }
    }
    Ok(None)
}

/// Returns the names of the editable packages. The lock is read line by line, relying on how uv formats it, because
/// parsing a megabyte of TOML would take longer than everything else before a start.
pub(in crate::dependencies) fn add_lock(
    package: &Package,
    root: &Path,
    text: &str,
    requirements: &mut Requirements,
) -> io::Result<Vec<String>> {
    add_project(package, requirements)?;
    requirements.hash_inputs.push(package.folder.strip_prefix(root).unwrap_or(&package.folder).display().to_string());
    requirements.hash_inputs.push(hash_bytes(text.as_bytes()).to_string());
    let mut names = Vec::new();
    let mut versions = Vec::new();
    for entry in text.split("\n[[package]]\n").skip(1) {
        let value = |key: &str| entry.lines().take(4).find_map(|line| line.strip_prefix(key)?.split('"').nth(1));
        let Some(name) = value("name = ") else { continue };
        if let Some(path) = value("source = { editable") {
            names.push(name.to_owned());
            if root.join(path) == package.folder {
                requirements.add_importable(&package.folder);
            } else {
                requirements.add_package(&root.join(path), &[])?;
            }
        } else if let Some(path) = value("source = { directory") {
            requirements.hash_local_package(&root.join(path))?;
        } else if value("source = { registry").is_some() {
            versions.extend(value("version = ").map(|version| (name, version)));
        }
    }
    requirements.constrain_to_versions(versions.into_iter());
    // pip would look for the editable packages on PyPI.
    requirements.lines.retain(|line| !names.iter().any(|name| Dependency::parse(line).is_named(name)));
    Ok(names)
}

/// Returns the arguments with which `uv pip install` installs the same groups as `uv sync`.
pub(in crate::dependencies) fn add_pyproject(
    package: &Package,
    requirements: &mut Requirements,
) -> io::Result<Vec<String>> {
    if entries(&package.tool("uv")["sources"]).any(|(_, source)| source["workspace"] == true) {
        return Err(DependencyError::UnlockedWorkspace.into());
    }
    add_project(package, requirements)?;
    if package.tool("uv").is_null() {
        return Ok(Vec::new());
    }
    Ok(default_groups(package).iter().map(|group| format!("--group={group}")).collect())
}

fn add_project(package: &Package, requirements: &mut Requirements) -> io::Result<()> {
    let uv = package.tool("uv");
    let folder = &package.folder;
    requirements.hash_inputs.push(uv.to_string());
    if package.is_installable() {
        requirements.add_importable(folder);
    }
    for index in items(&uv["index"]).iter().filter(|index| index["explicit"] != true) {
        if let Some(url) = index["url"].as_str() {
            requirements.add_index(url, index["default"] == true);
        }
    }
    let mut needed = Vec::new();
    match package.static_dependencies(&[])? {
        Some(listed) => needed = listed,
        None => requirements.add_package(folder, &[])?,
    }
    if !uv.is_null() || package.has(LOCK) {
        needed.extend(default_groups(package).iter().flat_map(|group| package.group(group)));
    }
    for dependency in package.expand_self_references(needed)? {
        requirements.add_dependencies(&with_sources(uv, dependency), folder)?;
    }
    Ok(())
}

fn default_groups(package: &Package) -> Vec<&str> {
    let chosen = &package.tool("uv")["default-groups"];
    let is_default = |name: &&str| match chosen {
        Value::Null => *name == "dev",
        _ => chosen == "all" || texts(chosen).any(|group| group == *name),
    };
    package.group_names().filter(is_default).collect()
}

/// One copy of the dependency for each source that `[tool.uv.sources]` gives it, and the plain one unless those cover
/// every platform.
fn with_sources(uv: &Value, dependency: Dependency) -> Vec<Dependency> {
    let choices =
        entries(&uv["sources"]).filter(|(name, _)| dependency.is_named(name)).flat_map(|(_, choices)| items(choices));
    let mut all = Vec::new();
    let mut is_covered = false;
    for choice in choices.filter(|choice| choice["extra"].is_null()) {
        let Dependency { mut source, markers, .. } = Dependency::of_table(&dependency.name, choice);
        if let Some(name) = choice["index"].as_str() {
            let index = items(&uv["index"]).iter().find(|index| index["name"] == name);
            source = PackageSource::of_index(index.and_then(|index| index["url"].as_str()));
        }
        is_covered |= markers.is_empty() || !matches!(source, PackageSource::Index(_));
        all.push(Dependency { source, markers: [dependency.markers.clone(), markers].concat(), ..dependency.clone() });
    }
    if !is_covered {
        all.push(dependency);
    }
    all
}
