//! The old job's side of a resume: choosing its checkpoint, and keeping the files that the new job could write over.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::sync::{Assignment, ResumedJob};
use trainyard_staging::WorkFolder;

use super::ResumeError;
use super::copy::copy_file;
use super::record::{CarriedCheckpoint, written_at};
use crate::files::checkpoints;
use crate::files::job_files::JobFiles;
use crate::files::walk::{canonical, files_under};
use crate::launch::command;

const CHOICE_FILE: &str = "kept.json";
const LOCK_FILE: &str = "kept.lock";

/// Which of a job's checkpoints to go on from. Its paths are canonical.
#[derive(Serialize, Deserialize)]
pub(super) struct CheckpointChoice {
    glob: String,
    pub(super) checkpoint: PathBuf,
    /// All of the job's checkpoints, with the newest first.
    pub(super) all: Vec<PathBuf>,
    /// Why a newer one was passed over.
    pub(super) rejection: Option<String>,
}

pub(super) struct OldFiles {
    pub(super) choice: CheckpointChoice,
    pub(super) cwd: PathBuf,
    /// What a job that succeeded has delivered after its checkpoint. The new job has to write its own.
    pub(super) final_results: Vec<PathBuf>,
}

pub(super) fn choose_and_keep(assignment: &Assignment, old: &ResumedJob) -> Result<OldFiles, ResumeError> {
    let work = WorkFolder::beside(&old.output_dir);
    let cannot_copy = |error| ResumeError::of_copy(old.job, error);
    // Of two resumes, neither may start to write before all is kept.
    let lock = File::create(work.0.join(LOCK_FILE)).map_err(cannot_copy)?;
    if let Err(error) = lock.lock()
        && error.kind() != io::ErrorKind::Unsupported
    {
        return Err(cannot_copy(error));
    }

    let as_further_attempt = Assignment {
        output_dir: old.output_dir.clone(),
        has_new_folder: false,
        earlier: old.attempts.clone(),
        ..assignment.clone()
    };
    let cwd = command::cwd(&old.spec, &as_further_attempt);
    let mut files = JobFiles::before_start(&old.spec, &as_further_attempt, &cwd);
    files.read_evidence();
    let cwd = canonical(&cwd);
    let glob = old.spec.checkpoint.as_deref().unwrap_or_default();
    let choice = match kept_choice(&work, glob) {
        Some(choice) => choice,
        None => choose(&files, glob, old, &work)?,
    };
    keep(&files, old, &choice, &cwd, &work).map_err(cannot_copy)?;

    let saved_at = written_at(&choice.checkpoint);
    let expected = old.spec.expect.iter().filter(|_| old.has_succeeded).flat_map(|glob| files.matches(glob));
    let is_final = |path: &PathBuf| written_at(path) > saved_at && !choice.checkpoint.starts_with(path);
    let final_results = expected.map(|path| canonical(&path)).filter(is_final).collect();
    Ok(OldFiles { choice, cwd, final_results })
}

/// An earlier resume may have written over the originals, so its choice among the kept files stands.
fn kept_choice(work: &WorkFolder, glob: &str) -> Option<CheckpointChoice> {
    let choice: CheckpointChoice = serde_json::from_slice(&fs::read(work.0.join(CHOICE_FILE)).ok()?).ok()?;
    (choice.glob == glob && work.kept(&choice.checkpoint).exists()).then_some(choice)
}

fn choose(files: &JobFiles, glob: &str, old: &ResumedJob, work: &WorkFolder) -> Result<CheckpointChoice, ResumeError> {
    let checkpoints::ResumeChoice { checkpoint, rejection } = checkpoints::choose(files, glob, &[]);
    let own = checkpoint.map(|checkpoint| checkpoint.path);
    // A job that is a resume itself may have come no further than it began.
    let carried = CarriedCheckpoint::read(work).and_then(|carried| carried.if_later_than(own.as_deref()));
    let Some(checkpoint) = carried.or(own) else {
        let reason = rejection.unwrap_or_else(|| format!("nothing that it has written matches {glob}"));
        return Err(ResumeError::NoCheckpoint { job: old.job, reason });
    };
    let all = checkpoints::own_paths(files, glob).iter().map(|path| canonical(path)).collect();
    Ok(CheckpointChoice { glob: glob.to_owned(), checkpoint: canonical(&checkpoint), all, rejection })
}

/// Copies what the job has written outside its own folders: its results, and all else in its working folder or beside its
/// checkpoint. Hidden folders have caches, which are no results.
fn keep(
    files: &JobFiles,
    old: &ResumedJob,
    choice: &CheckpointChoice,
    cwd: &Path,
    work: &WorkFolder,
) -> io::Result<()> {
    let own_work = canonical(&work.0);
    let is_shared = |path: &Path| !files.is_private(path) && !path.starts_with(&own_work);
    let folders = [cwd, choice.checkpoint.parent().unwrap_or(cwd)];
    let is_in_reach = |path: &&Path| {
        let mut relative = folders.iter().filter_map(|folder| path.strip_prefix(folder).ok());
        relative.any(|inside| inside.iter().all(|name| !name.as_encoded_bytes().starts_with(b".")))
    };
    let written = files.journal().paths().filter(is_in_reach).map(Path::to_owned);
    let candidates = files.files_of(files.possible_results(&old.spec).chain(written).collect());
    let mut own: BTreeSet<_> =
        candidates.iter().filter(|file| file.author.is_job()).map(|file| canonical(&file.path)).collect();

    let is_new_choice = is_shared(&choice.checkpoint) && kept_choice(work, &choice.glob).is_none();
    if is_new_choice {
        // A checkpoint may have links, and files from a program that the journal does not see.
        own.extend(files_under(&choice.checkpoint).into_iter().map(|(path, _)| path));
    }
    for path in own.iter().filter(|path| is_shared(path) && !work.kept(path).exists()) {
        copy_file(path, &work.kept(path))?;
    }
    if is_new_choice {
        disk::replace(&work.0.join(CHOICE_FILE), &serde_json::to_vec(choice)?)?;
    }
    Ok(())
}
