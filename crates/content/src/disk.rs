//! Folders of our own making. Nothing here follows a link.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use trainyard_model::content::Digest;

use crate::{cannot, copy_hashed, hash};

/// The name of an owner's folder. Whatever they are called, it is one plain component.
pub fn name_for(owner: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'@').remove(b'.');
    let name = utf8_percent_encode(owner, ESCAPED).to_string();
    name.strip_prefix('.').map_or(name.clone(), |rest| format!("%2E{rest}"))
}

pub fn owner_of(folder: &Path) -> String {
    percent_decode(folder.file_name().unwrap_or_default().as_encoded_bytes()).decode_utf8_lossy().into_owned()
}

/// None of a folder that is absent.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Gives `each` the path and all that is under it, a folder before it is read. `each` says whether to enter a folder.
pub fn walk(root: &Path, mut each: impl FnMut(&Path, &Metadata) -> io::Result<bool>) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            metadata => metadata.map_err(cannot("read", &path))?,
        };
        if each(&path, &metadata)? && metadata.is_dir() {
            let entries = match path.read_dir() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries.map_err(cannot("read", &path))?,
            };
            for entry in entries {
                pending.push(entry?.path());
            }
        }
    }
    Ok(())
}

/// The bytes of all that can be read there.
pub fn size(root: &Path) -> u64 {
    let mut size = 0;
    let _ = walk(root, |_, metadata| {
        size += if metadata.is_file() { metadata.len().min(metadata.blocks().max(1) * 512) } else { 0 };
        Ok(metadata.mode() & 0o500 == 0o500)
    });
    size
}

/// Lets the owner into every folder, to read and to write.
pub fn open_up(root: &Path) -> io::Result<()> {
    walk(root, |path, metadata| {
        let is_shut = metadata.is_dir() && metadata.mode() & 0o700 != 0o700;
        is_shut.then(|| set_mode(path, metadata.mode() | 0o700)).transpose().map(|_| true)
    })
}

pub fn make_read_only(root: &Path) -> io::Result<()> {
    walk(root, |path, metadata| {
        let is_writable = !metadata.is_symlink() && metadata.mode() & 0o222 != 0;
        is_writable.then(|| set_mode(path, metadata.mode() & !0o222)).transpose().map(|_| true)
    })
}

/// Whatever is there, if anything is.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(folder) if folder.is_dir() => open_up(path).and_then(|()| fs::remove_dir_all(path)),
        _ => fs::remove_file(path),
    }
    .map_err(cannot("remove", path))
}

/// As [`remove`], and gives the size that this frees.
pub fn clear(path: &Path, dry_run: bool) -> io::Result<u64> {
    let size = size(path);
    if dry_run { Ok(size) } else { remove(path).map(|()| size) }
}

/// The same for a folder, but for those of its entries that are `spared`.
pub fn clear_but(folder: &Path, spared: &[&str], dry_run: bool) -> io::Result<u64> {
    let doomed = if spared.is_empty() { vec![folder.to_owned()] } else { children(folder) };
    doomed.iter().filter(|path| !spared.iter().any(|name| path.ends_with(name))).map(|it| clear(it, dry_run)).sum()
}

/// By reflink where the filesystem has that. Gives the hash of the copy.
pub fn copy(from: &Path, to: &Path, mode: u32) -> io::Result<Digest> {
    let source = hash::open(from)?;
    let copy =
        File::options().read(true).write(true).create_new(true).mode(mode).open(to).map_err(cannot("create", to))?;
    let hashed = match trainyard_platform::reflink(&source, &copy) {
        Ok(()) => copy_hashed(&copy, io::sink()),
        Err(_) => copy_hashed(&source, &copy),
    };
    Ok(hashed.map_err(cannot("write", to))?.0)
}

/// In one step, so that a reader finds the old bytes or the new.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        io::Write::write_all(&mut draft, bytes)?;
        Ok(draft.persist(path).map(drop)?)
    };
    write().map_err(cannot("write", path))
}

pub fn sync_filesystem(path: &Path) -> io::Result<()> {
    trainyard_platform::sync_filesystem(path)
}

/// The bytes that anyone may yet write to the filesystem that holds `path`, or will hold it.
pub fn free_space(path: &Path) -> Option<u64> {
    let disk = path.ancestors().find_map(|path| rustix::fs::statvfs(path).ok()).filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Whether a write has failed for want of room, on the disk or in a quota.
pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_only_tree_is_removed_and_what_its_links_lead_to_is_not() {
        let base = tempfile::tempdir().unwrap();
        let (tree, outside) = (base.path().join("tree"), base.path().join("outside"));
        [&tree.join("inner"), &outside].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        fs::write(outside.join("precious"), "1234").unwrap();
        fs::write(tree.join("inner/file"), "12").unwrap();
        std::os::unix::fs::symlink(&outside, tree.join("inner/link")).unwrap();
        make_read_only(&tree).unwrap();
        assert_eq!(clear(&tree, false).unwrap(), 2);
        assert!(!tree.exists() && !outside.join("precious").metadata().unwrap().permissions().readonly());
    }

    #[test]
    fn an_owners_folder_is_one_component() {
        assert_eq!(["ada.b", "..", "a/b"].map(name_for), ["ada.b", "%2E.", "a%2Fb"]);
        assert_eq!(owner_of(name_for("DOM\\ada").as_ref()), "DOM\\ada");
    }
}
