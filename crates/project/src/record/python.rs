//! The folders from which a job's Python imports without having a copy: those of `pip install -e`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use trainyard_content::{disk, is_environment};
use trainyard_model::spec::Table;

/// `paths` are those that the job names, among which may be an interpreter or a script that activates one.
pub(super) fn editable_folders(env: &Table, paths: &[PathBuf], projects: &[PathBuf]) -> BTreeSet<PathBuf> {
    let variable = |name: &str| env.get(name).map(PathBuf::from);
    let on_path = crate::search(std::env::split_paths(env.get("PATH").map_or("", String::as_str)), "python3");
    let named = paths.iter().chain(&on_path).filter_map(|path| path.ancestors().take(3).find(|it| is_environment(it)));
    let prefixes: BTreeSet<_> = (named.map(Path::to_owned))
        .chain(on_path.as_deref().and_then(|python| python.ancestors().nth(2)).map(Path::to_owned))
        .chain(["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable))
        .chain(variable("HOME").map(|home| home.join(".local")))
        // `uv run` takes this one.
        .chain(projects.iter().map(|project| project.join(".venv")))
        .collect();

    let mut folders = BTreeSet::new();
    for prefix in prefixes.iter().filter(|prefix| !["/", "/usr"].iter().any(|system| prefix == &Path::new(system))) {
        for site in site_packages(prefix) {
            let pointers = disk::children(&site).into_iter().filter(|file| is_pointer(file));
            let texts: Vec<_> = pointers.flat_map(fs::read_to_string).collect();
            let targets = texts.iter().flat_map(|text| text.split(['\n', '\r', '\'', '"'])).map(Path::new);
            folders.extend(
                targets.filter(|path| path.is_absolute() && !path.starts_with(&site)).filter_map(module_folder),
            );
        }
    }
    folders
}

/// Without listing `lib`, which in a conda environment has thousands of entries.
fn site_packages(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let versions = (6..=20).flat_map(|minor| [format!("3.{minor}"), format!("3.{minor}t")]);
    versions.map(move |version| prefix.join(format!("lib/python{version}/site-packages"))).filter(|site| site.is_dir())
}

/// A `.pth` file lists folders, and the finders that setuptools and others write have them in quotes.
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
