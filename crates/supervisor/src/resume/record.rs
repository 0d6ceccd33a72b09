//! The record of the checkpoint that a resume has been given. `trainyard_trainers/resumed_job.py` reads it too.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use trainyard_content::{cannot, disk};
use trainyard_model::job::Start;
use trainyard_model::sync::Assignment;
use trainyard_model::{JobId, Warning, WarningKind};
use trainyard_staging::WorkFolder;

use super::ResumeError;
use crate::files::walk::{canonical, files_under};

const RECORD_FILE: &str = "carried.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct CarriedCheckpoint {
    /// The job that it came from.
    job: JobId,
    /// The copy.
    checkpoint: PathBuf,
    /// The [`size_of_files`] and the [`written_at`] of the copy, which tell whether the job has touched it.
    size: u64,
    written_at: (i64, i64),
    /// Why a newer checkpoint of that job was passed over.
    rejection: Option<String>,
    moves: FolderMoves,
    /// No ledger says which training has written it, and there seems to have been only one.
    pub(super) is_unassigned: bool,
}

/// Each own folder of the earlier jobs, with the folder that takes its place. A checkpoint may have such paths in it.
#[derive(Serialize, Deserialize)]
pub(super) struct FolderMoves(Vec<(PathBuf, PathBuf)>);

impl FolderMoves {
    /// `earlier` is the old job's own record, if that is a resume too.
    pub(super) fn between(old_output: &Path, new_output: &Path, earlier: Option<&CarriedCheckpoint>) -> Self {
        let folders = |output: &Path| {
            let work = WorkFolder::beside(output);
            [output.to_owned(), work.code(), CarriedCheckpoint::folder(&work)]
        };
        let mut moves = Self(Vec::new());
        for (old, new) in folders(old_output).into_iter().zip(folders(new_output)) {
            moves.0.extend([(canonical(&old), new.clone()), (old, new)]);
        }
        for (older, old) in earlier.iter().flat_map(|earlier| &earlier.moves.0) {
            moves.0.extend(moves.apply(old).map(|new| (older.clone(), new)));
        }
        moves.0.dedup();
        moves
    }

    /// Returns `None` for a path outside those folders.
    pub(super) fn apply(&self, path: &Path) -> Option<PathBuf> {
        self.0
            .iter()
            .find_map(|(old, new)| Some(new.components().chain(path.strip_prefix(old).ok()?.components()).collect()))
    }
}

impl CarriedCheckpoint {
    pub(super) fn new(
        job: JobId,
        checkpoint: PathBuf,
        rejection: Option<String>,
        moves: FolderMoves,
        is_unassigned: bool,
    ) -> io::Result<Self> {
        checkpoint.metadata().map_err(cannot("read", &checkpoint))?;
        let size = size_of_files(&checkpoint);
        Ok(Self { job, size, written_at: written_at(&checkpoint), checkpoint, rejection, moves, is_unassigned })
    }

    /// The folder for the copies of checkpoints that lay outside the old job's own folders.
    pub(super) fn folder(work: &WorkFolder) -> PathBuf {
        work.0.join("carried")
    }

    pub(super) fn copy_of(work: &WorkFolder, original: &Path) -> PathBuf {
        Self::folder(work).join(original.strip_prefix("/").unwrap_or(original))
    }

    pub(super) fn read(work: &WorkFolder) -> Option<Self> {
        serde_json::from_slice(&fs::read(work.0.join(RECORD_FILE)).ok()?).ok()
    }

    pub(super) fn write(&self, work: &WorkFolder) -> io::Result<()> {
        let file = work.0.join(RECORD_FILE);
        disk::replace(&file, &serde_json::to_vec(self)?)?;
        // Without the record, a later attempt would copy over what this one has saved.
        fs::File::open(file)?.sync_all()
    }

    /// Returns the copy if it is untouched, and the job's `own` checkpoint is no later.
    pub(super) fn if_later_than(&self, own: Option<&Path>) -> Option<PathBuf> {
        let is_untouched =
            written_at(&self.checkpoint) == self.written_at && size_of_files(&self.checkpoint) == self.size;
        (is_untouched && own.is_none_or(|own| written_at(own) <= self.written_at)).then(|| self.checkpoint.clone())
    }
}

/// Has an attempt of a job that resumes job `resumed` start from that job's checkpoint, unless `start` has a later one.
pub(crate) fn start_from_carried(
    assignment: &Assignment,
    resumed: JobId,
    start: &mut Start,
) -> Result<(), ResumeError> {
    let carried =
        CarriedCheckpoint::read(&WorkFolder::beside(&assignment.output_dir)).ok_or(ResumeError::NoFolders(resumed))?;
    let has_failed = assignment.failed_resumes.iter().any(|(path, _)| *path == carried.checkpoint);
    let copy = match (carried.if_later_than(start.resumed_from.as_deref()), &start.resumed_from) {
        (None, None) => return Err(ResumeError::CopyChanged { job: resumed, copy: carried.checkpoint }),
        (None, Some(_)) => return Ok(()),
        (Some(_), Some(_)) if has_failed => return Ok(()),
        (Some(copy), _) => copy,
    };
    start.warnings.retain(|warning| warning.kind != WarningKind::NotResumed);
    if let Some(reason) = carried.rejection.filter(|_| assignment.earlier.is_empty()) {
        let summary = format!("it goes on from an earlier checkpoint of job {resumed}: {reason}");
        start.warnings.push(Warning::new(WarningKind::OlderCheckpoint, summary));
    }
    start.resumed_from = Some(copy);
    Ok(())
}

/// The mtime of the newest file at or under `path`, in seconds and nanoseconds.
pub(super) fn written_at(path: &Path) -> (i64, i64) {
    files_under(path).iter().map(|(_, file)| (file.mtime(), file.mtime_nsec())).max().unwrap_or_default()
}

fn size_of_files(path: &Path) -> u64 {
    files_under(path).iter().map(|(_, file)| file.len()).sum()
}
