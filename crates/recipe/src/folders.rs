//! Folders of `NAME.toml` files, in which a later folder overrides an earlier one.

use std::path::PathBuf;

pub(crate) fn names_in(folders: &[PathBuf]) -> impl Iterator<Item = String> {
    let files = folders.iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let names = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
    names.filter(|name| find_file(folders, name).is_some())
}

/// An empty file does not count: a shell makes one before `recipe show NAME --toml` can fill it.
pub(crate) fn find_file(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    let folders = folders.iter().rev().filter(|_| !name.contains('/') && !name.starts_with('.'));
    let mut paths = folders.map(|folder| folder.join(format!("{name}.toml")));
    paths.find(|path| path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0))
}
