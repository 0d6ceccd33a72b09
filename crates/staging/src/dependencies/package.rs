//! A folder of the project that is a Python package, as far as its files describe it without a build.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;
use trainyard_content::disk;

use super::dependency::{Dependency, normalize_name};
use super::files::{entries, has_extension, items, lines_of, name_of, read_text, read_toml, texts};

pub(super) const PYPROJECT: &str = "pyproject.toml";
const SETUP_FILES: [&str; 2] = ["setup.py", "setup.cfg"];
/// A `setup.py` or `setup.cfg` that contains none of these has no dependencies.
const SIGNS_OF_DEPENDENCIES: [&str; 4] = ["_require", "**", "pbr", "requires-dist"];

pub(super) struct Package {
    pub(super) folder: PathBuf,
    pub(super) pyproject: Value,
}

impl Package {
    pub(super) fn read(folder: &Path) -> io::Result<Self> {
        Ok(Self { folder: folder.to_owned(), pyproject: read_toml(&folder.join(PYPROJECT))? })
    }

    pub(super) fn project(&self) -> &Value {
        &self.pyproject["project"]
    }

    pub(super) fn tool(&self, name: &str) -> &Value {
        &self.pyproject["tool"][name]
    }

    pub(super) fn has(&self, file: &str) -> bool {
        self.folder.join(file).is_file()
    }

    /// Whether the project is meant to be installed, and is not just a folder of scripts.
    pub(super) fn is_installable(&self) -> bool {
        let is_opted_out = self.tool("uv")["package"] == false
            || self.tool("poetry")["package-mode"] == false
            || self.tool("pdm")["distribution"] == false;
        let is_package = self.pyproject["build-system"].is_object()
            || self.has("setup.py")
            || self.tool("uv")["package"] == true
            || self.tool("poetry")["name"].is_string();
        is_package && !is_opted_out
    }

    pub(super) fn is_dynamic(&self, key: &str) -> bool {
        texts(&self.project()["dynamic"]).any(|dynamic| dynamic == key)
    }

    /// The package's dependencies with these `extras`, or `None` if only a build can tell them.
    pub(super) fn static_dependencies(&self, extras: &[String]) -> io::Result<Option<Vec<Dependency>>> {
        if self.project().is_null() {
            let setup_text = self.setup_text();
            let has_dependencies = SIGNS_OF_DEPENDENCIES.iter().any(|word| setup_text.contains(word))
                || self.tool("poetry")["dependencies"].is_object()
                || self.tool("flit")["metadata"].is_object();
            return Ok(if has_dependencies { None } else { Some(Vec::new()) });
        }
        let Some(mut needed) = self.list(None)? else { return Ok(None) };
        let name = self.project()["name"].as_str().unwrap_or_default();
        let mut pending = extras.to_vec();
        let mut seen = BTreeSet::new();
        while let Some(extra) = pending.pop() {
            if !seen.insert(normalize_name(&extra)) {
                continue;
            }
            let Some(more) = self.list(Some(&extra))? else { return Ok(None) };
            for dependency in more {
                // An extra like `all` names the project itself, with its other extras.
                if dependency.is_named(name) {
                    pending.extend(dependency.extras);
                } else {
                    needed.push(dependency);
                }
            }
        }
        Ok(Some(needed))
    }

    /// The dependencies of one extra, or the main ones. Returns `None` if only a build can tell them.
    fn list(&self, extra: Option<&str>) -> io::Result<Option<Vec<Dependency>>> {
        let key = if extra.is_some() { "optional-dependencies" } else { "dependencies" };
        let within = |table: &Value| match extra {
            Some(extra) => named(&table[key], extra).clone(),
            None => table[key].clone(),
        };
        if !self.is_dynamic(key) {
            return Ok(Some(texts(&within(self.project())).map(Dependency::parse).collect()));
        }
        let dynamic = within(&self.tool("setuptools")["dynamic"]);
        if dynamic["file"].is_null() {
            return Ok(None);
        }
        let mut needed = Vec::new();
        for file in texts(&dynamic["file"]) {
            needed.extend(lines_of(&read_text(&self.folder.join(file))?).iter().map(|line| Dependency::parse(line)));
        }
        Ok(Some(needed))
    }

