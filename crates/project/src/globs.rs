//! Expanding globs as a shell with `globstar` does. `**` follows no symlink, which could lead in a circle or into a data
//! set, and a wildcard skips hidden names.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

/// The paths that match `glob`, which is absolute or relative to `base`.
pub fn expand(base: &Path, glob: &str) -> BTreeSet<PathBuf> {
    let parts: Vec<_> = glob.split('/').filter(|part| !["", "."].contains(part)).collect();
    let start = if glob.starts_with('/') { "/".into() } else { base.to_owned() };
    // Each item is a path, and the index of the next part to match under it.
    let mut pending = vec![(start, 0)];
    let mut visited = HashSet::new();
    let mut found = BTreeSet::new();
    while let Some((path, index)) = pending.pop() {
        match parts.get(index) {
            None if path.exists() => {
                found.insert(path);
            }
            None => {}
            Some(&"**") => {
                // With several `**`, one folder can be reached in many ways.
                if !visited.insert((path.clone(), index)) {
                    continue;
                }
                let is_last_part = index + 1 == parts.len();
                for entry in matching_entries(&path, "*") {
                    if !is_last_part && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        pending.push((entry.path(), index));
                    }
                }
                pending.push((path, index + 1));
            }
            Some(part) if part.contains(['*', '?', '[']) => {
                pending.extend(matching_entries(&path, part).map(|entry| (entry.path(), index + 1)));
            }
            Some(name) => pending.push((path.join(name), index + 1)),
        }
    }
    found
}

fn matching_entries(folder: &Path, pattern: &str) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    let pattern = Pattern::new(pattern).unwrap_or_default();
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(move |entry| pattern.matches_with(&entry.file_name().to_string_lossy(), options))
}

/// Returns a test of whether the last components of an absolute path match the relative `glob`.
pub fn suffix_matcher(glob: &str) -> impl Fn(&Path) -> bool + use<> {
    let parts: Vec<_> = glob.split('/').filter(|part| !["", ".", ".."].contains(part)).collect();
    let pattern = Pattern::new(&format!("/**/{}", parts.join("/"))).unwrap_or_default();
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    move |path| pattern.matches_path_with(path, options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_star_goes_deep_but_follows_no_link_and_enters_no_hidden_folder() {
        let root = tempfile::tempdir().unwrap();
        let script = "mkdir -p a/b .venv; touch m.pt a/b/m.pt .venv/m.pt; ln -s .. a/p; ln -s .. a/q";
        assert!(std::process::Command::new("sh").args(["-c", script]).current_dir(&root).status().unwrap().success());
        let names = |glob| {
            let found = expand(root.path(), glob);
            found
                .iter()
                .map(|path| path.strip_prefix(&root).unwrap().display().to_string())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let cases = ["**/**/*.pt", "a/**", ".venv/*", "./a/p/m.p?", "none/*"];
        assert_eq!(cases.map(names), ["a/b/m.pt m.pt", "a", ".venv/m.pt", "a/p/m.pt", ""]);
    }
}
