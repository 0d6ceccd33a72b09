//! One owner's part of a node's cache. Each entry is a folder that is named by its kind and its hash.
//!
//! | Entry | Holds |
//! |---|---|
//! | `code-HASH` | Nothing. It keeps the objects of that snapshot or recorded code alive in `.store`. |
//! | `env-HASH-N` | `files`, and their index once they are complete. |
//! | `data-HASH` | The same, but `files` is a symlink to the latest of several numbered copies. |
//! | `repo-HASH` | A bare repository. |
//! | `image-HASH` | The id of a warm image. podman has the image itself. |
//! | `pull-HASH` | Nothing. Its lock lets one job at a time pull that image. |
//! | `models` | The download caches of containers. |
//!
//! Staging may be killed at any moment, so an entry is built under a lock, and counts as complete only once its
//! [`FolderIndex`] has been written.
//!
//! A job that is ready may wait for hours beside one that alters the shared files. So their stat signatures are compared
//! once more, just before the start marker: see [`verify_and_lock`]. If one differs, the index is marked as stale and
//! the attempt is handed back to prepare again, so that the hashing and the repair hold no GPU.

mod eviction;
mod users;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use eviction::EntryUsage;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trainyard_content::{ContentStore, FolderIndex, cannot, disk};
use trainyard_model::content::Digest;

use crate::report::Reporter;

pub(crate) const MODELS_ENTRY: &str = "models";
const FILES_FOLDER: &str = "files";
const ENTRY_INDEX_FILE: &str = "seal";
/// The index is renamed to this when a file may have changed. It still spares hashing the files that have not.
const STALE_INDEX_FILE: &str = "seal.doubted";
const EXTERNAL_USAGE_FILE: &str = "elsewhere.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cache(pub PathBuf);

/// An entry of the cache, which no other process can change while this value lives.
pub(crate) struct LockedEntry {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    _lock: EntryLock,
}

/// The mtime of the lock file is the time of the entry's last use.
struct EntryLock(File);

impl Drop for EntryLock {
    /// A job may record its use at any time while it has the lock, and so after another queue's prune has looked for
    /// users. Updating the time again keeps that prune from evicting the entry.
    fn drop(&mut self) {
        // The same call succeeded when the lock was taken.
        let _ = self.0.set_modified(SystemTime::now());
    }
}

/// The space that an entry takes outside its own folder: in the object store, or in podman's storage.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ExternalUsage {
    pub(crate) size: u64,
    pub(crate) image: Option<String>,
}

impl Cache {
    pub fn store(&self) -> ContentStore {
        ContentStore::at(self.store_folder())
    }

    pub fn store_folder(&self) -> PathBuf {
        self.0.join(".store")
    }

    pub(crate) fn data_entry(&self, tree: Digest) -> PathBuf {
        self.0.join(format!("data-{tree}"))
    }

    pub(crate) fn data_files(&self, tree: Digest) -> PathBuf {
        self.data_entry(tree).join(FILES_FOLDER)
    }

    /// Locks an entry, and creates it if need be. This waits for any other holder, which is most likely building the
    /// very thing that the caller needs.
    pub(crate) fn lock(&self, name: &str, reporter: Option<&Reporter>) -> io::Result<LockedEntry> {
        let lock = self.open_lock_file(name)?;
        if !try_lock(&lock)? {
            if let Some(reporter) = reporter {
                reporter.status("waiting for another job, which is preparing the same")?;
            }
            lock.lock()?;
        }
        lock.set_modified(SystemTime::now())?;
        let path = self.0.join(name);
        fs::create_dir_all(&path).map_err(cannot("create", &path))?;
        Ok(LockedEntry { name: name.to_owned(), path, _lock: EntryLock(lock) })
    }

    pub(crate) fn entry_names(&self) -> impl Iterator<Item = String> {
        let names = disk::children(&self.0).into_iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        names.filter(|name| !name.starts_with('.'))
    }

