//! The node's part of `trainyard prune`. Each owner's files are removed with that owner's rights.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::disk;
use trainyard_formats::manifest::files_to_keep;
use trainyard_model::prune::{DeletionOrder, Freed, Part, PendingDeletion, Pruned};
use trainyard_model::{Warning, WarningKind};
use trainyard_project::tools::output_text;
use trainyard_staging::WorkFolder;

use super::eviction;
use super::paths::NodePaths;
use crate::launch::container::podman_for;
use crate::linux::owner::Owner;

/// We delete only inside our own folders, and the node's `output_dir` may have been changed since the job ran.
#[derive(Debug, thiserror::Error)]
#[error("{} is not in the node's present folder of outputs", .0.display())]
struct ForeignFolder(PathBuf);

/// In the result, `jobs` are those whose files are gone. Each failure becomes a warning.
pub(super) fn prune(DeletionOrder { deletions, cache, dry_run }: &DeletionOrder, paths: &NodePaths) -> Pruned {
    let mut pruned = Pruned::default();
    for deletion in deletions {
        match remove_job_files(deletion, paths, *dry_run, &mut pruned.freed) {
            Ok(()) => pruned.jobs.push(deletion.job),
            Err(error) => {
                pruned.warnings.push(Warning::new(WarningKind::Left, format!("job {}: {error}", deletion.job)));
            }
        }
    }
    if let Some(request) = cache
        && let Err(error) = eviction::evict(request, paths, *dry_run, &mut pruned.freed)
    {
        pruned.warnings.push(Warning::new(WarningKind::Left, format!("the cache: {error}")));
    }
    pruned
}

fn remove_job_files(deletion: &PendingDeletion, paths: &NodePaths, dry_run: bool, freed: &mut Freed) -> io::Result<()> {
    if deletion.has(Part::Logs) {
        for attempt in &deletion.attempts {
            freed.logs += disk::clear_except(&paths.logs.join(attempt.to_string()), files_to_keep(deletion), dry_run)?;
        }
    }
    if !deletion.has(Part::Work) && !deletion.has(Part::Outputs) {
        return Ok(());
    }
    for folder in &deletion.output_dirs {
        let work = WorkFolder::beside(folder);
        if !folder.exists() && !work.0.exists() {
            continue;
        }
        if folder.parent() != Some(&paths.outputs) || folder.ends_with("..") {
            return Err(io::Error::other(ForeignFolder(folder.clone())));
        }
        let owner = Owner::find(&deletion.owner)?;
        if deletion.has(Part::Outputs) {
            freed.outputs += remove_folder(folder, &deletion.owner, &owner, paths, dry_run)?;
            freed.work += remove_folder(&work.0, &deletion.owner, &owner, paths, dry_run)?;
        } else {
            freed.work += owner.with_rights(|| work.remove_code(dry_run))??;
        }
    }
    Ok(())
}

/// Returns the bytes freed.
fn remove_folder(folder: &Path, owner_name: &str, owner: &Owner, paths: &NodePaths, dry_run: bool) -> io::Result<u64> {
    let error = match owner.remove_private_folder(folder, dry_run) {
        Ok(freed) => return Ok(freed),
        Err(error) => error,
    };
    // A rootless container may have given files to one of its other users. Only podman can take those back.
    let mut chown = podman_for(owner_name, &paths.tools, String::new()).command(&["unshare", "chown", "-hR", "0:0"]);
    if output_text(owner.apply_to(chown.arg(folder))).is_err() {
        return Err(error);
    }
    owner.remove_private_folder(folder, dry_run)
}
