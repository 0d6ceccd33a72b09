//! Finding what matches a glob, as a shell with `globstar` does. `**` follows no link, which could lead in a circle or
//! into a data set, and a wildcard passes over hidden names.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

/// `glob` may be absolute.
pub fn expand(base: &Path, glob: &str) -> BTreeSet<PathBuf> {
    let parts: Vec<_> = glob.split('/').filter(|part| !["", "."].contains(part)).collect();
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let mut pending = vec![(if glob.starts_with('/') { "/".into() } else { base.to_owned() }, 0)];
    let (mut visited, mut found) = (HashSet::new(), BTreeSet::new());
    while let Some((path, at)) = pending.pop() {
        let entries = |pattern: &str| {
            let (pattern, entries) =
                (Pattern::new(pattern).unwrap_or_default(), path.read_dir().into_iter().flatten().flatten());
            entries.filter(move |entry| pattern.matches_with(&entry.file_name().to_string_lossy(), options))
        };
        match parts.get(at) {
            None => found.extend(path.exists().then_some(path)),
            // With several of these, a folder can be reached in many ways.
            Some(&"**") if !visited.insert((path.clone(), at)) => {}
            Some(&"**") => {
                let folders = entries("*")
                    .filter(|entry| at + 1 < parts.len() && entry.file_type().is_ok_and(|kind| kind.is_dir()));
                pending.extend(folders.map(|entry| (entry.path(), at)));
                pending.push((path, at + 1));
            }
            Some(part) if part.contains(['*', '?', '[']) => {
                pending.extend(entries(part).map(|entry| (entry.path(), at + 1)));
            }
            Some(name) => pending.push((path.join(name), at + 1)),
        }
    }
    found
}

/// A test of whether the last components of a whole path match a relative `glob`.
pub fn ending(glob: &str) -> impl Fn(&Path) -> bool {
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
