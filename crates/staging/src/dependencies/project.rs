//! Finding the file that says what a project needs.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{disk, hash_bytes};
use trainyard_model::content::Digest;

use super::requirements::{Requirements, list_at, read_text, read_toml};

const PYPROJECT: &str = "pyproject.toml";
const REQUIREMENTS: &str = "requirements.txt";
const CONDA: [&str; 2] = ["environment.yml", "environment.yaml"];

pub(super) struct Project {
    pub(super) folder: PathBuf,
    pub(super) file: &'static str,
    pub(super) kind: Kind,
    /// For an installer that cannot read `file`. Under conda, its `pip:` part.
    pub(super) requirements: Requirements,
    pub(super) passed_over: Vec<&'static str>,
    /// From `.python-version`.
    pub(super) python: Option<String>,
}

pub(super) enum Kind {
    /// With the names of the packages that are editable.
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
        folders.find_map(|folder| Self::at(folder, top).transpose()).unwrap_or_else(|| {
            Err(io::Error::other(
                "its project has no uv.lock, no pyproject.toml with [project] dependencies, no requirements.txt and no \
                 environment.yml; a file that git ignores is not in a snapshot",
            ))
        })
    }

    fn at(folder: &Path, top: &Path) -> io::Result<Option<Self>> {
        let has = |file: &str| folder.join(file).is_file();
        let pyproject = has(PYPROJECT).then(|| read_toml(&folder.join(PYPROJECT))).transpose()?.unwrap_or_default();
        let needed = list_at(&pyproject, &["project", "dependencies"]);
        // A file that refers to another goes before it, and many an empty list is only a template's.
        let refers = |file, words: &[&str]| {
            let text = read_text(&folder.join(file)).unwrap_or_default();
            let mut lines = text.lines().map(|line| line.split(['[', '#']).next().unwrap_or_default().trim());
            lines.any(|line| words.contains(&line.trim_start_matches("- ").trim_end_matches('/')))
        };
        let (conda, itself) = (CONDA.into_iter().find(|file| has(file)), [".", "-e .", "--editable ."]);
        let is_conda = conda.is_some_and(|file| refers(file, &["-r requirements.txt"]) || refers(file, &itself));
        let is_listed = needed.is_some_and(|list| !list.is_empty() || !(has(REQUIREMENTS) || conda.is_some()));
        let mut requirements = Requirements::default();
        let lock = has(PYPROJECT).then(|| find_lock(folder, top)).transpose()?.flatten();
        let (file, kind) = if let Some((root, text)) = lock {
            add_pyproject(folder, &pyproject, &mut requirements)?;
            requirements.essence.push(folder.strip_prefix(root).unwrap_or(folder).display().to_string());
            ("uv.lock", Kind::Locked(add_lock(root, &text, &mut requirements)?))
        } else if is_listed && !is_conda && !refers(REQUIREMENTS, &itself) {
            add_pyproject(folder, &pyproject, &mut requirements)?;
            add_sources(folder, &pyproject, &mut requirements)?;
            (PYPROJECT, Kind::Pyproject)
        } else if has(REQUIREMENTS) && !is_conda {
            requirements.add_file(&folder.join(REQUIREMENTS), folder)?;
            (REQUIREMENTS, Kind::Requirements)
        } else if let Some(file) = conda {
            (file, Kind::Conda(add_conda(folder, &read_text(&folder.join(file))?, &mut requirements)?))
        } else {
            return Ok(None);
        };
        let python = has(".python-version").then(|| read_text(&folder.join(".python-version"))).transpose()?;
        let python =
            python.and_then(|text| text.lines().map(str::trim).find(|it| !it.starts_with('#')).map(str::to_owned));
        let python = python.filter(|version| !version.is_empty());
        let others = [REQUIREMENTS].into_iter().chain(conda).filter(|&other| other != file && has(other) && !is_conda);
        let passed_over = others.collect();
        Ok(Some(Self { folder: folder.to_owned(), file, kind, requirements, passed_over, python }))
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
    Ok(())
}

/// uv installs these folders, and for an editable one notes only its path, which is that of the first job's copy.
fn add_sources(folder: &Path, table: &toml::Table, requirements: &mut Requirements) -> io::Result<()> {
    let sources = table.get("tool").and_then(|tool| tool.get("uv")?.get("sources")?.as_table());
    for source in sources.into_iter().flat_map(toml::Table::values) {
        match source.get("path").and_then(toml::Value::as_str).map(|path| folder.join(path)) {
            None if source.get("workspace").is_some() => {
                return Err(io::Error::other("its project is in a uv workspace that has no uv.lock; run `uv lock`"));
            }
            Some(path) if source.get("editable").is_some() => requirements.add_package(&path, "")?,
            Some(path) => requirements.note_local(&path)?,
            None => {}
        }
    }
    Ok(())
}

/// The folder's own lock, or that of the workspace of which it is a member. Gives its folder and its text.
fn find_lock<'a>(folder: &'a Path, top: &Path) -> io::Result<Option<(&'a Path, String)>> {
    for root in
        folder.ancestors().take_while(|root| root.starts_with(top)).filter(|root| root.join("uv.lock").is_file())
    {
        let (text, inside) = (read_text(&root.join("uv.lock"))?, folder.strip_prefix(root).unwrap_or(folder).display());
        if root == folder || ["editable", "virtual"].iter().any(|kind| text.contains(&format!("{kind} = \"{inside}\"")))
        {
            return Ok(Some((root, text)));
        }
    }
    Ok(None)
}

/// By its lines: uv writes it so, and parsing a megabyte would take longer than all else before a start.
fn add_lock(root: &Path, text: &str, requirements: &mut Requirements) -> io::Result<Vec<String>> {
    requirements.essence.push(hash_bytes(text.as_bytes()).to_string());
    let mut names = Vec::new();
    for package in text.split("\n[[package]]\n").skip(1) {
        let value = |key: &str| package.lines().take(4).find_map(|line| line.strip_prefix(key)?.split('"').nth(1));
        if let Some((name, path)) = value("name = ").zip(value("source = { editable")) {
            names.push(name.to_owned());
            let path: PathBuf = root.join(path).components().collect();
            requirements.importable.extend((!requirements.importable.contains(&path)).then_some(path));
        }
        value("source = { directory").map(|path| requirements.note_local(&root.join(path))).transpose()?;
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
