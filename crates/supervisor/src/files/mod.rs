//! The job's own files: which of them match a glob, and which of those this job wrote.

pub(crate) mod checkpoints;
mod evidence;
mod integrity;
pub(crate) mod inventory;
pub mod outputs;
pub(crate) mod peers;

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use evidence::Evidence;
pub(crate) use evidence::{Author, JobWrites};
use trainyard_model::spec::Spec;
use trainyard_model::sync::Assignment;
use trainyard_preload::Journal;
use trainyard_project::globs;
use trainyard_staging::WorkFolder;

use crate::launch::trackers;

/// What changes when a file is written, replaced or moved into place.
type Version = (u64, u64, i64, i64);

fn version(file: &Metadata) -> Version {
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
    before: HashMap<PathBuf, Version>,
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
        let metrics: Vec<_> = spec.metrics_from.iter().flat_map(|glob| files.matches_near_and_far(glob)).collect();
        let matching = files.results(spec).chain(metrics.clone()).flat_map(|path| files_under(&path));
        files.before = matching.map(|(path, file)| (path, version(&file))).collect();
        let metrics = metrics.iter().flat_map(|path| files_under(path));
        files.tails = metrics.filter_map(|(path, file)| tail(&path, file.len()).map(|tail| (path, tail))).collect();
        files
    }

    /// All that could be among its checkpoints, its artifacts and its expected files.
    fn results(&self, spec: &Spec) -> impl Iterator<Item = PathBuf> {
        let anywhere = spec.checkpoint.iter().chain(&spec.artifact).flat_map(|glob| self.matches_near_and_far(glob));
        anywhere.chain(spec.expect.iter().flat_map(|glob| self.matches(glob)))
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

    /// What matches a relative `glob` at any depth, wherever the job has written.
    fn matches_anywhere(&self, glob: &str) -> BTreeSet<PathBuf> {
        if glob.starts_with('/') {
            return BTreeSet::new();
        }
        let is_match = globs::suffix_matcher(glob);
        let innermost = |path: &Path| {
            let own_part: Vec<_> = path.ancestors().take_while(|folder| !self.cwd.starts_with(folder)).collect();
            // Downloads go to hidden folders, and a pretrained model is no checkpoint.
            let is_hidden =
                own_part.iter().filter_map(|part| part.file_name()).any(|name| name.as_encoded_bytes()[0] == b'.');
            own_part.into_iter().find(|part| !is_hidden && is_match(part)).map(Path::to_owned)
        };
        let in_output_dir = globs::expand(self.output_dir(), &format!("**/{glob}"));
        in_output_dir.into_iter().chain(self.journal().paths().filter_map(innermost)).collect()
    }

    fn matches_near_and_far(&self, glob: &str) -> BTreeSet<PathBuf> {
        &self.matches(glob) | &self.matches_anywhere(glob)
    }

    /// Goes on to any depth if the job has written none of the matches, as when Hydra has changed its folder.
    pub(crate) fn matches_or_deeper(&self, glob: &str) -> BTreeSet<PathBuf> {
        let near = self.matches(glob);
        let unlinked: BTreeSet<_> = near.iter().map(|path| real(path)).collect();
        let is_written = near.iter().any(|path| self.is_private(path))
            || self.journal().paths().flat_map(Path::ancestors).any(|path| unlinked.contains(path));
        if is_written { near } else { &near | &self.matches_anywhere(glob) }
    }

    pub(crate) fn files_of(&self, matches: BTreeSet<PathBuf>) -> Vec<Match> {
        let files = matches.into_iter().flat_map(|path| files_under(&path));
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

    /// Which of the earlier attempts ran as the file last changed.
    pub(crate) fn attempt_of(&self, file: &Metadata) -> Option<usize> {
        self.evidence.attempt_of(file)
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
        self.before.get(path) != Some(&version(file))
    }

    /// What is wrong with the first of `globs` that is not met.
    pub(crate) fn unmet(&self, globs: &[String]) -> Option<String> {
        globs.iter().find_map(|glob| self.problem_with(glob)).map(|problem| format!("exited 0, but {problem}"))
    }

    fn problem_with(&self, glob: &str) -> Option<String> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.files_of(self.matches(glob)).into_iter().partition(|it| it.author.is_job());
        let overwritten = others.iter().find(|it| matches!(it.author, Author::Overwritten(_)));
        let doubtful = others.iter().find(|it| own.is_empty() && matches!(it.author, Author::Unknown(_)));
        if let Some(Match { path, author, .. }) = overwritten.or(doubtful) {
            return Some(format!("{} {author}", path.display()));
        } else if own.is_empty()
            && let Some(deeper) = self.matches_anywhere(glob).difference(&self.matches(glob)).last()
        {
            // It may be a checkpoint's part, and not the result.
            return Some(format!("wrote nothing that matches {glob}; **/{glob} would match {}", deeper.display()));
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
        let files = self.results(spec).filter(|path| !self.is_private(path)).flat_map(|path| files_under(&path));
        let own = files.filter(|(path, file)| self.author(path, file) == Author::Job);
        self.evidence.journal.end_attempt(&own.map(|(path, file)| (real(&path), file)).collect::<Vec<_>>())
    }
}

/// The kernel stamps files by a clock that lags by up to a tick.
pub(crate) const TICK_MS: i64 = 10;

/// Its ctime, in milliseconds.
pub(crate) fn changed_at(file: &Metadata) -> i64 {
    file.ctime() * 1000 + file.ctime_nsec() / 1_000_000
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
