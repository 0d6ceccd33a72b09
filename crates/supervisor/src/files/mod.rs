//! The job's own files: which of them match a glob, and which of those this job wrote.

pub(crate) mod globs;
#[allow(dead_code, unused_imports)]
pub(crate) mod integrity;
pub(crate) mod inventory;
pub mod outputs;

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use trainyard_model::spec::Spec;
use trainyard_model::{Size, Timestamp};

use crate::launch::trackers;

/// The kernel stamps files by a clock that lags by up to a tick.
const TICK_MS: i64 = 10;
/// The format's own limit.
const MAX_SAFETENSORS_HEADER: u64 = 100_000_000;

/// What changes when a file is written, replaced or moved into place.
type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

#[derive(Clone)]
pub(crate) struct JobFiles {
    output_dir: PathBuf,
    cwd: PathBuf,
    earlier: Vec<(Timestamp, Timestamp)>,
    /// The matching files as they were before this attempt. Comparing needs no clock, which NFS would not share.
    before: HashMap<PathBuf, Stamp>,
    /// The last bytes of each metrics file then.
    tails: HashMap<PathBuf, Vec<u8>>,
}

impl JobFiles {
    /// Call it before the job starts.
    pub(crate) fn survey(spec: &Spec, output_dir: &Path, cwd: &Path, earlier: &[(Timestamp, Timestamp)]) -> Self {
        let mut files = Self {
            output_dir: output_dir.into(),
            cwd: cwd.into(),
            earlier: earlier.into(),
            before: HashMap::new(),
            tails: HashMap::new(),
        };
        let globs = spec.checkpoint.iter().chain(&spec.expect).chain(&spec.artifact).chain(&spec.metrics_from);
        let matching = globs.flat_map(|glob| files.matches(glob)).flat_map(|path| files_under(&path));
        files.before = matching.map(|(path, file)| (path, stamp(&file))).collect();
        let metrics = spec.metrics_from.iter().flat_map(|glob| files.matches(glob)).flat_map(|path| files_under(&path));
        files.tails = metrics.filter_map(|(path, file)| tail(&path, file.len()).map(|tail| (path, tail))).collect();
        files
    }

    pub(crate) fn output_dir(&self) -> &Path {
        &self.output_dir
    }

    /// Files and folders, in the output folder and in the working folder.
    pub(crate) fn matches(&self, glob: &str) -> BTreeSet<PathBuf> {
        let real = |path: &Path| path.canonicalize().unwrap_or_default();
        let (own, cwd) = (real(&self.output_dir), real(&self.cwd));
        let outputs = own.parent().filter(|outputs| !cwd.starts_with(outputs));
        let is_another_jobs = |path: &PathBuf| {
            let path = real(path);
            outputs.is_some_and(|outputs| path.starts_with(outputs)) && !path.starts_with(&own)
        };
        let found = [&self.output_dir, &self.cwd].into_iter().flat_map(|base| globs::expand(base, glob));
        found.filter(|path| !is_another_jobs(path)).collect()
    }

    /// The files that match, or are in a folder that does, and that this job wrote.
    pub(crate) fn written(&self, glob: &str) -> Vec<(PathBuf, Metadata)> {
        let files = self.matches(glob).into_iter().flat_map(|path| files_under(&path));
        files.filter(|(path, file)| self.is_ours(path, file)).collect()
    }

    /// Where the part of a metrics file begins that this attempt wrote, if it wrote any.
    pub(crate) fn start_of_news(&self, path: &Path, file: &Metadata) -> Option<u64> {
        let before = self.before.get(path).map(|&(_, length, ..)| length);
        let appended_to = |&length: &u64| length < file.len() && tail(path, length).as_ref() == self.tails.get(path);
        self.is_new(path, file).then(|| before.filter(appended_to).unwrap_or(0))
    }

    fn is_new(&self, path: &Path, file: &Metadata) -> bool {
        self.before.get(path) != Some(&stamp(file))
    }

