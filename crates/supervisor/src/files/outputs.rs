//! The folders and files that a job is given to write to. All are in the node's folder of outputs, which only the agent's
//! user can list or change.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use trainyard_content::disk;
use trainyard_formats::manifest;
use trainyard_model::AttemptId;
use trainyard_model::sync::Assignment;
use trainyard_staging::WorkFolder;

use crate::linux::owner::Owner;
pub use crate::linux::owner::create_root;

/// The value of `TRAINYARD_METRICS_FILE`.
pub fn metrics_file(outputs: &Path, attempt: AttemptId) -> PathBuf {
    outputs.join(format!(".{attempt}.metrics.jsonl"))
}

/// The folder into which the agent fetches an attempt's inputs.
pub fn inputs_folder(outputs: &Path, attempt: AttemptId) -> PathBuf {
    outputs.join(format!(".{attempt}.inputs"))
}

/// Hands the fetched inputs over to the job's owner.
pub(crate) fn chown_inputs(assignment: &Assignment, owner: &Owner) -> io::Result<()> {
    let Some(outputs) = assignment.output_dir.parent() else { return Ok(()) };
    let folder = inputs_folder(outputs, assignment.id);
    if folder.exists() { chown_tree(&folder, owner) } else { Ok(()) }
}

/// Works from the inside out, because until a folder is the owner's, they cannot put a symlink in the way.
fn chown_tree(path: &Path, owner: &Owner) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        for entry in path.read_dir()? {
            chown_tree(&entry?.path(), owner)?;
        }
    }
    owner.chown(path)
}

/// Creates the job's output folder, unless an earlier attempt has, and the attempt's metrics file. Returns that file.
pub(crate) fn prepare(assignment: &Assignment, owner: &Owner) -> io::Result<PathBuf> {
    let folder = &assignment.output_dir;
    let outputs = folder.parent().ok_or(io::ErrorKind::InvalidInput)?;
    owner.create_private_folder(folder)?;
    let metrics = metrics_file(outputs, assignment.id);
    // If the job created the file itself, anyone could read it.
    File::options().append(true).create(true).mode(0o600).open(&metrics)?;
    owner.chown(&metrics)?;
    Ok(metrics)
}

/// Writes the manifest into the output folder. That is created only for an attempt that `is_unstarted`: for any other, a
/// missing folder means that its user has moved or removed it.
pub fn leave_manifest(assignment: &Assignment, is_unstarted: bool, json: &[u8]) -> io::Result<()> {
    let owner = Owner::find(&assignment.owner)?;
    if is_unstarted {
        owner.create_private_folder(&assignment.output_dir)?;
    }
    owner.with_rights(|| disk::replace(&assignment.output_dir.join(manifest::MANIFEST_FILE), json))?
}

/// Removes the work folder of an attempt that was handed back, and was the first to have this output folder.
pub fn discard_work(owner: &str, output_dir: &Path) -> io::Result<()> {
    let owner = Owner::find(owner)?;
    let work = WorkFolder::beside(output_dir);
    // The output folder of a resume has copies before the job has run.
    if crate::resume::has_begun_to_copy(&work) {
        owner.remove_private_folder(output_dir, false)?;
    }
    owner.remove_private_folder(&work.0, false).map(drop)
}
