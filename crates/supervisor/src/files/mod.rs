//! The job's own files: which of them match a glob, and which of those this job wrote.

pub(crate) mod checkpoints;
mod evidence;
pub(crate) mod globs;
mod integrity;
pub(crate) mod inventory;
pub mod outputs;
pub(crate) mod peers;

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

pub(crate) use evidence::Author;
use evidence::Evidence;
use trainyard_model::spec::Spec;
use trainyard_model::sync::Assignment;
use trainyard_preload::Journal;
use trainyard_staging::WorkFolder;

use crate::launch::trackers;

/// What changes when a file is written, replaced or moved into place.
type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// A file that matches a glob, or is in a folder that does.
pub(crate) struct Match {
    pub(crate) path: PathBuf,
    pub(crate) file: Metadata,
    pub(crate) author: Author,
}

#[derive(Clone)]
pub(crate) struct JobFiles {
    output_dir: PathBuf,
    cwd: PathBuf,
    /// Its output folder and its copy of frozen code, without links.
    own_folders: [PathBuf; 2],
    /// The matching files as they were before this attempt. Comparing needs no clock, which NFS would not share.
    before: HashMap<PathBuf, Stamp>,
    /// The last bytes of each metrics file then.
    tails: HashMap<PathBuf, Vec<u8>>,
    evidence: Evidence,
}

impl JobFiles {
    /// Call it before the job starts. `spec` has its placeholders filled.
    pub(crate) fn survey(spec: &Spec, assignment: &Assignment, cwd: &Path) -> Self {
        let output_dir = real(&assignment.output_dir);
        let mut files = Self {
            output_dir: assignment.output_dir.clone(),
            cwd: cwd.into(),
            own_folders: [WorkFolder::beside(&output_dir).code(), output_dir],
            before: HashMap::new(),
            tails: HashMap::new(),
            evidence: Evidence::new(assignment, real(cwd)),
        };
        if !assignment.has_new_folder {
            files.evidence.journal.catch_up();
        }
        let globs = spec.expect.iter().chain(&spec.artifact).chain(&spec.metrics_from);
        let checkpoints = spec.checkpoint.iter().flat_map(|glob| checkpoints::matches(&files, glob)).flatten();
        let matching =
            globs.flat_map(|glob| files.matches(glob)).chain(checkpoints).flat_map(|path| files_under(&path));
        files.before = matching.map(|(path, file)| (path, stamp(&file))).collect();
        let metrics = spec.metrics_from.iter().flat_map(|glob| files.matches(glob)).flat_map(|path| files_under(&path));
        files.tails = metrics.filter_map(|(path, file)| tail(&path, file.len()).map(|tail| (path, tail))).collect();
        files
    }

    pub(crate) fn output_dir(&self) -> &Path {
        &self.output_dir
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.evidence.journal
    }

    /// Reads what the job has written since the last time.
    pub(crate) fn read_journal(&mut self) {
        self.evidence.journal.catch_up();
    }

    /// Reads what it and the jobs beside it have written. Nothing is known of a file that has changed since.
    pub(crate) fn read_evidence(&mut self) {
        self.evidence.catch_up();
    }

    /// How many attempts [`JobFiles::read_evidence`] has to follow.
    pub(crate) fn running_peers(&self) -> usize {
        self.evidence.running_peers()
    }

    /// Files and folders, in the output folder and in the working folder.
    pub(crate) fn matches(&self, glob: &str) -> BTreeSet<PathBuf> {
        let (own, cwd) = (real(&self.output_dir), real(&self.cwd));
        let outputs = own.parent().filter(|outputs| !cwd.starts_with(outputs));
        let is_another_jobs = |path: &PathBuf| {
            let path = real(path);
            outputs.is_some_and(|outputs| path.starts_with(outputs)) && !path.starts_with(&own)
        };
        let found = [&self.output_dir, &self.cwd].into_iter().flat_map(|base| globs::expand(base, glob));
        found.filter(|path| !is_another_jobs(path)).collect()
    }

    pub(crate) fn matching_files(&self, glob: &str) -> Vec<Match> {
        let files = self.matches(glob).into_iter().flat_map(|path| files_under(&path));
        files.map(|(path, file)| Match { author: self.author(&path, &file), path, file }).collect()
    }

