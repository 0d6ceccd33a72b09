//! Giving a job the checkpoint of the job that it resumes, without harm to that job's files.
//!
//! Trainers rotate their checkpoints and write over them in place, so the new job only ever gets copies. Its script may
//! also write to the same fixed folder as before. So, while the job prepares and with its owner's rights:
//!
//! | Step | Module |
//! |---|---|
//! | What the old job wrote outside its own folders is copied into its work folder, where `get`, `input`, `verify` and a further resume find it. | [`keep`] |
//! | One of its checkpoints is chosen. | [`choice`] |
//! | The new job's folders get what a further attempt would find in the old job's. | [`carry`] |
//! | The [`ledger`] of its trainings comes along, with the paths of the copies. | [`ledger`] |
//! | A [`CarriedCheckpoint`] is written, last of all. Each attempt starts from that until the job has a later one. | [`record`] |

mod carry;
mod choice;
mod copy;
mod keep;
mod ledger;
mod record;

use std::path::PathBuf;
use std::{fs, io};

use trainyard_content::disk;
use trainyard_model::JobId;
use trainyard_model::sync::Assignment;
use trainyard_staging::WorkFolder;

pub(crate) use self::copy::CarriedFiles;
use self::record::CarriedCheckpoint;
pub(crate) use self::record::start_from_carried;
use crate::linux::owner::Owner;

/// Each is the summary of the job's failure.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ResumeError {
    #[error("the folders of job {0} are not on this node, and may have been pruned; `rerun {0}` starts afresh")]
    NoFolders(JobId),
    #[error(
        "job {job} has no checkpoint to go on from: {reason}; give another --checkpoint, or start afresh with `rerun {job}`"
    )]
    NoCheckpoint { job: JobId, reason: String },
    #[error(
        "job {job} has no checkpoint from before it diverged: {reason}; `rerun {job}` starts afresh, and `resume {job} --from NAME` takes one all the same"
    )]
    OnlyDiverged { job: JobId, reason: String },
    #[error("no checkpoint of job {job} matches --from {from}; its newest are {newest}")]
    NoSuchCheckpoint { job: JobId, from: String, newest: String },
    #[error("it has no whole checkpoint of its own, and {} has changed since it was copied; resume job {job} again", .copy.display())]
    CopyChanged { job: JobId, copy: PathBuf },
    #[error(
        "there is no room to copy the files of job {0}: {1}; free some, or remove the checkpoints that you do not need"
    )]
    NoRoom(JobId, io::Error),
    #[error("cannot copy the files of job {0}: {1}")]
    Copy(JobId, io::Error),
}

impl ResumeError {
    fn of_copy(job: JobId, error: io::Error) -> Self {
        if disk::is_full(&error) { Self::NoRoom(job, error) } else { Self::Copy(job, error) }
    }
}

/// Puts the checkpoint of the job `resumed` into this job's folders, unless an earlier attempt has. The outer error is the
/// node's, and the inner one the job's.
pub(crate) fn prepare(assignment: &Assignment, resumed: JobId, owner: &Owner) -> io::Result<Result<(), ResumeError>> {
    let work = WorkFolder::beside(&assignment.output_dir);
    if owner.with_rights(|| CarriedCheckpoint::read(&work))?.is_some() {
        return Ok(Ok(()));
    }
    let Some(old) = &assignment.resumed_job else { return Ok(Err(ResumeError::NoFolders(resumed))) };
    let old_work = WorkFolder::beside(&old.output_dir);
    if !old.output_dir.exists() && !old_work.0.exists() {
        return Ok(Err(ResumeError::NoFolders(resumed)));
    }
    for folder in [&assignment.output_dir, &work.0, &old_work.0] {
        owner.create_private_folder(folder)?;
    }
    owner.with_rights(|| {
        let found = keep::choose_and_keep(assignment, old)?;
        fs::create_dir_all(CarriedCheckpoint::folder(&work))
            .and_then(|()| carry::carry(old, &found, &assignment.output_dir))
            .map_err(|error| ResumeError::of_copy(resumed, error))
    })
}

/// Whether the output folder beside `work` may have copies from another job.
pub(crate) fn has_begun_to_copy(work: &WorkFolder) -> bool {
    CarriedCheckpoint::folder(work).exists()
}
