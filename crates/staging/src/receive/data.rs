//! A data set is cached as plain files, which all jobs share.
//!
//! Fetching it, resuming a fetch and repairing it are one operation: making the files on the disk match the tree. That
//! happens in place, or in a new copy made of hard links while a running job still has the old one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use trainyard_content::{Entry, Fingerprint, FolderIndex, cannot, disk, pack};
use trainyard_model::content::{DataName, Digest};
use trainyard_model::{WarningKind, some_of};

use super::fetcher::{PendingFile, TreeFetcher, create_skeleton};
use crate::cache::{LockedEntry, is_in_use};
use crate::error::StagingError;
use crate::report;
use crate::request::StagingRequest;

/// The files that are still to be written, grouped by their content.
type PendingByContent<'a> = BTreeMap<Digest, Vec<PendingFile<'a>>>;

pub(super) fn provide(fetcher: &mut TreeFetcher<'_>, name: &DataName) -> io::Result<()> {
    let StagingRequest { work, cache, .. } = fetcher.request;
    let entry = cache.lock(&format!("data-{}", fetcher.tree), Some(fetcher.reporter))?;
    work.record_use(&entry.name)?;
    let is_complete = entry.is_complete() && entry.files().is_dir();
    fetcher.reporter.cache_lookup(is_complete)?;
    if !is_complete {
        complete(fetcher, &entry)?;
    }
    let latest_copy = entry.path.join(entry.files().read_link()?);
    fs::create_dir_all(work.data())?;
    replace_symlink(&work.data().join(&name.0), &latest_copy)
}

fn replace_symlink(link: &Path, target: &Path) -> io::Result<()> {
    disk::remove(link).and_then(|()| std::os::unix::fs::symlink(target, link)).map_err(cannot("create", link))
}

/// Makes the entry's files match the tree.
fn complete(fetcher: &mut TreeFetcher<'_>, entry: &LockedEntry) -> io::Result<()> {
    let tree = fetcher.entries()?;
    let saved_index = entry.last_index();
    let latest_index = match (entry.files().canonicalize(), &saved_index) {
        (Ok(latest_copy), Some(saved)) => FolderIndex::refresh(&latest_copy, Some(saved)).ok(),
        _ => None,
    };
    let altered = latest_index.as_ref().map(|index| index.differences_from_tree(&tree)).unwrap_or_default();
    if !altered.is_empty() {
        let summary =
            format!("the node's copy of {} had been altered, and was repaired: {}", fetcher.what, some_of(&altered));
        report::warn(WarningKind::Repaired, summary)?;
    }

    let root = choose_copy(entry, saved_index.as_ref())?;
    let existing = FolderIndex::refresh(&root, latest_index.as_ref())?;
    let wrong = existing.differences_from_tree(&tree);
    for path in wrong.iter().filter(|path| existing.get(path).is_some()) {
        disk::remove(&root.join(path))?;
    }

    let wrong: HashSet<_> = wrong.iter().map(PathBuf::as_path).collect();
    let missing: Vec<_> = tree.iter().filter(|(path, _)| wrong.contains(Path::new(path))).collect();
    let mut pending = PendingByContent::new();
    for file in create_skeleton(&root, missing.iter().copied())? {
        pending.entry(file.sha256).or_default().push(file);
    }
    fetcher.wait_for_room(&root, pending.values().flatten().map(|file| file.size).sum())?;
    copy_from_other_data_sets(fetcher, &root, &mut pending)?;
    fetch(fetcher, &root, &pending)?;

    disk::make_read_only(&root)?;
    let written: HashMap<_, _> =
        missing.iter().map(|(path, entry)| (Path::new(path), Fingerprint::from(entry))).collect();
    let index = FolderIndex::build(&root, |path, metadata| {
        written.get(path).copied().or_else(|| existing.get_if_unchanged(path, metadata))
    })?;
    // A running job may have written there meanwhile. The entry then stays incomplete, and the check before the start
    // sends this job back to prepare again.
    if index.differences_from_tree(&tree).is_empty() {
        entry.mark_complete(&index)?;
    }
    Ok(())
}

