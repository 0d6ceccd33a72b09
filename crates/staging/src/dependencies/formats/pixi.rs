//! What `pixi install` installs: the default environment, as a conda environment.

use std::io;

use serde_json::Value;
use yaml_rust2::Yaml;

use super::conda::Conda;
use crate::dependencies::dependency::{Dependency, PackageSource};
use crate::dependencies::error::DependencyError;
use crate::dependencies::files::{entries, items, read_toml, read_yaml, texts};
use crate::dependencies::package::Package;
use crate::dependencies::requirements::Requirements;
use crate::dependencies::versions;

pub(in crate::dependencies) const FILE: &str = "pixi.toml";
pub(in crate::dependencies) const LOCK: &str = "pixi.lock";
const PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux-aarch64" } else { "linux-64" };

/// The content of `pixi.toml`, or else `[tool.pixi]`. It is null if the project has neither.
pub(in crate::dependencies) fn manifest(package: &Package) -> io::Result<Value> {
    if package.has(FILE) { read_toml(&package.folder.join(FILE)) } else { Ok(package.tool("pixi").clone()) }
}

/// Whether the pixi environment installs the project's own package. One in `pyproject.toml` always does.
pub(in crate::dependencies) fn includes_package(package: &Package, manifest: &Value) -> bool {
    let is_itself = |(_, entry): (&str, &Value)| matches!(entry["path"].as_str(), Some("." | "./"));
    manifest.is_object() && (!package.has(FILE) || entries(&manifest["pypi-dependencies"]).any(is_itself))
}

pub(in crate::dependencies) fn add(
    package: &Package,
    manifest: &Value,
    requirements: &mut Requirements,
) -> io::Result<Conda> {
    let tables = default_tables(manifest);
    let mut conda = if package.has(LOCK) {
        add_lock(package, requirements)?
    } else {
        add_manifest(package, manifest, &tables, requirements)?
    };
    for (name, value) in tables.iter().flat_map(|table| entries(&table["activation"]["env"])) {
        // A value that refers to other variables would need a shell.
        if let Some(value) = value.as_str().filter(|value| !value.contains('$')) {
            conda.variables.insert(name.to_owned(), value.to_owned());
        }
    }
    Ok(conda)
}

/// The tables of the default environment's features, each followed by its tables for this platform.
fn default_tables(manifest: &Value) -> Vec<&Value> {
    let environment = &manifest["environments"]["default"];
    let names = texts(if environment.is_array() { environment } else { &environment["features"] });
    let own = Some(manifest).filter(|_| environment["no-default-feature"] != true);
    let features = own.into_iter().chain(names.map(|name| &manifest["feature"][name]));
    let mut tables = Vec::new();
    for feature in features {
        let targets = &feature["target"];
        tables.extend([feature, &targets["unix"], &targets["linux"], &targets[PLATFORM]]);
    }
    tables
}

fn add_lock(package: &Package, requirements: &mut Requirements) -> io::Result<Conda> {
    let lock = read_yaml(&package.folder.join(LOCK))?;
    let Some(locked) = lock["environments"]["default"]["packages"][PLATFORM].as_vec() else {
        return Err(DependencyError::MissingPixiPlatform(PLATFORM).into());
    };
    requirements.is_fully_locked = true;
    for place in locked.iter().filter_map(|entry| entry["pypi"].as_str()) {
        let source = match place.split_once('#').filter(|_| place.starts_with("git+")) {
            Some((url, commit)) => {
                let (url, query) = url.split_once('?').unwrap_or((url, ""));
                let subdirectory = query.split('&').find_map(|pair| pair.strip_prefix("subdirectory="));
                PackageSource::of_git(url, Some(commit), subdirectory)
            }
            None => PackageSource::of_url(place.trim_start_matches("direct+"), true),
        };
        requirements.add_dependency(&Dependency { source, ..Dependency::default() }, &package.folder)?;
    }
    let packages = locked.iter().map(|entry| entry["conda"].clone()).filter(|url| !url.is_badvalue()).collect();
    Ok(Conda { packages, is_explicit: true, ..Conda::default() })
}

fn add_manifest(
    package: &Package,
    manifest: &Value,
    tables: &[&Value],
    requirements: &mut Requirements,
) -> io::Result<Conda> {
    let mut specs = Vec::new();
    for (name, entry) in tables.iter().flat_map(|table| entries(&table["dependencies"])) {
        let channel = entry["channel"].as_str().map(|channel| format!("{channel}::")).unwrap_or_default();
        let version = entry.as_str().or(entry["version"].as_str()).unwrap_or("*").replace(' ', "");
        specs.push(format!("{channel}{name} {version} {}", entry["build"].as_str().unwrap_or_default()));
    }
    let mut needed = Vec::new();
    if !package.has(FILE) {
        needed = package.static_dependencies(&[])?.unwrap_or_default();
        let python = package.project()["requires-python"].as_str().unwrap_or("*");
        specs.push(format!("python {}", python.replace(' ', "")));
    }
    for table in tables {
        let options = &table["pypi-options"];
        for url in texts(&options["index-url"]) {
            requirements.add_index(url, true);
        }
        for url in texts(&options["extra-index-urls"]) {
            requirements.add_index(url, false);
        }
        for (name, entry) in entries(&table["pypi-dependencies"]) {
            let mut dependency = Dependency::of_table(name, entry);
            dependency.versions = versions::from_poetry(entry.as_str().or(entry["version"].as_str()).unwrap_or("*"));
            if entry["index"].is_string() {
                dependency.source = PackageSource::of_index(entry["index"].as_str());
            }
            needed.push(dependency);
        }
    }
    requirements.add_dependencies(&needed, &package.folder)?;

    let lists = tables.iter().skip(1).copied().chain([&manifest["workspace"], &manifest["project"]]);
    let channels = lists.flat_map(|table| items(&table["channels"]));
    let channels = channels.filter_map(|channel| channel.as_str().or(channel["channel"].as_str()));
    Ok(Conda {
        packages: specs.iter().map(|spec| Yaml::String(spec.trim_end().to_owned())).collect(),
        channels: channels.map(|name| Yaml::String(name.to_owned())).collect(),
        ..Conda::default()
    })
}
