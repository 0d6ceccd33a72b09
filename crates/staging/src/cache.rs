//! One owner's part of a node's cache. Each entry is a folder that is named by its kind and its hash.
//!
//! | Entry | Holds |
//! |---|---|
//! | `code-HASH` | Nothing. It keeps the objects of that snapshot or record in `.store`. |
//! | `env-HASH-N` | `files`, and a `seal` once those are whole. |
//! | `data-HASH` | The same, where `files` is a link to the latest of the copies that jobs have. |
//! | `repo-HASH` | A bare repository. |
//! | `image-HASH` | A note of the warm image, which podman has. |
//! | `pull-HASH` | Nothing. Its lock has one job at a time pull that image. |
//! | `models` | The caches of containers. |

mod users;

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trainyard_content::{Seal, Store, cannot, disk};
use trainyard_model::content::Digest;

use crate::WorkFolder;
use crate::news::Reporter;

pub(crate) const MODELS: &str = "models";
const FILES: &str = "files";
const SEAL: &str = "seal";
/// What the seal is renamed to when a stamp has changed.
const DOUBTED: &str = "seal.doubted";
const ELSEWHERE: &str = "elsewhere.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cache(pub PathBuf);

/// An entry, which is this process's alone for as long as it has this.
pub(crate) struct Slot {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    _lock: EntryLock,
}

/// Its file has the time of the entry's last use.
struct EntryLock(File);

impl Drop for EntryLock {
    /// A job notes its use at any time while it has the lock, which may be after another queue has looked for that.
    fn drop(&mut self) {
        // The same call has worked as the lock was taken.
        let _ = self.0.set_modified(SystemTime::now());
    }
}

/// What an entry takes up outside its folder.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Elsewhere {
    pub(crate) size: u64,
    pub(crate) image: Option<String>,
}

/// An entry, to one who has to make room.
#[derive(Clone, Debug)]
pub struct Item {
    pub name: String,
    pub used_at: SystemTime,
    pub size: u64,
    /// For podman to remove with it.
    pub image: Option<String>,
    /// A job of any queue is running on its files.
    pub is_entered: bool,
}

impl Cache {
    pub fn store(&self) -> Store {
        Store::at(self.store_folder())
    }

    pub fn store_folder(&self) -> PathBuf {
        self.0.join(".store")
    }

    /// The entry of a data set, and its files.
    pub(crate) fn data(&self, tree: Digest) -> (PathBuf, PathBuf) {
        let entry = self.0.join(format!("data-{tree}"));
        (entry.clone(), entry.join(FILES))
    }

    /// Waits for whoever has it, and is most likely making just what is needed.
    pub(crate) fn take(&self, name: &str, reporter: Option<&Reporter>) -> io::Result<Slot> {
        let lock = self.lock_file(name)?;
        if !is_won(lock.try_lock())? {
            reporter.map(|it| it.doing("waiting for another job, which is preparing the same")).transpose()?;
            lock.lock()?;
        }
        lock.set_modified(SystemTime::now())?;
        let path = self.0.join(name);
        fs::create_dir_all(&path).map_err(cannot("create", &path))?;
        Ok(Slot { name: name.to_owned(), path, _lock: EntryLock(lock) })
    }

    pub fn items(&self) -> Vec<Item> {
        let item = |name: String| {
            let Elsewhere { size, image } = read(&self.0.join(&name).join(ELSEWHERE)).unwrap_or_default();
            let (used_at, size) = (self.used_at(&name), size + disk::size(&self.0.join(&name)));
            let is_entered = disk::children(&self.0.join(&name)).iter().any(|it| it.is_dir() && is_entered(it));
            Item { name, used_at, size, image, is_entered }
        };
        self.names().map(item).collect()
    }

    /// Takes an entry from the jobs in `users`, and removes it unless it `is_shared` with another queue. Says whether
    /// it has gone. One that a job has taken `since` is left as it is.
    pub fn evict(&self, item: &Item, users: &[WorkFolder], is_shared: bool, since: SystemTime) -> io::Result<bool> {
        let (lock, path) = (self.lock_file(&item.name)?, self.0.join(&item.name));
        if !is_won(lock.try_lock())? || self.used_at(&item.name) >= since {
            return Ok(false);
        }
        // Otherwise two queues would each keep it for the finished jobs of the other.
        users.iter().try_for_each(|work| work.forget_use(&item.name))?;
        if is_shared {
            return Ok(false);
        }
        [path.join(SEAL), path.join(DOUBTED), path].iter().try_for_each(|path| disk::remove(path)).map(|()| true)
    }

