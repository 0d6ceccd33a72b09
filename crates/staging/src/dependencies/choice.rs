//! Which of a folder's files says what its project needs.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::disk;
use trainyard_model::some_of;

use super::files::{items, name_of, read_text, read_yaml};
use super::formats::{conda, pdm, pipenv, pixi, poetry, uv};
use super::package::{PYPROJECT, Package};
use super::requirements::{lines_of, option};

pub(super) const REQUIREMENTS: &str = "requirements.txt";
pub(super) const ENVIRONMENTS: [&str; 2] = ["environment.yml", "environment.yaml"];
/// The words in the name of a file that has the main list, and not one of several.
const MAIN: [&str; 13] = [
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
/// A file with one of these in its name is not for training on Linux.
const ASIDE: [&str; 12] =
    ["dev", "test", "tests", "doc", "docs", "lint", "ci", "mac", "macos", "osx", "win", "windows"];

pub(super) enum Format {
    /// With the lock's folder and text.
    UvLock(PathBuf, String),
    Pyproject,
    Poetry,
    Pdm,
    Pipenv,
    Pixi,
    /// pip's, or conda's.
    List,
    Environment,
    /// A package that has no list but its own.
    Package,
}

/// A file, from its project's folder, and how to read it.
pub(super) type Choice = Option<(String, Format)>;

/// The files whose names leave no doubt. A lock goes first.
pub(super) fn by_usual_name(package: &Package, top: &Path) -> io::Result<Choice> {
    let chosen = |file: &str, format| Ok(Some((file.to_owned(), format)));
    let has_pyproject = package.has(PYPROJECT);
    if has_pyproject && let Some((root, text)) = uv::find_lock(&package.folder, top)? {
        return chosen(uv::LOCK, Format::UvLock(root.to_owned(), text));
    }
    let environment = ENVIRONMENTS.into_iter().find(|file| package.has(file));
    let pixi_manifest = pixi::manifest(package)?;
    let pixi_file = [pixi::LOCK, pixi::FILE].into_iter().find(|file| package.has(file)).unwrap_or(PYPROJECT);
    let has_list = package.has(REQUIREMENTS) || environment.is_some();
    if has_pyproject && package.has(poetry::LOCK) {
        chosen(poetry::LOCK, Format::Poetry)
    } else if has_pyproject && package.has(pdm::LOCK) {
        chosen(pdm::LOCK, Format::Pdm)
    } else if package.has(pipenv::LOCK) {
        chosen(pipenv::LOCK, Format::Pipenv)
    // A file that refers to another goes before it.
    } else if pixi::includes_package(package, &pixi_manifest) {
        chosen(pixi_file, Format::Pixi)
    } else if let Some(file) = environment.filter(|file| includes_others(&package.folder.join(file))) {
        chosen(file, Format::Environment)
    } else if let Some(format) = pyproject_format(package, has_list) {
        chosen(PYPROJECT, format)
    } else if package.has(REQUIREMENTS) {
        chosen(REQUIREMENTS, Format::List)
    } else if let Some(file) = environment {
        chosen(file, Format::Environment)
    } else if package.has(pipenv::FILE) {
        chosen(pipenv::FILE, Format::Pipenv)
    } else if pixi_manifest.is_object() {
        chosen(pixi_file, Format::Pixi)
    } else {
        Ok(None)
    }
}

/// Many an empty list in it is only a template's, so that counts only if the project has no other.
fn pyproject_format(package: &Package, has_list: bool) -> Option<Format> {
    let list = read_text(&package.folder.join(REQUIREMENTS)).unwrap_or_default();
    if lines_of(&list).iter().any(|line| is_itself(line)) {
        return None;
    }
    let listed = &package.project()["dependencies"];
    if poetry::is_used(package) && package.tool("uv").is_null() {
        return (!has_list || !poetry::main_dependencies(package).is_empty()).then_some(Format::Poetry);
    }
    let is_listed = if package.is_dynamic("dependencies") {
        !has_list || package.needs(&[]).is_ok_and(|needed| needed.is_some())
    } else {
        listed.is_array() && !(has_list && items(listed).is_empty())
    };
    is_listed.then(|| if pdm::is_used(package) { Format::Pdm } else { Format::Pyproject })
}

fn is_itself(line: &str) -> bool {
    let path = option(line, "-e", "--editable").unwrap_or(line);
    path.split('[').next().is_some_and(|path| [".", "./"].contains(&path))
}

fn includes_others(environment: &Path) -> bool {
    let refers = |line: &str| is_itself(line) || option(line, "-r", "--requirement").is_some();
    read_yaml(environment).is_ok_and(|environment| conda::pip_lines(&environment).any(refers))
}

/// A `setup.py` that asks for something, or else a list that is called otherwise.
pub(super) fn by_other_name(package: &Package, _top: &Path) -> io::Result<Choice> {
    if package.needs(&[])?.is_none() {
        return Ok(as_package(package));
    }
    let mut lists = Vec::new();
    for folder in ["", "requirements"] {
        for path in disk::children(&package.folder.join(folder)).iter().filter(|path| path.is_file()) {
            let name = name_of(path);
            let words = words_of(&name);
            let has_word = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
            let is_list = match path.extension().and_then(|it| it.to_str()) {
                Some("txt" | "in") => !folder.is_empty() || has_word(&["requirements", "requirement", "reqs", "spec"]),
                Some("yml" | "yaml") => {
                    has_word(&["conda", "env", "environment"])
                        && read_text(path).is_ok_and(|text| text.lines().any(|line| line.starts_with("dependencies:")))
                }
                _ => false,
            };
            let is_compiled = name.rsplit('.').next() == Some("in") && path.with_extension("txt").exists();
            if is_list && !is_compiled && !has_word(&ASIDE) {
                lists.push(Path::new(folder).join(name).to_string_lossy().into_owned());
            }
        }
    }
    let is_main = |file: &String| words_of(file).iter().all(|word| MAIN.contains(&word.as_str()));
    if lists.iter().any(is_main) {
        lists.retain(is_main);
    }
    lists.sort();
    let is_yaml = |file: &str| matches!(file.rsplit('.').next(), Some("yml" | "yaml"));
    match &lists[..] {
        [] => Ok(None),
        [file] => Ok(Some((file.clone(), if is_yaml(file) { Format::Environment } else { Format::List }))),
        [first, ..] => {
            let usual = if is_yaml(first) { ENVIRONMENTS[0] } else { REQUIREMENTS };
            let advice = format!("choose one with a link, as by `ln -s {first} {usual}`");
            Err(io::Error::other(format!(
                "its project has several lists of dependencies, {}; {advice}",
                some_of(&lists)
            )))
        }
    }
}

/// A package that needs nothing.
#[expect(clippy::unnecessary_wraps, reason = "it is called as the other two are")]
pub(super) fn by_being_a_package(package: &Package, _top: &Path) -> io::Result<Choice> {
    Ok(as_package(package).filter(|_| package.is_installable()))
}

fn as_package(package: &Package) -> Choice {
    let file = ["setup.py", "setup.cfg", PYPROJECT].into_iter().find(|file| package.has(file))?;
    Some((file.to_owned(), Format::Package))
}

/// Without the extension.
fn words_of(file: &str) -> Vec<String> {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    stem.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect()
}
