//! Putting a job's surroundings in and around its copy. What is small is copied, so that the job cannot alter the
//! original. What is large is linked, and the preloaded library replaces a file's link when the job writes to it.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use trainyard_content::{cannot, disk, is_environment};
use trainyard_model::spec::without_dots;

use crate::{Order, Staged};

/// For one job.
const MAX_COPIED: u64 = 256 << 20;
const MAX_COPIED_FILES: usize = 2000;
/// In a link's target, this tells the preloaded library that the original is not to be written.
const COPY_ON_WRITE: &str = "./.";
/// Of a folder above the tree that has more, only the entries that the job mentions are linked.
const MAX_NEIGHBOURS: usize = 1000;

/// Call it once the code is there, and before that counts as finished.
pub(crate) fn bring(Order { spec, work, .. }: &Order) -> io::Result<()> {
    let Some(surroundings) = &spec.provenance.surroundings else { return Ok(()) };
    let (root, code) = (Path::new(&surroundings.root), work.code());
    let mut budget = Budget { bytes: MAX_COPIED, files: MAX_COPIED_FILES };
    for path in surroundings.paths() {
        let (from, to) = (without_dots(&root.join(path)), without_dots(&code.join(path)));
        let is_named = surroundings.named.contains(path);
        if !from.exists() {
            if is_named {
                let advice = "`trainyard data` takes data to any node";
                return Err(io::Error::other(format!(
                    "it names {}, which is not on this node; {advice}",
                    from.display()
                )));
            }
        } else if path.starts_with("..") {
            link(&from, &to)?;
        } else if make_way(&code, &to)? {
            place(&from, &to, &mut budget)?;
        }
    }
    for folder in surroundings.folders.iter().map(|path| code.join(path)) {
        if make_way(&code, &folder)? && folder.symlink_metadata().is_err() {
            fs::create_dir(&folder).map_err(cannot("create", &folder))?;
        }
    }
    // A script may put a path together where no search finds it.
    for (above, around) in root.ancestors().zip(code.ancestors()).skip(1).take(surroundings.height()) {
        let neighbours = disk::children(above);
        for neighbour in neighbours.iter().filter(|_| neighbours.len() <= MAX_NEIGHBOURS) {
            link(neighbour, &around.join(neighbour.file_name().unwrap_or_default()))?;
        }
    }
    Ok(())
}

/// A container has to see what the links lead to.
pub(crate) fn mount(Order { spec, work, .. }: &Order, staged: &mut Staged) -> io::Result<()> {
    let Some(surroundings) = spec.provenance.surroundings.as_ref().filter(|_| spec.image.is_some()) else {
        return Ok(());
    };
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

struct Budget {
    bytes: u64,
    files: usize,
}

/// Of a folder that the copy has, it adds what that lacks.
fn place(from: &Path, to: &Path, budget: &mut Budget) -> io::Result<()> {
    if let Ok(there) = to.symlink_metadata() {
        let children = if there.is_dir() { disk::children(from) } else { Vec::new() };
        return children.iter().try_for_each(|it| place(it, &to.join(it.file_name().unwrap_or_default()), budget));
    }
    let Some(entries) = if_small(from, budget) else { return link_large(from, to, budget) };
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

/// File by file, as far as the budget goes, so that what the job writes there stays in its copy.
fn link_large(from: &Path, to: &Path, budget: &mut Budget) -> io::Result<()> {
    let (Some(folder), Some(name)) = (from.parent(), from.file_name()) else { return link(from, to) };
    if from.is_file() {
        return link(&folder.join(COPY_ON_WRITE).join(name), to);
    }
    let is_plain_folder = !from.is_symlink() && !from.ancestors().take(3).any(is_environment);
    let count = fs::read_dir(from).map_or(usize::MAX, |entries| entries.take(budget.files + 1).count());
    if !is_plain_folder || count > budget.files {
        return link(from, to);
    }
    budget.files -= count;
    fs::create_dir(to).map_err(cannot("create", to))?;
    place(from, to, budget)
}

/// All that is at `path`, if the budget has room for it. An environment works only where it is.
fn if_small(path: &Path, budget: &mut Budget) -> Option<Vec<(PathBuf, Metadata)>> {
    if path.ancestors().take(3).any(is_environment) {
        return None;
    }
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let walked = disk::walk(path, |path, metadata| {
        bytes += if metadata.is_file() { metadata.len() } else { 0 };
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

/// It keeps its time, by which a script may choose the newest.
fn copy(from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
    fs::copy(from, to).map_err(cannot("copy", from))?;
    File::open(to)?.set_modified(metadata.modified()?)
}

fn link(from: &Path, to: &Path) -> io::Result<()> {
    if to.symlink_metadata().is_ok() { Ok(()) } else { symlink(from, to).map_err(cannot("create", to)) }
}

/// Makes the folders above `path`. Says no if the way leads through a link or a file, and so out of the copy.
fn make_way(code: &Path, path: &Path) -> io::Result<bool> {
    let mut folders = path.ancestors().skip(1).take_while(|folder| *folder != code);
    if folders.any(|folder| folder.symlink_metadata().is_ok_and(|it| !it.is_dir())) {
        return Ok(false);
    }
    fs::create_dir_all(path.parent().unwrap_or(code)).map_err(cannot("create", path)).map(|()| true)
}
