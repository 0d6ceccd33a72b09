//! Finding the folders that a job's Python imports from in place, because of `pip install -e`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use trainyard_content::{disk, is_environment};
use trainyard_model::spec::Table;

use crate::tools;

/// `named_paths` are the paths in the job's command. An interpreter or an `activate` script may be among them.
pub(super) fn editable_folders(env: &Table, named_paths: &[PathBuf], projects: &[PathBuf]) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::new();
    for prefix in possible_environments(env, named_paths, projects) {
        if prefix == Path::new("/") || prefix == Path::new("/usr") {
            continue;
        }
        for site in site_packages(&prefix) {
            let pointers = disk::children(&site).into_iter().filter(|file| is_pointer(file));
            for text in pointers.flat_map(fs::read_to_string) {
                let targets = text.split(['\n', '\r', '\'', '"']).map(Path::new);
                folders.extend(
                    targets.filter(|path| path.is_absolute() && !path.starts_with(&site)).filter_map(module_folder),
                );
            }
        }
    }
    folders
}

/// The prefixes of all the Python environments that the job might run in.
fn possible_environments(env: &Table, named_paths: &[PathBuf], projects: &[PathBuf]) -> BTreeSet<PathBuf> {
    let variable = |name: &str| env.get(name).map(PathBuf::from);
    let python = tools::search(std::env::split_paths(env.get("PATH").map_or("", String::as_str)), "python3");
    let mut prefixes = BTreeSet::new();
    for path in named_paths.iter().chain(&python) {
        prefixes.extend(path.ancestors().take(3).find(|folder| is_environment(folder)).map(Path::to_owned));
    }
    prefixes.extend(python.as_deref().and_then(|python| python.ancestors().nth(2)).map(Path::to_owned));
    prefixes.extend(variable("VIRTUAL_ENV"));
    prefixes.extend(variable("CONDA_PREFIX"));
    prefixes.extend(variable("HOME").map(|home| home.join(".local")));
    // `uv run` uses the project's `.venv` without activating it.
    prefixes.extend(projects.iter().map(|project| project.join(".venv")));
    prefixes
}

/// Tries each Python version instead of listing `lib`, which has thousands of entries in a conda environment.
fn site_packages(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let versions = (6..=20).flat_map(|minor| [format!("3.{minor}"), format!("3.{minor}t")]);
    versions.map(move |version| prefix.join(format!("lib/python{version}/site-packages"))).filter(|site| site.is_dir())
}

/// Whether a file may point to editable packages. A `.pth` file lists their folders, and the import finders that
/// setuptools and others generate have them in quotes.
fn is_pointer(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("pth" | "egg-link") => true,
        Some("py") => name.contains("editable"),
        _ => false,
    }
}

/// A finder names a package's folder, its `__init__.py`, or a module with or without its `.py`.
fn module_folder(path: &Path) -> Option<PathBuf> {
    let is_module = path.is_file() || path.with_added_extension("py").is_file();
    let folder = if is_module { path.parent()? } else { path };
    folder.canonicalize().ok().filter(|folder| folder.parent().is_some())
}
