//! Choosing which of the old job's checkpoints a resume goes on from.

use std::path::{Path, PathBuf};

use trainyard_model::sync::ResumedJob;
use trainyard_project::globs;
use trainyard_staging::WorkFolder;

use super::ResumeError;
use super::record::{CarriedCheckpoint, written_at};
use crate::files::checkpoints::{self, Checkpoint};
use crate::files::walk::{CLOCK_TICK_MS, canonical};

/// Its paths are canonical, and those at which the job has written.
pub(super) struct CheckpointChoice {
    pub(super) checkpoint: PathBuf,
    /// Where that is as the job has left it.
    pub(super) stored_at: PathBuf,
    /// All of the job's checkpoints, with the newest first.
    pub(super) all: Vec<PathBuf>,
    /// How many of those are newer than the chosen one.
    newer: usize,
    /// Why a newer one was passed over.
    pub(super) rejection: Option<String>,
}

impl CheckpointChoice {
    /// The checkpoints that were passed over, and the rest.
    pub(super) fn newer_and_older(&self) -> (&[PathBuf], &[PathBuf]) {
        self.all.split_at(self.newer)
    }
}

pub(super) struct OldCheckpoints<'a> {
    pub(super) job: &'a ResumedJob,
    pub(super) cwd: &'a Path,
    /// The newest is first. One that lay outside the job's own folders is here as its kept copy.
    pub(super) own: Vec<Checkpoint>,
    /// What else matches the job's glob.
    pub(super) others: Vec<Checkpoint>,
}

impl OldCheckpoints<'_> {
    /// Takes the newest whole one that matches `from`. Without that, it takes none that may have NaN weights.
    pub(super) fn choose(self, from: Option<&str>) -> Result<CheckpointChoice, ResumeError> {
        let Self { job: old, cwd, own, others } = self;
        let work = WorkFolder::beside(&old.output_dir);
        let glob = old.spec.checkpoint.as_deref().unwrap_or_default();
        let kept_root = work.kept(Path::new("/"));
        let original = |path: &Path| {
            path.strip_prefix(&kept_root).map_or_else(|_| canonical(path), |inside| Path::new("/").join(inside))
        };
        let all: Vec<_> = own.iter().map(|checkpoint| original(&checkpoint.path)).collect();
        let matches_from = from.map(|from| name_matcher(from, &[cwd, &old.output_dir]));
        let is_asked_for = |path: &Path| matches_from.as_ref().is_none_or(|is_match| is_match(path));
        let last_finite_loss_at = old.last_finite_loss_at.filter(|_| from.is_none());

        let mut chosen = None;
        let mut rejection = None;
        let mut has_passed_over_diverged = false;
        for (index, checkpoint) in own.iter().enumerate() {
            if !is_asked_for(&all[index]) && !is_asked_for(&checkpoint.path) {
                continue;
            }
            let reason = if last_finite_loss_at.is_some_and(|time| checkpoint.saved_at().0 + CLOCK_TICK_MS > time.0) {
                has_passed_over_diverged = true;
                format!("{} was saved after the last finite loss, and may have NaN weights", all[index].display())
            } else if let Some(defect) = checkpoint.why_unusable(glob, &own[index + 1..]) {
                defect.replace(&*kept_root.to_string_lossy(), "/")
            } else {
                chosen = Some(checkpoint);
                break;
            };
            rejection.get_or_insert(reason);
        }
        if from.is_none() {
            rejection = rejection.or_else(|| checkpoints::foreign_rejection(&others, chosen));
        }

        let chosen = chosen.map(|checkpoint| checkpoint.path.clone());
        // A job that is a resume itself may have come no further than it began.
        let carried = CarriedCheckpoint::read(&work).and_then(|carried| carried.if_later_than(chosen.as_deref()));
        let Some(stored_at) = carried.filter(|carried| is_asked_for(carried)).or(chosen) else {
            let job = old.job;
            return Err(match (rejection, from) {
                (Some(reason), _) if has_passed_over_diverged => ResumeError::OnlyDiverged { job, reason },
                (None, Some(from)) if !all.is_empty() => {
                    ResumeError::NoSuchCheckpoint { job, from: from.to_owned(), newest: newest_names(&all) }
                }
                (Some(reason), _) => ResumeError::NoCheckpoint { job, reason },
                (None, _) => {
                    ResumeError::NoCheckpoint { job, reason: format!("nothing that it has written matches {glob}") }
                }
            });
        };
        let checkpoint = original(&stored_at);
        let saved_at = written_at(&stored_at);
        let position = all.iter().position(|path| *path == checkpoint);
        let newer = position.unwrap_or_else(|| own.partition_point(|other| other.written_at() > saved_at));
        Ok(CheckpointChoice { checkpoint, stored_at, all, newer, rejection })
    }
}

/// Returns a test of whether a canonical path ends in `glob`, or is what that names from one of `bases` through links.
pub(super) fn name_matcher(glob: &str, bases: &[&Path]) -> impl Fn(&Path) -> bool + use<> {
    let as_path = Path::new(glob);
    let folders: Vec<_> = bases.iter().filter_map(|base| Some(canonical(&base.join(as_path.parent()?)))).collect();
    let [ends_in_glob, has_name] =
        [glob, &as_path.file_name().unwrap_or_default().to_string_lossy()].map(globs::suffix_matcher);
    // A name such as `run[1]` is not meant as a glob.
    let literal = as_path.to_owned();
    move |path| {
        let is_in_folder = folders.iter().any(|folder| path.parent() == Some(folder));
        path.ends_with(&literal) || ends_in_glob(path) || (is_in_folder && has_name(path))
    }
}

fn newest_names(all: &[PathBuf]) -> String {
    let names: Vec<_> = all.iter().take(5).filter_map(|path| path.file_name()?.to_str()).collect();
    names.join(", ")
}