    /// Removes the objects that no entry needs, other than those that count as `gone`. Gives their size.
    pub fn sweep(&self, gone: &BTreeSet<String>, dry_run: bool) -> io::Result<u64> {
        let trees =
            self.names().filter(|name| !gone.contains(name)).filter_map(|it| it.split_once('-')?.1.parse().ok());
        self.store().sweep(&trees.collect(), false, dry_run)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let names = disk::children(&self.0).into_iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        names.filter(|name| !name.starts_with('.'))
    }

    fn used_at(&self, name: &str) -> SystemTime {
        self.0.join(".locks").join(name).metadata().and_then(|it| it.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// It outlives its entry, since someone may be waiting for it.
    fn lock_file(&self, name: &str) -> io::Result<File> {
        let locks = self.0.join(".locks");
        let open = |()| File::options().append(true).create(true).open(locks.join(name));
        fs::create_dir_all(&locks).and_then(open).map_err(cannot("write to", &self.0))
    }
}

impl Item {
    /// Fetching it again may take days, so it does not go merely because no job refers to it.
    pub fn is_precious(&self) -> bool {
        self.name == MODELS
    }

    /// Its room comes free only with [`Cache::sweep`].
    pub fn is_in_store(&self) -> bool {
        self.name.starts_with("code-")
    }
}

impl Slot {
    pub(crate) fn files(&self) -> PathBuf {
        self.path.join(FILES)
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.path.join(SEAL).exists()
    }

    /// Present if it has ever been whole.
    pub(crate) fn last_seal(&self) -> Option<Seal> {
        [SEAL, DOUBTED].iter().find_map(|name| Seal::load(&self.path.join(name)).ok())
    }

    pub(crate) fn seal(&self, seal: &Seal) -> io::Result<()> {
        disk::sync_filesystem(&self.path)?;
        seal.save(&self.path.join(SEAL))?;
        disk::remove(&self.path.join(DOUBTED))
    }

    /// For damage that no stamp shows. Nothing is then known of any file.
    pub(crate) fn break_seal(&self) -> io::Result<()> {
        Seal::default().save(&self.path.join(DOUBTED))?;
        disk::remove(&self.path.join(SEAL))
    }

    pub(crate) fn note(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        disk::replace(&self.path.join(name), &serde_json::to_vec(value)?)
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        read(&self.path.join(name))
    }

    pub(crate) fn note_elsewhere(&self, elsewhere: &Elsewhere) -> io::Result<()> {
        self.note(ELSEWHERE, elsewhere)
    }

    pub(crate) fn elsewhere(&self) -> Elsewhere {
        self.read(ELSEWHERE).unwrap_or_default()
    }
}

/// The last look before a job starts, by stamps alone, at the files of each entry that it shares. It gives locks that
/// say that the job is using them. An entry that fails it is hashed when a job next prepares.
pub fn enter(shared: &[PathBuf]) -> Option<Vec<File>> {
    let enter = |files: &PathBuf| {
        let (entry, lock) = (files.parent()?, File::open(files).ok()?);
        // Not every shared filesystem has locks, and there they would not be seen anyway.
        let _ = lock.try_lock_shared();
        entry.join(FILES).canonicalize().ok().filter(|latest| files.canonicalize().is_ok_and(|own| own == *latest))?;
        let is_intact = Seal::is_unbroken(&entry.join(SEAL), files);
        let _ = (!is_intact).then(|| fs::rename(entry.join(SEAL), entry.join(DOUBTED)));
        is_intact.then_some(lock)
    };
    shared.iter().map(enter).collect::<Vec<_>>().into_iter().collect()
}

pub(crate) fn is_entered(files: &Path) -> bool {
    File::open(files).is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
}

fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn is_won(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Err(TryLockError::WouldBlock) => Ok(false),
        attempt => Ok(attempt.map(|()| true)?),
    }
}
