//! Finding the one file or folder that an `input` means, among files that come a page at a time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use glob::Pattern;
use trainyard_model::artifact::{self, Artifact};
use trainyard_model::sync::InputSource;

const MAX_PATHS_NAMED: usize = 5;
/// Further matches than these are not counted.
const MAX_COUNTED_MATCHES: usize = 10_000;

pub(super) struct InputMatches<'a> {
    source: &'a InputSource,
    pattern: Pattern,
    found: BTreeMap<PathBuf, MatchSize>,
    /// The first few files that do not match, for an error to name.
    others: Vec<PathBuf>,
    /// Some match is a folder.
    pub(super) is_folder: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct MatchSize {
    pub(super) files: usize,
    pub(super) bytes: u64,
}

impl<'a> InputMatches<'a> {
    pub(super) fn new(source: &'a InputSource, glob: &str) -> Result<Self, String> {
        let pattern = Pattern::new(glob).map_err(|error| error.to_string())?;
        Ok(Self { source, pattern, found: BTreeMap::new(), others: Vec::new(), is_folder: false })
    }

    pub(super) fn add(&mut self, file: &Artifact) {
        let mut bases = [&self.source.output_dir].into_iter().chain(&self.source.cwd);
        let (base, inside) = bases
            .find_map(|base| Some((base.as_path(), file.path.strip_prefix(base).ok()?)))
            .unwrap_or((Path::new("/"), &file.path));
        let whole = (self.pattern.as_str() == "." && base == self.source.output_dir).then_some(Path::new(""));
        let part = whole
            .or_else(|| artifact::matching_part(&self.pattern, inside))
            .or_else(|| artifact::matching_part(&self.pattern, &file.path));
        match part {
            Some(part) if self.found.len() < MAX_COUNTED_MATCHES => {
                let path: PathBuf = base.join(part).components().collect();
                self.is_folder |= path != file.path;
                let size = self.found.entry(path).or_default();
                size.files += 1;
                size.bytes += file.size;
            }
            None if self.others.len() <= MAX_PATHS_NAMED => self.others.push(inside.to_owned()),
            _ => {}
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub(super) fn single_match(&self) -> Result<(PathBuf, MatchSize), String> {
        let job = self.source.job;
        let glob = &self.pattern;
        // A trainer's final model has the same name as the one in each of its checkpoints.
        let at_top = self.found.get_key_value(&self.source.output_dir.join(glob.as_str()));
        if let Some((path, size)) = at_top.filter(|_| !self.is_folder) {
            return Ok((path.clone(), *size));
        }
        match self.found.first_key_value() {
            Some((path, size)) if self.found.len() == 1 => Ok((path.clone(), *size)),
            Some(_) => {
                let count = self.found.len();
                let names = self.some_of(self.found.keys());
                Err(format!("{glob} matches {count} things of job {job}, and must match one: {names}"))
            }
            None if self.others.is_empty() => Err(format!(
                "job {job} has no files on record; it has to write to its output folder, or have --artifact"
            )),
            None => Err(format!("no file of job {job} matches {glob}; it has {}", self.some_of(self.others.iter()))),
        }
    }

    fn some_of<'p>(&self, paths: impl ExactSizeIterator<Item = &'p PathBuf>) -> String {
        let ending = if paths.len() > MAX_PATHS_NAMED { ", …" } else { "" };
        let name = |path: &'p PathBuf| path.strip_prefix(&self.source.output_dir).unwrap_or(path).to_string_lossy();
        paths.take(MAX_PATHS_NAMED).map(name).collect::<Vec<_>>().join(", ") + ending
    }
}