    /// The dependencies of one of the `[dependency-groups]`, and of the groups that it includes.
    pub(super) fn group(&self, name: &str) -> Vec<Dependency> {
        let mut pending = vec![name];
        let mut seen = BTreeSet::new();
        let mut needed = Vec::new();
        while let Some(name) = pending.pop() {
            if seen.insert(name) {
                let group = named(&self.pyproject["dependency-groups"], name);
                needed.extend(texts(group).map(Dependency::parse));
                pending.extend(items(group).iter().filter_map(|item| item["include-group"].as_str()));
            }
        }
        needed
    }

    pub(super) fn group_names(&self) -> impl Iterator<Item = &str> {
        entries(&self.pyproject["dependency-groups"]).map(|(name, _)| name)
    }

    /// Replaces each dependency on the project itself by the dependencies of the extras that it names.
    pub(super) fn expand_self_references(&self, needed: Vec<Dependency>) -> io::Result<Vec<Dependency>> {
        let name = self.project()["name"].as_str().unwrap_or("?");
        let (own, mut others): (Vec<_>, Vec<_>) = needed.into_iter().partition(|dependency| dependency.is_named(name));
        for itself in own {
            others.extend(self.static_dependencies(&itself.extras)?.unwrap_or_default());
        }
        Ok(others)
    }

    /// The files from which a build may read the package's dependencies.
    pub(super) fn build_inputs(&self) -> BTreeSet<PathBuf> {
        let text = self.setup_text() + &self.pyproject.to_string();
        let is_list = |path: &PathBuf| has_extension(path, &["txt", "in"]);
        let words = text.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c));
        let mut files: BTreeSet<_> = words.map(|word| self.folder.join(word)).filter(is_list).collect();
        for child in disk::children(&self.folder).iter().filter(|child| name_of(child).contains("requirements")) {
            // If the build needs a folder that cannot be read, it fails with a message of its own.
            let _ = disk::walk(child, |path, _| {
                files.insert(path.to_owned());
                Ok(true)
            });
        }
        files.extend(SETUP_FILES.iter().chain(&[PYPROJECT]).map(|name| self.folder.join(name)));
        files.retain(|file| file.is_file() && file.starts_with(&self.folder));
        files
    }

    fn setup_text(&self) -> String {
        SETUP_FILES.iter().filter_map(|name| read_text(&self.folder.join(name)).ok()).collect()
    }

    /// The folder to put on PYTHONPATH: the one that the package declares, or else `src` if that holds Python code and
    /// is not itself a package, or else the package's own folder.
    pub(super) fn import_root(&self) -> PathBuf {
        if let Some(declared) = self.declared_import_root() {
            return self.folder.join(declared).components().collect();
        }
        let src = self.folder.join("src");
        let is_module = |path: &PathBuf| has_extension(path, &["py"]);
        let has_python =
            disk::children(&src).iter().any(|child| is_module(child) || disk::children(child).iter().any(is_module));
        if has_python && !src.join("__init__.py").exists() { src } else { self.folder.clone() }
    }

    /// Each build backend has a key of its own for this.
    fn declared_import_root(&self) -> Option<&str> {
        let setuptools = self.tool("setuptools");
        let candidates = [
            &setuptools["package-dir"][""],
            &setuptools["packages"]["find"]["where"][0],
            &self.tool("poetry")["packages"][0]["from"],
            &self.tool("pdm")["build"]["package-dir"],
            &self.tool("uv")["build-backend"]["module-root"],
        ];
        candidates.into_iter().find_map(Value::as_str).or_else(|| {
            let package = texts(&self.tool("hatch")["build"]["targets"]["wheel"]["packages"]).next()?;
            Some(package.trim_end_matches('/').rsplit_once('/').map_or("", |(parent, _)| parent))
        })
    }
}

/// Looks up an extra or a group. Their names are normalised like those of packages.
fn named<'a>(table: &'a Value, name: &str) -> &'a Value {
    entries(table).find(|(key, _)| normalize_name(key) == normalize_name(name)).map_or(&Value::Null, |(_, value)| value)
}