    fn last_used(&self, name: &str) -> SystemTime {
        let metadata = self.0.join(".locks").join(name).metadata();
        metadata.and_then(|metadata| metadata.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// A lock file is never removed, even with its entry, since a process may be waiting on it.
    fn open_lock_file(&self, name: &str) -> io::Result<File> {
        let locks = self.0.join(".locks");
        fs::create_dir_all(&locks).map_err(cannot("write to", &self.0))?;
        File::options().append(true).create(true).open(locks.join(name)).map_err(cannot("write to", &self.0))
    }
}

impl LockedEntry {
    pub(crate) fn files(&self) -> PathBuf {
        self.path.join(FILES_FOLDER)
    }

    /// Whether its files were finished, and no change to them has been noticed since.
    pub(crate) fn is_complete(&self) -> bool {
        self.path.join(ENTRY_INDEX_FILE).exists()
    }

    /// The current or the stale index. An entry that has never been complete has neither.
    pub(crate) fn last_index(&self) -> Option<FolderIndex> {
        [ENTRY_INDEX_FILE, STALE_INDEX_FILE].iter().find_map(|name| FolderIndex::load(&self.path.join(name)).ok())
    }

    /// Syncs the files first, so that a power loss cannot leave an index without them.
    pub(crate) fn mark_complete(&self, index: &FolderIndex) -> io::Result<()> {
        disk::sync_filesystem(&self.path)?;
        index.save(&self.path.join(ENTRY_INDEX_FILE))?;
        disk::remove(&self.path.join(STALE_INDEX_FILE))
    }

    /// For damage that stat signatures may not show. It leaves an empty stale index, so no file is trusted any more.
    pub(crate) fn mark_damaged(&self) -> io::Result<()> {
        FolderIndex::default().save(&self.path.join(STALE_INDEX_FILE))?;
        disk::remove(&self.path.join(ENTRY_INDEX_FILE))
    }

    pub(crate) fn write_json(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        disk::replace(&self.path.join(name), &serde_json::to_vec(value)?)
    }

    /// Returns `None` for a file that is absent or damaged.
    pub(crate) fn read_json<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        read_json(&self.path.join(name))
    }

    pub(crate) fn set_external_usage(&self, usage: &ExternalUsage) -> io::Result<()> {
        self.write_json(EXTERNAL_USAGE_FILE, usage)
    }

    pub(crate) fn external_usage(&self) -> ExternalUsage {
        self.read_json(EXTERNAL_USAGE_FILE).unwrap_or_default()
    }
}

/// The last check of a job's `shared` folders before it starts, by stat signatures alone. Returns shared locks that mark
/// them as in use, or `None` if one has changed. That one is hashed when a job next prepares.
pub fn verify_and_lock(shared: &[PathBuf]) -> Option<Vec<File>> {
    // All are checked even after a failure, so that one more preparation repairs them all.
    let locks: Vec<_> = shared.iter().map(|files| verify_and_lock_one(files)).collect();
    locks.into_iter().collect()
}

fn verify_and_lock_one(files: &Path) -> Option<File> {
    let entry = files.parent()?;
    let lock = File::open(files).ok()?;
    // Some shared filesystems have no locks. A prune could not see one there either.
    let _ = lock.try_lock_shared();
    let is_latest_copy = entry.join(FILES_FOLDER).canonicalize().ok()? == files.canonicalize().ok()?;
    if !is_latest_copy {
        return None;
    }
    if !FolderIndex::stats_match(&entry.join(ENTRY_INDEX_FILE), files) {
        // Another job may have renamed it already.
        let _ = fs::rename(entry.join(ENTRY_INDEX_FILE), entry.join(STALE_INDEX_FILE));
        return None;
    }
    Some(lock)
}

/// Whether a running job, of any queue, holds a lock from [`verify_and_lock`] on this folder.
pub(crate) fn is_in_use(files: &Path) -> bool {
    File::open(files).is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
}

fn read_json<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

/// Returns whether it got the lock.
fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