    pub(crate) fn author(&self, path: &Path, file: &Metadata) -> Author {
        if path.starts_with(&self.output_dir) {
            return Author::Job;
        }
        let [code, output_dir] = &self.own_folders;
        let is_new = self.is_new(path, file);
        match real(path) {
            path if path.starts_with(output_dir) => Author::Job,
            path if !path.starts_with(code) => self.evidence.author(&path, file, is_new),
            _ if self.evidence.has_changed_under_job(file, is_new) => Author::Job,
            _ => Author::Other,
        }
    }

    /// Whether no other job can write there.
    pub(crate) fn is_private(&self, path: &Path) -> bool {
        path.starts_with(&self.output_dir) || self.own_folders.iter().any(|folder| real(path).starts_with(folder))
    }

    /// Where the part of a metrics file begins that is new since this attempt began, if any is.
    pub(crate) fn start_of_news(&self, path: &Path, file: &Metadata) -> Option<u64> {
        let before = self.before.get(path).map(|&(_, length, ..)| length);
        let appended_to = |&length: &u64| length < file.len() && tail(path, length).as_ref() == self.tails.get(path);
        self.is_new(path, file).then(|| before.filter(appended_to).unwrap_or(0))
    }

    pub(crate) fn is_new(&self, path: &Path, file: &Metadata) -> bool {
        self.before.get(path) != Some(&stamp(file))
    }

    /// What is wrong with the first of `globs` that is not met.
    pub(crate) fn unmet(&self, globs: &[String]) -> Option<String> {
        globs.iter().find_map(|glob| self.problem_with(glob)).map(|problem| format!("exited 0, but {problem}"))
    }

    fn problem_with(&self, glob: &str) -> Option<String> {
        let (own, others): (Vec<_>, Vec<_>) = self.matching_files(glob).into_iter().partition(|it| it.author.is_job());
        let overwritten = others.iter().find(|it| matches!(it.author, Author::Overwritten(_)));
        let doubtful = others.iter().find(|it| own.is_empty() && matches!(it.author, Author::Unknown(_)));
        if let Some(Match { path, author, .. }) = overwritten.or(doubtful) {
            return Some(format!("{} {author}", path.display()));
        } else if own.is_empty() && self.matches(glob).is_empty() {
            return Some(format!("wrote nothing that matches {glob}"));
        } else if own.is_empty() {
            return Some(format!("what matches {glob} is empty or was there before"));
        }
        // An empty file may be all that a script means to leave, as a sign that it is done.
        let is_sign = |it: &&Match| it.file.len() == 0 && it.path.extension().is_none_or(|kind| kind != "safetensors");
        let flaws: Vec<_> =
            own.iter().filter(|it| !is_sign(it)).filter_map(|it| Some((it, integrity::flaw(&it.path)?))).collect();
        // What an earlier attempt left half-written does not count against this one.
        let (Match { path, .. }, flaw) =
            flaws.iter().find(|(it, _)| self.is_new(&it.path, &it.file) || flaws.len() == own.len())?;
        Some(format!("{} {flaw}", path.display()))
    }

    /// Notes how the attempt leaves its files outside its own folders.
    pub(crate) fn end_attempt(&self, spec: &Spec) -> io::Result<()> {
        let checkpoints = spec.checkpoint.iter().flat_map(|glob| checkpoints::matches(self, glob)).flatten();
        let matches = spec.expect.iter().chain(&spec.artifact).flat_map(|glob| self.matches(glob)).chain(checkpoints);
        let files = matches.filter(|path| !self.is_private(path)).flat_map(|path| files_under(&path));
        let own = files.filter(|(path, file)| self.author(path, file) == Author::Job);
        self.evidence.journal.end_attempt(&own.map(|(path, file)| (real(&path), file)).collect::<Vec<_>>())
    }
}

/// Without links, if it exists.
pub(crate) fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// A folder that matches `metrics_from` is searched for these.
pub(crate) fn is_metrics_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.contains("tfevents") || [".jsonl", ".csv", ".tsv"].iter().any(|ending| name.ends_with(ending))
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