/// Returns the copy to work on, and makes it the latest. A copy that a job is using is left to that job, and the next
/// one starts with hard links to the files that are unchanged.
fn choose_copy(entry: &LockedEntry, saved_index: Option<&FolderIndex>) -> io::Result<PathBuf> {
    let latest_number = entry.files().read_link().ok().and_then(|name| name.to_str()?.parse::<u64>().ok()).unwrap_or(0);
    let latest = entry.path.join(latest_number.to_string());
    let number = if is_in_use(&latest) { latest_number + 1 } else { latest_number };
    let root = entry.path.join(number.to_string());

    for path in disk::children(&entry.path) {
        let is_copy = path.file_name().is_some_and(|name| name.to_string_lossy().parse::<u64>().is_ok());
        if is_copy && path != latest && !is_in_use(&path) {
            disk::remove(&path)?;
        }
    }
    if !root.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        disk::remove(&root)?;
        fs::create_dir(&root)?;
    }
    if number != latest_number {
        link_unchanged_files(&latest, &root, saved_index)?;
    }
    replace_symlink(&entry.files(), number.to_string().as_ref())?;
    disk::make_folders_writable(&root)?;
    Ok(root)
}

fn link_unchanged_files(from: &Path, to: &Path, index: Option<&FolderIndex>) -> io::Result<()> {
    disk::walk(from, |path, metadata| {
        let relative = path.strip_prefix(from).unwrap_or(path);
        if metadata.is_file() && index.is_some_and(|index| index.get_if_unchanged(relative, metadata).is_some()) {
            let link = to.join(relative);
            // A file that cannot be linked is fetched like any other that is missing.
            let _ = fs::create_dir_all(link.parent().unwrap_or(to)).and_then(|()| fs::hard_link(path, link));
        }
        Ok(true)
    })
}

/// Another version of the same data set often has most of the files. Those that it provides are taken out of `pending`.
fn copy_from_other_data_sets(
    fetcher: &TreeFetcher<'_>,
    root: &Path,
    pending: &mut PendingByContent<'_>,
) -> io::Result<()> {
    let cache = &fetcher.request.cache;
    let trees = cache.entry_names().filter_map(|name| name.strip_prefix("data-")?.parse::<Digest>().ok());
    for other in trees.filter(|&tree| tree != fetcher.tree) {
        let folder = cache.data_files(other);
        let mut sources = HashMap::new();
        // The other data set may be half fetched or half evicted. Whatever it cannot provide is fetched.
        let _ = fetcher.store.walk(other, &mut |path, entry| {
            if let Entry::File { sha256, .. } = *entry
                && pending.contains_key(&sha256)
            {
                sources.insert(sha256, folder.join(path));
            }
            Ok(!pending.is_empty())
        });
        for (digest, source) in sources {
            let files = pending.get(&digest).map(Vec::as_slice).unwrap_or_default();
            if copy_to_all(&source, root, files).is_ok() {
                pending.remove(&digest);
            } else {
                for file in files {
                    disk::remove(&root.join(file.path))?;
                }
            }
        }
    }
    Ok(())
}

/// Fetches each content once, into the first of its files, and copies that to the others.
fn fetch(fetcher: &mut TreeFetcher<'_>, root: &Path, pending: &PendingByContent<'_>) -> io::Result<()> {
    let size = pending.values().filter_map(|files| Some(files.first()?.size)).sum();
    fetcher.fetch(&pending.keys().copied().collect::<Vec<_>>(), size, |pack| {
        let Some(object) = pack::next(pack)? else { return Ok(false) };
        let (first, duplicates) =
            pending.get(&object.digest).and_then(|files| files.split_first()).ok_or(io::ErrorKind::InvalidData)?;
        let path = root.join(first.path);
        let file = File::options().write(true).create_new(true).mode(read_only_mode(first)).open(&path);
        file.and_then(|file| object.copy_to(file)).map_err(cannot("write", &path))?;
        copy_to_all(&path, root, duplicates)?;
        Ok(true)
    })
}

fn copy_to_all(source: &Path, root: &Path, files: &[PendingFile<'_>]) -> io::Result<()> {
    for file in files {
        if disk::copy(source, &root.join(file.path), read_only_mode(file))? != file.sha256 {
            return Err(StagingError::AlteredFile(source.to_owned()).into());
        }
    }
    Ok(())
}

fn read_only_mode(file: &PendingFile<'_>) -> u32 {
    if file.executable { 0o555 } else { 0o444 }
}
