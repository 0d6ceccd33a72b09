//! Bringing a frozen job its *surroundings*: the paths that it mentions but that are not in its tree, because git ignores
//! them or because they lie beside it. The submit has listed them.
//!
//! What is small is copied, so that the job cannot alter the original. What is large is linked, and the preloaded library
//! replaces a file's link by a copy when the job writes to it.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use trainyard_content::{cannot, disk, is_environment};
use trainyard_model::content::Surroundings;
use trainyard_model::spec::without_dots;

use crate::error::StagingError;
use crate::request::StagingRequest;
use crate::staged::Staged;

/// The most that is copied for one job.
const MAX_COPIED_BYTES: u64 = 256 << 20;
const MAX_COPIED_FILES: usize = 2000;
/// In a symlink's target, this component tells the preloaded library to copy the original before any write.
const COPY_ON_WRITE: &str = "./.";
/// If a folder above the tree has more entries than this, only those that the job mentions are linked.
const MAX_LINKED_SIBLINGS: usize = 1000;

/// Call this once the code is in the work folder, and before it is marked as finished.
pub(crate) fn place_around_code(request: &StagingRequest) -> io::Result<()> {
    let Some(surroundings) = &request.spec.provenance.surroundings else { return Ok(()) };
    let root = Path::new(&surroundings.root);
    let code = request.work.code();
    let mut budget = CopyBudget { bytes: MAX_COPIED_BYTES, files: MAX_COPIED_FILES };
    for path in surroundings.paths() {
        let from = without_dots(&root.join(path));
        let to = without_dots(&code.join(path));
        if !from.exists() {
            if surroundings.named.contains(path) {
                return Err(StagingError::MissingNamedPath(from).into());
            }
        } else if path.starts_with("..") {
            link(&from, &to)?;
        } else if create_parents(&code, &to)? {
            copy_or_link(&from, &to, &mut budget)?;
        }
    }
    for folder in surroundings.folders.iter().map(|path| code.join(path)) {
        if create_parents(&code, &folder)? && folder.symlink_metadata().is_err() {
            fs::create_dir(&folder).map_err(cannot("create", &folder))?;
        }
    }
    link_siblings(surroundings, &code)
}

/// Links everything in the folders above the tree, since a script may build a path that the submit could not find.
fn link_siblings(surroundings: &Surroundings, code: &Path) -> io::Result<()> {
    let originals = Path::new(&surroundings.root).ancestors();
    for (original, copy) in originals.zip(code.ancestors()).skip(1).take(surroundings.height()) {
        let siblings = disk::children(original);
        if siblings.len() > MAX_LINKED_SIBLINGS {
            continue;
        }
        for sibling in &siblings {
            link(sibling, &copy.join(sibling.file_name().unwrap_or_default()))?;
        }
    }
    Ok(())
}

/// Mounts the originals of whatever was linked, so that the links also work in a container.
pub(crate) fn mount_originals(request: &StagingRequest, staged: &mut Staged) -> io::Result<()> {
    let StagingRequest { spec, work, .. } = request;
    let (Some(surroundings), Some(_)) = (&spec.provenance.surroundings, &spec.image) else { return Ok(()) };
    for path in surroundings.paths() {
        let original = without_dots(&Path::new(&surroundings.root).join(path));
        let mut is_linked = false;
        disk::walk(&without_dots(&work.code().join(path)), |_, metadata| {
            is_linked |= metadata.is_symlink();
            Ok(!is_linked)
        })?;
        if is_linked && original.exists() && !Path::new(&surroundings.root).starts_with(&original) {
            staged.mount(&original, false);
        }
    }
    Ok(())
}

struct CopyBudget {
    bytes: u64,
    files: usize,
}

/// If `to` is a folder that exists already, this adds what it lacks.
fn copy_or_link(from: &Path, to: &Path, budget: &mut CopyBudget) -> io::Result<()> {
    if let Ok(existing) = to.symlink_metadata() {
        if existing.is_dir() {
            for child in disk::children(from) {
                copy_or_link(&child, &to.join(child.file_name().unwrap_or_default()), budget)?;
            }
        }
        return Ok(());
    }
    let Some(entries) = take_from_budget(from, budget) else { return link_large(from, to, budget) };
    for (path, metadata) in entries {
        let target: PathBuf = to.join(path.strip_prefix(from).unwrap_or(&path)).components().collect();
        if metadata.is_dir() {
            fs::create_dir(&target).map_err(cannot("create", &target))?;
        } else if metadata.is_file() {
            copy(&path, &target, &metadata)?;
        } else {
            link(&path, &target)?;
        }
    }
    Ok(())
}

/// Links a folder file by file as far as the budget allows, so that new files that the job writes stay in its copy.
fn link_large(from: &Path, to: &Path, budget: &mut CopyBudget) -> io::Result<()> {
    let (Some(folder), Some(name)) = (from.parent(), from.file_name()) else { return link(from, to) };
    if from.is_file() {
        return link(&folder.join(COPY_ON_WRITE).join(name), to);
    }
    let is_plain_folder = !from.is_symlink() && !is_in_environment(from);
    let count = fs::read_dir(from).map_or(usize::MAX, |entries| entries.take(budget.files + 1).count());
    if !is_plain_folder || count > budget.files {
        return link(from, to);
    }
    budget.files -= count;
    fs::create_dir(to).map_err(cannot("create", to))?;
    copy_or_link(from, to, budget)
}

/// A Python environment works only at its own path, so it is never copied.
fn is_in_environment(path: &Path) -> bool {
    path.ancestors().take(3).any(is_environment)
}

/// Lists everything at `path` and charges the budget for it. Returns `None` if it does not fit, or may not be copied.
fn take_from_budget(path: &Path, budget: &mut CopyBudget) -> Option<Vec<(PathBuf, Metadata)>> {
    if is_in_environment(path) {
        return None;
    }
    let mut entries = Vec::new();
    let mut bytes = 0;
    let walked = disk::walk(path, |path, metadata| {
        if metadata.is_file() {
            bytes += metadata.len();
        }
        entries.push((path.to_owned(), metadata.clone()));
        if bytes > budget.bytes || entries.len() > budget.files {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(true)
        }
    });
    walked.ok()?;
    budget.bytes -= bytes;
    budget.files -= entries.len();
    Some(entries)
}

/// The copy keeps the original's mtime, since a script may pick the newest file.
fn copy(from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
    fs::copy(from, to).map_err(cannot("copy", from))?;
    File::open(to)?.set_modified(metadata.modified()?)
}

fn link(from: &Path, to: &Path) -> io::Result<()> {
    if to.symlink_metadata().is_ok() {
        return Ok(());
    }
    symlink(from, to).map_err(cannot("create", to))
}

/// Creates the folders above `path`. Returns false if one of them is a file or a symlink, which could lead out of the
/// job's copy.
fn create_parents(code: &Path, path: &Path) -> io::Result<bool> {
    let mut folders = path.ancestors().skip(1).take_while(|folder| *folder != code);
    if folders.any(|folder| folder.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())) {
        return Ok(false);
    }
    fs::create_dir_all(path.parent().unwrap_or(code)).map_err(cannot("create", path))?;
    Ok(true)
}
