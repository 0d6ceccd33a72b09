//! Finding the files that match a job's globs, and telling which of them are new in this attempt.

use std::collections::{BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use trainyard_model::spec::Spec;
use trainyard_model::sync::Assignment;
use trainyard_preload::Journal;
use trainyard_project::globs;
use trainyard_staging::WorkFolder;

use super::evidence::{Author, WriteEvidence};
use super::metrics::{is_lightning_file, lightning_files_in};
use super::trainer_state::{HistoryEnd, is_trainer_state};
use super::walk::{FileVersion, canonical, files_under};

/// This many of a metrics file's last bytes tell whether it has since been appended to, or rewritten.
const METRICS_TAIL_LENGTH: u64 = 256;

/// A file that matches a glob, or is in a folder that does.
pub(crate) struct MatchedFile {
    pub(crate) path: PathBuf,
    pub(crate) metadata: Metadata,
    pub(crate) author: Author,
}

#[derive(Clone)]
pub(crate) struct JobFiles {
    output_dir: PathBuf,
    cwd: PathBuf,
    canonical_output_dir: PathBuf,
    /// The canonical path of the job's own copy of its code, if it is frozen.
    code_dir: PathBuf,
    /// The matching files as they were before this attempt. Comparing with these needs no clock, which an NFS server
    /// would not share with us.
    before: HashMap<PathBuf, FileVersion>,
    /// The last bytes of each metrics file before this attempt.
    tails_before: HashMap<PathBuf, Vec<u8>>,
    /// The ends of the Trainer states among the metrics files before this attempt.
    histories_before: Vec<HistoryEnd>,
    evidence: WriteEvidence,
    /// Such a job has checkpoints at several depths: the script's own, and those that it saves on a stop.
    pub(super) has_trainer: bool,
}

impl JobFiles {
    /// Records the state of the matching files before the job starts. `spec` must have its placeholders filled.
    pub(crate) fn before_start(spec: &Spec, assignment: &Assignment, cwd: &Path) -> Self {
        let canonical_output_dir = canonical(&assignment.output_dir);
        let mut files = Self {
            output_dir: assignment.output_dir.clone(),
            cwd: cwd.into(),
            code_dir: WorkFolder::beside(&canonical_output_dir).code(),
            canonical_output_dir,
            before: HashMap::new(),
            tails_before: HashMap::new(),
            histories_before: Vec::new(),
            evidence: WriteEvidence::new(assignment, canonical(cwd)),
            has_trainer: spec.trainer.is_some(),
        };
        if !assignment.has_new_folder {
            files.read_journal();
        }
        let metrics: Vec<_> = match spec.metrics_from.as_slice() {
            [] if assignment.has_new_folder && assignment.resumed_job.is_none() => Vec::new(),
            [] => files.lightning_files(),
            globs => globs.iter().flat_map(|glob| files.matches_here_and_deeper(glob)).collect(),
        };
        let matching = files.possible_results(spec).chain(metrics.clone()).flat_map(|path| files_under(&path));
        files.before = matching.map(|(path, metadata)| (path, FileVersion::of(&metadata))).collect();
        for (path, metadata) in metrics.iter().flat_map(|path| files_under(path)) {
            if is_trainer_state(&path) {
                files.histories_before.extend(HistoryEnd::of_file(&path));
            }
            if let Some(tail) = bytes_before(&path, metadata.len()) {
                files.tails_before.insert(path, tail);
            }
        }
        files
    }

    /// Notes the history in a checkpoint that came from another job, so that its rows are not read as this job's.
    pub(crate) fn add_earlier_history(&mut self, checkpoint: &Path) {
        let states = files_under(checkpoint).into_iter().filter(|(path, _)| is_trainer_state(path));
        self.histories_before.extend(states.filter_map(|(path, _)| HistoryEnd::of_file(&path)));
    }

    /// Everything that could be among the job's checkpoints, artifacts and expected files.
    pub(crate) fn possible_results(&self, spec: &Spec) -> impl Iterator<Item = PathBuf> {
        let at_any_depth =
            spec.checkpoint.iter().chain(&spec.artifact).flat_map(|glob| self.matches_here_and_deeper(glob));
        at_any_depth.chain(spec.expect.iter().flat_map(|glob| self.matches(glob)))
    }

    /// The files of Lightning's loggers that are in the job's output folder or in its journal.
    pub(crate) fn lightning_files(&self) -> Vec<PathBuf> {
        let mut files = lightning_files_in(&self.output_dir);
        files.extend(self.journal().paths().filter(|path| is_lightning_file(path)).map(Path::to_owned));
        files
    }

    pub(crate) fn histories_before(&self) -> &[HistoryEnd] {
        &self.histories_before
    }

    pub(crate) fn output_dir(&self) -> &Path {
        &self.output_dir
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.evidence.journal
    }

    /// Reads what the job has added to its journal.
    pub(crate) fn read_journal(&mut self) {
        self.evidence.journal.catch_up();
    }

    /// Reads the job's journal and those of the jobs beside it. Call this after looking at a file and before asking for its
    /// [`Self::author`], so that the journals cover the write that was seen.
    pub(crate) fn read_evidence(&mut self) {
        self.evidence.catch_up();
    }

    /// How many running attempts [`Self::read_evidence`] has to follow.
    pub(crate) fn concurrent_attempts(&self) -> usize {
        self.evidence.running_attempts()
    }

    /// The files and folders that match `glob` from the output folder or from the working folder. Other jobs' output
    /// folders are left out.
    pub(crate) fn matches(&self, glob: &str) -> BTreeSet<PathBuf> {
        let own = canonical(&self.output_dir);
        let cwd = canonical(&self.cwd);
        let all_outputs = own.parent().filter(|outputs| !cwd.starts_with(outputs));
        let is_another_jobs = |path: &PathBuf| {
            let path = canonical(path);
            all_outputs.is_some_and(|outputs| path.starts_with(outputs)) && !path.starts_with(&own)
        };
        let found = [&self.output_dir, &self.cwd].into_iter().flat_map(|base| globs::expand(base, glob));
        found.filter(|path| !is_another_jobs(path)).collect()
    }

    /// What matches a relative `glob` at any depth: in the output folder, and wherever the journal shows a write.
    pub(super) fn matches_at_any_depth(&self, glob: &str) -> BTreeSet<PathBuf> {
        if glob.starts_with('/') {
            return BTreeSet::new();
        }
        let is_match = globs::suffix_matcher(glob);
        // A written file may itself match, or be in a folder that does.
        let innermost_match = |path: &Path| {
            let candidates: Vec<_> = path.ancestors().take_while(|folder| !self.cwd.starts_with(folder)).collect();
            // Downloads go to hidden folders, and a pretrained model is not a checkpoint.
            let is_hidden =
                candidates.iter().filter_map(|path| path.file_name()).any(|name| name.as_encoded_bytes()[0] == b'.');
            if is_hidden {
                return None;
            }
            candidates.into_iter().find(|candidate| is_match(candidate)).map(Path::to_owned)
        };
        let mut found = globs::expand(self.output_dir(), &format!("**/{glob}"));
        found.extend(self.journal().paths().filter_map(innermost_match));
        found
    }

    fn matches_here_and_deeper(&self, glob: &str) -> BTreeSet<PathBuf> {
        &self.matches(glob) | &self.matches_at_any_depth(glob)
    }

    /// Like [`Self::matches`], but searches at any depth too if the job has written none of those, as when Hydra has
    /// changed its working folder.
    pub(crate) fn matches_or_deeper(&self, glob: &str) -> BTreeSet<PathBuf> {
        let direct = self.matches(glob);
        let canonical_paths: BTreeSet<_> = direct.iter().map(|path| canonical(path)).collect();
        let has_written_any = direct.iter().any(|path| self.is_private(path))
            || self.journal().paths().flat_map(Path::ancestors).any(|path| canonical_paths.contains(path));
        if has_written_any { direct } else { &direct | &self.matches_at_any_depth(glob) }
    }

    /// The files at or under these `matches`, each with its author.
    pub(crate) fn files_of(&self, matches: BTreeSet<PathBuf>) -> Vec<MatchedFile> {
        let files = matches.into_iter().flat_map(|path| files_under(&path));
        files.map(|(path, metadata)| MatchedFile { author: self.author(&path, &metadata), path, metadata }).collect()
    }

    pub(crate) fn author(&self, path: &Path, metadata: &Metadata) -> Author {
        if path.starts_with(&self.output_dir) {
            return Author::Job;
        }
        let is_new = self.is_new(path, metadata);
        let path = canonical(path);
        if path.starts_with(&self.canonical_output_dir) {
            Author::Job
        } else if !path.starts_with(&self.code_dir) {
            self.evidence.author(&path, metadata, is_new)
        } else if self.evidence.has_changed_while_job_ran(metadata, is_new) {
            // Nobody else writes into the job's copy of its code.
            Author::Job
        } else {
            Author::Preexisting
        }
    }

    /// The index of the earlier attempt that was running when the file last changed.
    pub(crate) fn attempt_of(&self, metadata: &Metadata) -> Option<usize> {
        self.evidence.attempt_of(metadata)
    }

    /// Whether `path` is in one of the job's own folders, where no other job writes.
    pub(crate) fn is_private(&self, path: &Path) -> bool {
        if path.starts_with(&self.output_dir) {
            return true;
        }
        let path = canonical(path);
        path.starts_with(&self.code_dir) || path.starts_with(&self.canonical_output_dir)
    }

    /// The offset from which a metrics file has been written in this attempt, or `None` if it is unchanged.
    pub(crate) fn new_content_offset(&self, path: &Path, metadata: &Metadata) -> Option<u64> {
        if !self.is_new(path, metadata) {
            return None;
        }
        let Some(before) = self.before.get(path) else { return Some(0) };
        let was_appended_to =
            before.length < metadata.len() && bytes_before(path, before.length).as_ref() == self.tails_before.get(path);
        Some(if was_appended_to { before.length } else { 0 })
    }

    /// Whether the file has appeared or changed since this attempt began.
    pub(crate) fn is_new(&self, path: &Path, metadata: &Metadata) -> bool {
        self.before.get(path) != Some(&FileVersion::of(metadata))
    }

    /// Records in the journal how the attempt leaves its files outside its own folders.
    pub(crate) fn end_attempt(&self, spec: &Spec) -> io::Result<()> {
        let mut own = Vec::new();
        for result in self.possible_results(spec).filter(|path| !self.is_private(path)) {
            for (path, metadata) in files_under(&result) {
                if self.author(&path, &metadata) == Author::Job {
                    own.push((canonical(&path), metadata));
                }
            }
        }
        self.evidence.journal.end_attempt(&own)
    }
}

/// The last few bytes before the offset `end`.
pub(crate) fn bytes_before(path: &Path, end: u64) -> Option<Vec<u8>> {
    let length = end.min(METRICS_TAIL_LENGTH);
    let mut bytes = vec![0; usize::try_from(length).ok()?];
    File::open(path).ok()?.read_exact_at(&mut bytes, end - length).ok()?;
    Some(bytes)
}
