//! Choosing the file in a folder that lists its project's dependencies.
//!
//! There are three ways to choose, from the most reliable to the least: [`by_usual_name`], [`by_other_name`] and
//! [`by_being_a_package`].

use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::disk;

use super::error::DependencyError;
use super::files::{items, lines_of, name_of, read_text, read_yaml};
use super::formats::{conda, pdm, pipenv, pixi, poetry, uv};
use super::package::{PYPROJECT, Package};
use super::requirements::option_value;

pub(super) const REQUIREMENTS: &str = "requirements.txt";
pub(super) const ENVIRONMENTS: [&str; 2] = ["environment.yml", "environment.yaml"];
/// A file whose name has only these words is the main list, and not one of several variants.
const MAIN_LIST_WORDS: [&str; 13] = [
    "requirements",
    "requirement",
    "reqs",
    "pip",
    "conda",
    "env",
    "environment",
    "base",
    "main",
    "common",
    "core",
    "runtime",
    "default",
];
/// A file with one of these words in its name is not for training on Linux.
const IRRELEVANT_LIST_WORDS: [&str; 12] =
    ["dev", "test", "tests", "doc", "docs", "lint", "ci", "mac", "macos", "osx", "win", "windows"];

pub(super) enum DependencyFormat {
    /// With the folder and the text of the lock file.
    UvLock(PathBuf, String),
    Pyproject,
    Poetry,
    Pdm,
    Pipenv,
    Pixi,
    /// A `requirements.txt`, or the output of `conda list`.
    List,
    /// conda's `environment.yml`.
    Environment,
    /// A package whose only list is in its own `setup.py` or the like.
    Package,
}

/// The chosen file, relative to the project's folder, and its format.
pub(super) type ChosenFile = Option<(String, DependencyFormat)>;

/// Looks for the files with well-known names. The lock file of uv, Poetry, PDM or Pipenv wins over any other.
pub(super) fn by_usual_name(package: &Package, search_root: &Path) -> io::Result<ChosenFile> {
    let chosen = |file: &str, format| Ok(Some((file.to_owned(), format)));
    let has_pyproject = package.has(PYPROJECT);
    if has_pyproject && let Some((root, text)) = uv::find_lock(&package.folder, search_root)? {
        return chosen(uv::LOCK, DependencyFormat::UvLock(root.to_owned(), text));
    }
    let environment = ENVIRONMENTS.into_iter().find(|file| package.has(file));
    let pixi_manifest = pixi::manifest(package)?;
    let pixi_file = [pixi::LOCK, pixi::FILE].into_iter().find(|file| package.has(file)).unwrap_or(PYPROJECT);
    let has_list = package.has(REQUIREMENTS) || environment.is_some();
    if has_pyproject && package.has(poetry::LOCK) {
        chosen(poetry::LOCK, DependencyFormat::Poetry)
    } else if has_pyproject && package.has(pdm::LOCK) {
        chosen(pdm::LOCK, DependencyFormat::Pdm)
    } else if package.has(pipenv::LOCK) {
        chosen(pipenv::LOCK, DependencyFormat::Pipenv)
    // A file that includes another wins over that one.
    } else if pixi::includes_package(package, &pixi_manifest) {
        chosen(pixi_file, DependencyFormat::Pixi)
    } else if let Some(file) = environment.filter(|file| includes_others(&package.folder.join(file))) {
        chosen(file, DependencyFormat::Environment)
    } else if let Some(format) = pyproject_format(package, has_list) {
        chosen(PYPROJECT, format)
    } else if package.has(REQUIREMENTS) {
        chosen(REQUIREMENTS, DependencyFormat::List)
    } else if let Some(file) = environment {
        chosen(file, DependencyFormat::Environment)
    } else if package.has(pipenv::FILE) {
        chosen(pipenv::FILE, DependencyFormat::Pipenv)
    } else if pixi_manifest.is_object() {
        chosen(pixi_file, DependencyFormat::Pixi)
    } else {
        Ok(None)
    }
}

