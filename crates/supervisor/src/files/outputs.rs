//! The places that a job is given. All are in the node's folder of outputs, which only the agent's
//! user can list or change.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use trainyard_content::disk;
use trainyard_formats::manifest;
use trainyard_model::AttemptId;
use trainyard_model::sync::Assignment;
use trainyard_staging::WorkFolder;

use crate::linux::owner::Owner;

/// Makes the folder of outputs, and the folders above it, so that other users can pass through them.
pub fn create_root(outputs: &Path) -> io::Result<()> {
    let missing: Vec<_> = outputs.ancestors().take_while(|folder| !folder.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o711).create(outputs)?;
    missing.iter().try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o711)))
}

/// `TRAINYARD_METRICS_FILE`.
pub fn metrics_file(outputs: &Path, attempt: AttemptId) -> PathBuf {
    outputs.join(format!(".{attempt}.metrics.jsonl"))
}

/// Where the agent puts the inputs that it fetches.
pub fn inputs_folder(outputs: &Path, attempt: AttemptId) -> PathBuf {
    outputs.join(format!(".{attempt}.inputs"))
}

/// From the inside out: until the folder is the owner's, they cannot put a link in the way.
pub(crate) fn give_inputs(assignment: &Assignment, owner: &Owner) -> io::Result<()> {
    fn give(path: &Path, owner: &Owner) -> io::Result<()> {
        if path.symlink_metadata()?.is_dir() {
            path.read_dir()?.try_for_each(|entry| give(&entry?.path(), owner))?;
        }
        owner.give(path)
    }
    let folder = assignment.output_dir.parent().map(|outputs| inputs_folder(outputs, assignment.id));
    folder.filter(|folder| folder.exists()).map_or(Ok(()), |folder| give(&folder, owner))
}

/// Makes the job's output folder, unless an earlier attempt has, and gives its metrics file.
pub(crate) fn prepare(assignment: &Assignment, owner: &Owner) -> io::Result<PathBuf> {
    let folder = &assignment.output_dir;
    let outputs = folder.parent().ok_or(io::ErrorKind::InvalidInput)?;
    owner.provide(folder)?;
    let metrics = metrics_file(outputs, assignment.id);
    // The job would make it readable by all.
    File::options().append(true).create(true).mode(0o600).open(&metrics)?;
    owner.give(&metrics)?;
    Ok(metrics)
}

/// The output folder is made only for an attempt that `is_unstarted`. One that is gone, someone has moved or removed.
pub fn leave_manifest(assignment: &Assignment, is_unstarted: bool, json: &[u8]) -> io::Result<()> {
    let owner = Owner::find(&assignment.owner).map_err(io::Error::other)?;
    is_unstarted.then(|| owner.provide(&assignment.output_dir)).transpose()?;
    owner.act(|| disk::replace(&assignment.output_dir.join(manifest::FILE), json))?
}

/// For an attempt that was handed back, and was the first to have this output folder.
pub fn discard_work(owner: &str, output_dir: &Path) -> io::Result<()> {
    Owner::find(owner).map_err(io::Error::other)?.clear(&WorkFolder::beside(output_dir).0, false).map(drop)
}
