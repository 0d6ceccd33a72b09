//! Filesystem operations on the folders that trainyard itself has made. None of them follows a symlink.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use trainyard_model::content::Digest;

use crate::error::cannot;
use crate::hash::{self, copy_hashed};

/// The name of an owner's folder: the owner's name, escaped so that it is always one plain path component.
pub fn owner_folder_name(owner: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'@').remove(b'.');
    let name = utf8_percent_encode(owner, ESCAPED).to_string();
    match name.strip_prefix('.') {
        Some(rest) => format!("%2E{rest}"),
        None => name,
    }
}

/// The inverse of [`owner_folder_name`].
pub fn owner_of(folder: &Path) -> String {
    percent_decode(folder.file_name().unwrap_or_default().as_encoded_bytes()).decode_utf8_lossy().into_owned()
}

/// The paths in a folder. A folder that is absent or unreadable counts as empty.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Calls `visit` for `root` and everything under it, parents first. For a folder, `visit` returns whether to descend.
/// Entries that vanish during the walk are skipped.
pub fn walk(root: &Path, mut visit: impl FnMut(&Path, &Metadata) -> io::Result<bool>) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            metadata => metadata.map_err(cannot("read", &path))?,
        };
        if visit(&path, &metadata)? && metadata.is_dir() {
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

/// The disk space that the files under `root` use, in bytes. A sparse file counts only for its allocated blocks.
pub fn size(root: &Path) -> u64 {
    let mut size = 0;
    // The size is only reported, so what could be read before an error is good enough.
    let _ = walk(root, |_, metadata| {
        if metadata.is_file() {
            size += metadata.len().min(metadata.blocks().max(1) * 512);
        }
        let is_listable = metadata.mode() & 0o500 == 0o500;
        Ok(is_listable)
    });
    size
}

/// Gives the owner full permissions on every folder under `root`.
pub fn make_folders_writable(root: &Path) -> io::Result<()> {
    walk(root, |path, metadata| {
        if metadata.is_dir() && metadata.mode() & 0o700 != 0o700 {
            set_mode(path, metadata.mode() | 0o700)?;
        }
        Ok(true)
    })
}

pub fn make_read_only(root: &Path) -> io::Result<()> {
    walk(root, |path, metadata| {
        if !metadata.is_symlink() && metadata.mode() & 0o222 != 0 {
            set_mode(path, metadata.mode() & !0o222)?;
        }
        Ok(true)
    })
}

/// Removes a file, a link or a whole folder, even a read-only one. An absent path is no error.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.is_dir() => make_folders_writable(path).and_then(|()| fs::remove_dir_all(path)),
        _ => fs::remove_file(path),
    };
    removed.map_err(cannot("remove", path))
}

/// Like [`remove`], and returns the bytes freed. A dry run only measures.
pub fn clear(path: &Path, dry_run: bool) -> io::Result<u64> {
    let size = size(path);
    if !dry_run {
        remove(path)?;
    }
    Ok(size)
}

/// Like [`clear`] for a folder, but keeps the entries whose names are in `spared`.
pub fn clear_except(folder: &Path, spared: &[&str], dry_run: bool) -> io::Result<u64> {
    if spared.is_empty() {
        return clear(folder, dry_run);
    }
    let mut freed = 0;
    for path in children(folder) {
        if !spared.iter().any(|name| path.ends_with(name)) {
            freed += clear(&path, dry_run)?;
        }
    }
    Ok(freed)
}

/// Copies a file, by reflink where the filesystem supports that, and returns the hash of the copy.
pub fn copy(from: &Path, to: &Path, mode: u32) -> io::Result<Digest> {
    let source = hash::open_regular_file(from)?;
    let copy =
        File::options().read(true).write(true).create_new(true).mode(mode).open(to).map_err(cannot("create", to))?;
    let hashed = match trainyard_platform::reflink(&source, &copy) {
        Ok(()) => copy_hashed(&copy, io::sink()),
        Err(_) => copy_hashed(&source, &copy),
    };
    let (digest, _length) = hashed.map_err(cannot("write", to))?;
    Ok(digest)
}

/// Writes a file atomically: a reader finds either the old bytes or the new. It does not sync.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let write = || {
        let mut temp_file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        io::Write::write_all(&mut temp_file, bytes)?;
        Ok(temp_file.persist(path).map(drop)?)
    };
    write().map_err(cannot("write", path))
}

pub fn sync_filesystem(path: &Path) -> io::Result<()> {
    trainyard_platform::sync_filesystem(path)
}

/// The bytes that an unprivileged user can still write on the filesystem of `path`, which need not exist yet.
pub fn free_space(path: &Path) -> Option<u64> {
    let disk = path.ancestors().find_map(|path| rustix::fs::statvfs(path).ok()).filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Whether `error` means a full disk or an exceeded quota.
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
        let tree = base.path().join("tree");
        let outside = base.path().join("outside");
        fs::create_dir_all(tree.join("inner")).unwrap();
        fs::create_dir_all(&outside).unwrap();
        fs::write(outside.join("precious"), "1234").unwrap();
        fs::write(tree.join("inner/file"), "12").unwrap();
        std::os::unix::fs::symlink(&outside, tree.join("inner/link")).unwrap();
        make_read_only(&tree).unwrap();
        assert_eq!(clear(&tree, false).unwrap(), 2);
        assert!(!tree.exists() && !outside.join("precious").metadata().unwrap().permissions().readonly());
    }

    #[test]
    fn an_owners_folder_is_one_component() {
        assert_eq!(["ada.b", "..", "a/b"].map(owner_folder_name), ["ada.b", "%2E.", "a%2Fb"]);
        assert_eq!(owner_of(owner_folder_name("DOM\\ada").as_ref()), "DOM\\ada");
    }
}
