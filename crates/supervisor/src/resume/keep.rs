//! The old job's side of a resume: keeping the files that the new job could write over, and listing its checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::sync::{Assignment, ResumedJob};
use trainyard_staging::WorkFolder;

use super::ResumeError;
use super::choice::{CheckpointChoice, OldCheckpoints, name_matcher};
use super::copy::copy_file;
use super::record::written_at;
use crate::files::checkpoints::{self, Checkpoint};
use crate::files::job_files::JobFiles;
use crate::files::walk::{canonical, files_under};
use crate::launch::command;

const LIST_FILE: &str = "kept.json";
const LOCK_FILE: &str = "kept.lock";

/// The checkpoints that lay outside the job's own folders, by their canonical paths.
type KeptCheckpoints = BTreeMap<PathBuf, KeptCheckpoint>;

/// What a checkpoint's copy does not show of its original.
#[derive(Clone, Default, Serialize, Deserialize)]
struct KeptCheckpoint {
    attempt: Option<usize>,
    foreign_files: Vec<PathBuf>,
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
    let (own, mut others) = checkpoints::find_own_and_others(&files, glob);
    let (mut own, shared): (Vec<_>, Vec<_>) = own.into_iter().partition(|it| is_in_own_folder(&it.path, &files, &work));
    let kept = keep_checkpoints(&files, old, &shared, &cwd, &work).map_err(cannot_copy)?;

    // An earlier resume may have written over the originals, so only their copies count.
    others.retain(|other| !kept.contains_key(&canonical(&other.path)));
    for (path, KeptCheckpoint { attempt, foreign_files }) in kept {
        let copy = work.kept(&path);
        let foreign: Vec<_> = foreign_files.iter().map(|file| copy.join(file)).collect();
        own.extend(Checkpoint::of_copy(copy, &foreign, attempt));
    }
    checkpoints::sort_newest_first(&mut own);
    let from = assignment.spec.provenance.resume_from.as_deref();
    let choice = OldCheckpoints { job: old, cwd: &cwd, own, others }.choose(from)?;

    let saved_at = written_at(&choice.stored_at);
    let expected = old.spec.expect.iter().filter(|_| old.has_succeeded).flat_map(|glob| files.matches(glob));
    let is_final = |path: &PathBuf| written_at(path) > saved_at && !choice.checkpoint.starts_with(path);
    let final_results = expected.map(|path| canonical(&path)).filter(is_final).collect();
    Ok(OldFiles { choice, cwd, final_results })
}

fn is_in_own_folder(path: &Path, files: &JobFiles, work: &WorkFolder) -> bool {
    files.is_private(path) || canonical(path).starts_with(canonical(&work.0))
}

/// Returns the job's checkpoints that have copies. `shared` has those whose originals are still its own.
fn keep_checkpoints(
    files: &JobFiles,
    old: &ResumedJob,
    shared: &[Checkpoint],
    cwd: &Path,
    work: &WorkFolder,
) -> io::Result<KeptCheckpoints> {
    let glob = old.spec.checkpoint.as_deref().unwrap_or_default();
    let list_file = work.0.join(LIST_FILE);
    let stored = fs::read(&list_file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let mut by_glob: BTreeMap<String, KeptCheckpoints> = stored.unwrap_or_default();
    if let Some(kept) = by_glob.get(glob).filter(|kept| !kept.is_empty()) {
        return Ok(kept.clone());
    }
    // Copies without a list are of a resume that was cut short, and has written nothing.
    let mut kept = if by_glob.is_empty() { KeptCheckpoints::new() } else { matching_copies(glob, cwd, work) };
    let mut whole_copies = Vec::new();
    for checkpoint in shared {
        let path = canonical(&checkpoint.path);
        if !kept.contains_key(&path) {
            let noted = KeptCheckpoint { attempt: checkpoint.attempt, foreign_files: checkpoint.foreign_files() };
            kept.insert(path.clone(), noted);
            whole_copies.push(path);
        }
    }
    keep_files(files, old, &whole_copies, cwd, work)?;
    by_glob.insert(glob.to_owned(), kept.clone());
    disk::replace(&list_file, &serde_json::to_vec(&by_glob)?)?;
    Ok(kept)
}

/// What matches `glob` among the files that a resume with another glob has kept.
fn matching_copies(glob: &str, cwd: &Path, work: &WorkFolder) -> KeptCheckpoints {
    let root = work.kept(Path::new("/"));
    let is_match = name_matcher(glob, &[cwd]);
    let checkpoint_of = |copy: &Path| {
        let original = Path::new("/").join(copy.strip_prefix(&root).ok()?);
        let mut candidates = original.ancestors().take_while(|folder| !cwd.starts_with(folder));
        candidates.find(|path| is_match(path)).map(Path::to_owned)
    };
    files_under(&root).iter().filter_map(|(copy, _)| Some((checkpoint_of(copy)?, KeptCheckpoint::default()))).collect()
}

/// Copies what the job has written outside its own folders: its results, and all else in its working folder or beside its
/// checkpoints. Hidden folders have caches, which are no results.
fn keep_files(
    files: &JobFiles,
    old: &ResumedJob,
    checkpoints: &[PathBuf],
    cwd: &Path,
    work: &WorkFolder,
) -> io::Result<()> {
    let folders: BTreeSet<_> = checkpoints.iter().filter_map(|path| path.parent()).chain([cwd]).collect();
    let is_in_reach = |path: &&Path| {
        let mut relative = folders.iter().filter_map(|folder| path.strip_prefix(folder).ok());
        relative.any(|inside| inside.iter().all(|name| !name.as_encoded_bytes().starts_with(b".")))
    };
    let written = files.journal().paths().filter(is_in_reach).map(Path::to_owned);
    let candidates = files.files_of(files.possible_results(&old.spec).chain(written).collect());
    let mut own: BTreeSet<_> =
        candidates.iter().filter(|file| file.author.is_job()).map(|file| canonical(&file.path)).collect();
    // A checkpoint may have links, and files from a program that the journal does not see.
    own.extend(checkpoints.iter().flat_map(|path| files_under(path)).map(|(path, _)| path));

    for path in own.iter().filter(|path| !is_in_own_folder(path, files, work) && !work.kept(path).exists()) {
        copy_file(path, &work.kept(path))?;
    }
    Ok(())
}