/// Returns `None` if `pyproject.toml` is not the file to use. An empty list in it often comes from a template, so that
/// counts only if the project has no other list.
fn pyproject_format(package: &Package, has_list: bool) -> Option<DependencyFormat> {
    let list = read_text(&package.folder.join(REQUIREMENTS)).unwrap_or_default();
    if lines_of(&list).iter().any(|line| installs_project_itself(line)) {
        return None;
    }
    let listed = &package.project()["dependencies"];
    if poetry::is_used(package) && package.tool("uv").is_null() {
        return (!has_list || !poetry::main_dependencies(package).is_empty()).then_some(DependencyFormat::Poetry);
    }
    let is_listed = if package.is_dynamic("dependencies") {
        !has_list || package.static_dependencies(&[]).is_ok_and(|dependencies| dependencies.is_some())
    } else {
        listed.is_array() && !(has_list && items(listed).is_empty())
    };
    if !is_listed {
        return None;
    }
    Some(if pdm::is_used(package) { DependencyFormat::Pdm } else { DependencyFormat::Pyproject })
}

/// Whether a line of a requirements file is `.` or `-e .`, with or without extras.
fn installs_project_itself(line: &str) -> bool {
    let path = option_value(line, "-e", "--editable").unwrap_or(line);
    path.split('[').next().is_some_and(|path| [".", "./"].contains(&path))
}

fn includes_others(environment: &Path) -> bool {
    let refers = |line: &str| installs_project_itself(line) || option_value(line, "-r", "--requirement").is_some();
    read_yaml(environment).is_ok_and(|environment| conda::pip_lines(&environment).any(refers))
}

/// Takes a `setup.py` whose dependencies only a build can list. Otherwise it looks for a list under a less usual name.
pub(super) fn by_other_name(package: &Package, _search_root: &Path) -> io::Result<ChosenFile> {
    if package.static_dependencies(&[])?.is_none() {
        return Ok(as_package(package));
    }
    let mut lists = Vec::new();
    for subfolder in ["", "requirements"] {
        for path in disk::children(&package.folder.join(subfolder)) {
            if path.is_file() && looks_like_list(&path, !subfolder.is_empty()) {
                lists.push(Path::new(subfolder).join(name_of(&path)).to_string_lossy().into_owned());
            }
        }
    }
    let is_main = |file: &String| words_of(file).iter().all(|word| MAIN_LIST_WORDS.contains(&word.as_str()));
    if lists.iter().any(is_main) {
        lists.retain(is_main);
    }
    lists.sort();
    let Some(first) = lists.first().cloned() else { return Ok(None) };
    let is_yaml = matches!(first.rsplit('.').next(), Some("yml" | "yaml"));
    if lists.len() > 1 {
        let usual_name = if is_yaml { ENVIRONMENTS[0] } else { REQUIREMENTS };
        return Err(DependencyError::SeveralFiles { files: lists, example: first, usual_name }.into());
    }
    Ok(Some((first, if is_yaml { DependencyFormat::Environment } else { DependencyFormat::List })))
}

fn looks_like_list(path: &Path, is_in_requirements_folder: bool) -> bool {
    let name = name_of(path);
    let words = words_of(&name);
    let has_word = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    let is_list = match path.extension().and_then(|extension| extension.to_str()) {
        Some("txt" | "in") => is_in_requirements_folder || has_word(&["requirements", "requirement", "reqs", "spec"]),
        Some("yml" | "yaml") => {
            has_word(&["conda", "env", "environment"])
                && read_text(path).is_ok_and(|text| text.lines().any(|line| line.starts_with("dependencies:")))
        }
        _ => false,
    };
    // pip-compile has made the `.txt` from the `.in`.
    let has_compiled_twin = name.rsplit('.').next() == Some("in") && path.with_extension("txt").exists();
    is_list && !has_compiled_twin && !has_word(&IRRELEVANT_LIST_WORDS)
}

/// Accepts an installable package that has no dependencies.
#[expect(clippy::unnecessary_wraps, reason = "all three ways to choose have one signature")]
pub(super) fn by_being_a_package(package: &Package, _search_root: &Path) -> io::Result<ChosenFile> {
    Ok(as_package(package).filter(|_| package.is_installable()))
}

fn as_package(package: &Package) -> ChosenFile {
    let file = ["setup.py", "setup.cfg", PYPROJECT].into_iter().find(|file| package.has(file))?;
    Some((file.to_owned(), DependencyFormat::Package))
}

/// The lowercase words of a file's name, without its extension.
fn words_of(file: &str) -> Vec<String> {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    stem.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect()
}