    fn is_ours(&self, path: &Path, file: &Metadata) -> bool {
        let changed_at = file.ctime() * 1000 + file.ctime_nsec() / 1_000_000;
        path.starts_with(&self.output_dir)
            || self.is_new(path, file)
            || self.earlier.iter().any(|(from, to)| (from.0 - TICK_MS..=to.0).contains(&changed_at))
    }

    /// The newest match that this job wrote and that is whole, and whether this attempt wrote it.
    pub(crate) fn newest(&self, glob: &str) -> Option<(PathBuf, bool)> {
        let dated = self.matches(glob).into_iter().filter_map(|path| {
            let files = files_under(&path);
            let (newest, file) = files.iter().max_by_key(|(_, file)| (file.mtime(), file.mtime_nsec()))?;
            let is_usable = self.is_ours(newest, file) && files.iter().all(|(path, _)| cut_short(path).is_none());
            // Of two from one tick, `step-10` is later than `step-9`.
            let order = (file.mtime(), file.mtime_nsec(), path.as_os_str().len());
            is_usable.then(|| (order, path, self.is_new(newest, file)))
        });
        dated.max().map(|(_, path, is_new)| (path, is_new))
    }

    /// What is wrong with the first of `globs` that is not met.
    pub(crate) fn unmet(&self, globs: &[String]) -> Option<String> {
        globs.iter().find_map(|glob| match &self.written(glob)[..] {
            [] if self.matches(glob).is_empty() => Some(format!("exited 0, but wrote nothing that matches {glob}")),
            [] => Some(format!("exited 0, but what matches {glob} is empty or was there before")),
            files => {
                let flaws =
                    files.iter().filter_map(|(path, file)| Some((path, cut_short(path)?, self.is_new(path, file))));
                let flaws: Vec<_> = flaws.collect();
                // What an earlier attempt left half-written does not count against this one.
                let (path, flaw, _) = flaws.iter().find(|(.., is_new)| *is_new || flaws.len() == files.len())?;
                Some(format!("exited 0, but {} {flaw}", path.display()))
            }
        })
    }
}

/// The bytes just before `end`.
fn tail(path: &Path, end: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(end.min(256)).ok()?];
    File::open(path).ok()?.read_exact_at(&mut bytes, end - end.min(256)).ok().map(|()| bytes)
}

/// `path` if it is a file, or else the files in it at any depth. A link to a folder inside it is not followed.
pub(crate) fn files_under(path: &Path) -> Vec<(PathBuf, Metadata)> {
    let (mut files, mut pending) = (Vec::new(), vec![path.to_owned()]);
    while let Some(next) = pending.pop() {
        match fs::metadata(&next) {
            Ok(file) if file.is_file() && !trackers::is_our_event_file(&next) => files.push((next, file)),
            Ok(folder) if folder.is_dir() && (next == path || !next.is_symlink()) => {
                pending.extend(fs::read_dir(next).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
            _ => {}
        }
    }
    files
}

/// How a `.safetensors` file falls short of its own header, as one does whose writer was killed or ran out of room.
fn cut_short(path: &Path) -> Option<String> {
    #[derive(Deserialize)]
    struct Tensor {
        data_offsets: Option<[u64; 2]>,
    }

    path.extension().filter(|extension| *extension == "safetensors")?;
    let needed = |mut file: &File| {
        let mut length = [0; 8];
        file.read_exact(&mut length).ok()?;
        let length = Some(u64::from_le_bytes(length)).filter(|&length| length <= MAX_SAFETENSORS_HEADER)?;
        let header: HashMap<String, Option<Tensor>> =
            serde_json::from_reader(std::io::BufReader::new(file.take(length))).ok()?;
        let data =
            header.values().flatten().filter_map(|tensor| tensor.data_offsets).map(|[_, end]| end).max().unwrap_or(0);
        Some(data.saturating_add(8 + length))
    };
    let file = File::open(path).ok()?;
    match (file.metadata().ok()?.len(), needed(&file)) {
        (_, None) => Some("has no whole safetensors header".to_owned()),
        (has, Some(needs)) => {
            (has < needs).then(|| format!("is cut short: it lacks {} of its {}", Size(needs - has), Size(needs)))
        }
    }
}
