//! A folder of the project that is a Python package, as far as its files tell without a build.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;
use trainyard_content::disk;

use super::dependency::{Dependency, normal_name};
use super::files::{entries, items, name_of, read_text, read_toml, texts};
use super::requirements::lines_of;

pub(super) const PYPROJECT: &str = "pyproject.toml";
const SETUP: [&str; 2] = ["setup.py", "setup.cfg"];
/// A `setup.py` or `setup.cfg` with none of these asks for nothing.
const ASKING: [&str; 4] = ["_require", "**", "pbr", "requires-dist"];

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

    /// Whether it is meant to be installed.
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
        texts(&self.project()["dynamic"]).any(|it| it == key)
    }

    /// Nothing if only its build can tell.
    pub(super) fn needs(&self, extras: &[String]) -> io::Result<Option<Vec<Dependency>>> {
        if self.project().is_null() {
            let asks = ASKING.iter().any(|word| self.setup_text().contains(word))
                || self.tool("poetry")["dependencies"].is_object()
                || self.tool("flit")["metadata"].is_object();
            return Ok((!asks).then(Vec::new));
        }
        let Some(mut needed) = self.list(None)? else { return Ok(None) };
        let name = self.project()["name"].as_str().unwrap_or_default();
        let (mut pending, mut seen) = (extras.to_vec(), BTreeSet::new());
        while let Some(extra) = pending.pop() {
            if !seen.insert(normal_name(&extra)) {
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

    /// The dependencies of an extra, or without one its own.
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

    /// One of its `[dependency-groups]`, with those that it includes.
    pub(super) fn group(&self, name: &str) -> Vec<Dependency> {
        let (mut pending, mut seen, mut needed) = (vec![name], BTreeSet::new(), Vec::new());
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

    /// Where its dependencies name the project itself, puts those of the extras that they ask for.
    pub(super) fn without_itself(&self, needed: Vec<Dependency>) -> io::Result<Vec<Dependency>> {
        let name = self.project()["name"].as_str().unwrap_or("?");
        let (own, mut others): (Vec<_>, Vec<_>) = needed.into_iter().partition(|it| it.is_named(name));
        for itself in own {
            others.extend(self.needs(&itself.extras)?.unwrap_or_default());
        }
        Ok(others)
    }

    /// The files that its build may take its dependencies from.
    pub(super) fn build_inputs(&self) -> BTreeSet<PathBuf> {
        let text = self.setup_text() + &self.pyproject.to_string();
        let is_list = |path: &PathBuf| path.extension().is_some_and(|it| it == "txt" || it == "in");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c));
        let mut files: BTreeSet<_> = words.map(|word| self.folder.join(word)).filter(is_list).collect();
        for child in disk::children(&self.folder).iter().filter(|it| name_of(it).contains("requirements")) {
            // A folder that cannot be read fails the build, with its own words.
            let _ = disk::walk(child, |path, _| {
                files.insert(path.to_owned());
                Ok(true)
            });
        }
        files.extend(SETUP.iter().chain(&[PYPROJECT]).map(|name| self.folder.join(name)));
        files.retain(|file| file.is_file() && file.starts_with(&self.folder));
        files
    }

    fn setup_text(&self) -> String {
        SETUP.iter().filter_map(|name| read_text(&self.folder.join(name)).ok()).collect()
    }

    /// The folder that it declares, or else its `src`, unless that is itself the package or has no Python.
    pub(super) fn import_root(&self) -> PathBuf {
        let setuptools = self.tool("setuptools");
        let of_hatch = texts(&self.tool("hatch")["build"]["targets"]["wheel"]["packages"]).next();
        let declared = (setuptools["package-dir"][""].as_str())
            .or(setuptools["packages"]["find"]["where"][0].as_str())
            .or(self.tool("poetry")["packages"][0]["from"].as_str())
            .or(self.tool("pdm")["build"]["package-dir"].as_str())
            .or(self.tool("uv")["build-backend"]["module-root"].as_str())
            .or(of_hatch.map(|package| package.trim_end_matches('/').rsplit_once('/').map_or("", |it| it.0)));
        if let Some(declared) = declared {
            return self.folder.join(declared).components().collect();
        }
        let (src, is_module) =
            (self.folder.join("src"), |path: &PathBuf| path.extension().is_some_and(|it| it == "py"));
        let has_python =
            disk::children(&src).iter().any(|it| is_module(it) || disk::children(it).iter().any(is_module));
        if has_python && !src.join("__init__.py").exists() { src } else { self.folder.clone() }
    }
}

/// The names of extras and groups are compared as those of packages are.
fn named<'a>(table: &'a Value, name: &str) -> &'a Value {
    entries(table).find(|(key, _)| normal_name(key) == normal_name(name)).map_or(&Value::Null, |(_, value)| value)
}
