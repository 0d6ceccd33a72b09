//! Finding the file that says what a project needs.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{disk, hash_bytes};
use trainyard_model::content::Digest;

use super::requirements::{Requirements, list_at, read_text, read_toml};

const PYPROJECT: &str = "pyproject.toml";

pub(super) struct Project {
    pub(super) folder: PathBuf,
    pub(super) file: &'static str,
    pub(super) kind: Kind,
    /// For an installer that cannot read `file`. Under conda, its `pip:` part.
    pub(super) requirements: Requirements,
    /// From `.python-version`.
    pub(super) python: Option<String>,
}

pub(super) enum Kind {
    /// With the names of the packages that are folders of the project.
    Locked(Vec<String>),
    Pyproject,
    Requirements,
    /// With the lines of the file, less its `pip:` part.
    Conda(Vec<String>),
}

/// What an installer is given.
pub(super) struct Recipe {
    pub(super) requirements: PathBuf,
    pub(super) constraints: PathBuf,
    pub(super) conda: PathBuf,
}

impl Project {
    pub(super) fn find(cwd: &Path, top: &Path) -> io::Result<Self> {
        let mut folders = cwd.ancestors().take_while(|folder| folder.starts_with(top));
        folders.find_map(|folder| Self::at(folder).transpose()).unwrap_or_else(|| {
            Err(io::Error::other(
                "its project has no uv.lock, no pyproject.toml with [project] dependencies, no requirements.txt and no \
                 environment.yml",
            ))
        })
    }

    fn at(folder: &Path) -> io::Result<Option<Self>> {
        let has = |file: &str| folder.join(file).is_file();
        let pyproject = has(PYPROJECT).then(|| read_toml(&folder.join(PYPROJECT))).transpose()?.unwrap_or_default();
        let needed = list_at(&pyproject, &["project", "dependencies"]);
        // Many a project has such a list only because a template has put an empty one there.
        let is_listed = needed.is_some_and(|list| !list.is_empty() || !has("requirements.txt"));
        let mut requirements = Requirements::default();
        let (file, kind) = if has("uv.lock") && has(PYPROJECT) {
            add_pyproject(folder, &pyproject, &mut requirements)?;
            ("uv.lock", Kind::Locked(add_lock(folder, &mut requirements)?))
        } else if is_listed {
            add_pyproject(folder, &pyproject, &mut requirements)?;
            (PYPROJECT, Kind::Pyproject)
        } else if has("requirements.txt") {
            requirements.add_file(&folder.join("requirements.txt"), folder)?;
            ("requirements.txt", Kind::Requirements)
        } else if let Some(file) = ["environment.yml", "environment.yaml"].into_iter().find(|file| has(file)) {
            (file, Kind::Conda(add_conda(folder, &read_text(&folder.join(file))?, &mut requirements)?))
        } else {
            return Ok(None);
        };
        let python = has(".python-version").then(|| read_text(&folder.join(".python-version"))).transpose()?;
        let python =
            python.and_then(|text| text.lines().map(str::trim).find(|it| !it.starts_with('#')).map(str::to_owned));
        let python = python.filter(|version| !version.is_empty());
        Ok(Some(Self { folder: folder.to_owned(), file, kind, requirements, python }))
    }

    /// `base` is the Python or the image that it is installed onto.
    pub(super) fn hash(&self, base: &str) -> Digest {
        let parts = [self.file, self.python.as_deref().unwrap_or_default(), &super::platform(), base];
        hash_bytes((parts.join("\n") + "\n" + &self.requirements.essence.join("\n")).as_bytes())
    }

    /// `pins` are versions to keep to, where the file leaves a choice.
    pub(super) fn write_recipe(&self, to: &Path, pins: &[String]) -> io::Result<Recipe> {
        let [requirements, constraints, conda] =
            ["requirements.txt", "constraints.txt", "environment.yml"].map(|name| to.join(name));
        let pins =
            pins.iter().filter(|pin| pin.contains("==") && matches!(self.kind, Kind::Pyproject | Kind::Requirements));
        // pip wants a hash for every line once one has any.
        let has_hashes = self.requirements.lines.iter().any(|line| line.contains("--hash"));
        let lines: Vec<_> = self.requirements.constraints.iter().chain(pins.filter(|_| !has_hashes)).cloned().collect();
        disk::replace(&constraints, lines.join("\n").as_bytes())?;
        disk::replace(&requirements, (self.requirements.lines.join("\n") + "\n").as_bytes())?;
        if let Kind::Conda(lines) = &self.kind {
            disk::replace(&conda, lines.join("\n").as_bytes())?;
        }
        Ok(Recipe { requirements, constraints, conda })
    }
}

fn add_pyproject(folder: &Path, table: &toml::Table, requirements: &mut Requirements) -> io::Result<()> {
    requirements.add_package(folder, "")?;
    // Without this it is no package, and its folder could hide one that is.
    requirements.importable.retain(|_| table.contains_key("build-system"));
    let uv = table.get("tool").and_then(|tool| tool.get("uv"));
    let python = table.get("project").and_then(|project| project.get("requires-python"));
    requirements.essence.extend(uv.into_iter().chain(python).map(ToString::to_string));
    let sources = uv.and_then(|uv| uv.get("sources")?.as_table()).into_iter().flat_map(toml::Table::values);
    let paths = sources.filter_map(|source| Some(folder.join(source.get("path")?.as_str()?)));
    requirements.importable.extend(paths.filter(|path| path.is_dir()));
    Ok(())
}

/// By its lines: uv writes it so, and parsing a megabyte would take longer than all else before a start.
fn add_lock(folder: &Path, requirements: &mut Requirements) -> io::Result<Vec<String>> {
    let (text, mut names) = (read_text(&folder.join("uv.lock"))?, Vec::new());
    requirements.essence.push(hash_bytes(text.as_bytes()).to_string());
    for package in text.split("\n[[package]]\n").skip(1) {
        let value = |key: &str| package.lines().take(4).find_map(|line| line.strip_prefix(key)?.split('"').nth(1));
        if let Some((name, path)) = value("name = ").zip(value("source = { editable").or(value("source = { directory")))
        {
            names.push(name.to_owned());
            let path: PathBuf = folder.join(path).components().collect();
            requirements.importable.extend((!requirements.importable.contains(&path)).then_some(path));
        }
    }
    Ok(names)
}

/// Takes the `pip:` part out, to be installed afterwards as any requirements are.
fn add_conda(folder: &Path, text: &str, requirements: &mut Requirements) -> io::Result<Vec<String>> {
    let (mut lines, mut pip_indent) = (Vec::new(), None);
    for line in text.lines().map(|line| line.split(" #").next().unwrap_or_default().trim_end()) {
        let (item, indent) = (line.trim_start(), line.len() - line.trim_start().len());
        if item.is_empty() || item.starts_with('#') || ["name:", "prefix:"].iter().any(|key| line.starts_with(key)) {
            continue;
        }
        pip_indent = pip_indent.filter(|&outer| indent > outer);
        match (pip_indent, item.strip_prefix('-').map(str::trim)) {
            (Some(_), Some(item)) => requirements.add(item.trim_matches(['"', '\'']), folder)?,
            (None, Some("pip:")) => {
                pip_indent = Some(indent);
                lines.push(line.replace("pip:", "pip"));
            }
            _ => lines.push(line.to_owned()),
        }
    }
    requirements.essence.extend_from_slice(&lines);
    Ok(lines)
}
