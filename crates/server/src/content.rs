//! The snapshots and data sets that the server keeps, in a content store for each owner.
//!
//! Garbage is collected by marking from the trees that jobs and data sets refer to. Between the check of a new tree and
//! the commit that refers to it, a collection would take that tree for garbage, so each store has a lock.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use trainyard_content::{ContentStore, disk};
use trainyard_model::content::{Digest, Tree};
use trainyard_model::spec::FieldErrors;

use crate::{Error, blocking};

pub struct Content {
    root: PathBuf,
    /// The lock of each store, by its folder. A collection takes it for writing.
    gc_locks: Mutex<BTreeMap<PathBuf, Arc<RwLock<()>>>>,
}

/// No garbage is collected from one store while this is held.
pub(crate) type GcGuard = OwnedRwLockReadGuard<()>;

impl Content {
    pub fn at(root: PathBuf) -> Self {
        Self { root, gc_locks: Mutex::default() }
    }

    /// Runs `work` on the owner's store, off the thread that serves requests.
    pub(crate) async fn with_store<T: Send + 'static>(
        &self,
        owner: &str,
        work: impl FnOnce(ContentStore) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.store(owner);
        blocking::run(move || work(store)).await
    }

    pub(crate) fn store(&self, owner: &str) -> ContentStore {
        ContentStore::at(self.folder(owner))
    }

    /// The guard must be held from before a tree is accepted until something refers to it.
    pub(crate) async fn block_gc(&self, owner: &str) -> GcGuard {
        self.gc_lock(self.folder(owner)).read_owned().await
    }

    /// Checks that the store has all of a tree. `field` is the key of the request that names the tree.
    pub(crate) async fn accept(&self, owner: &str, tree: Digest, max_entries: u64, field: &str) -> Result<Tree, Error> {
        let accepted = self.with_store(owner, move |store| store.accept(tree, max_entries)).await?;
        accepted.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::Incomplete,
            ErrorKind::InvalidData => FieldErrors::single(field, error.to_string()).into(),
            _ => store_error(error),
        })
    }

    /// Returns the folder of one owner's store, or those of all.
    pub(crate) fn folders(&self, owner: Option<&str>) -> Vec<PathBuf> {
        match owner {
            Some(owner) => vec![self.folder(owner)],
            None => disk::children(&self.root),
        }
    }

    /// Removes from a store all that is in none of its owner's trees, and returns the size of that. `trees_in_use` is
    /// awaited under the lock.
    pub(crate) async fn collect_garbage(
        &self,
        folder: PathBuf,
        trees_in_use: impl Future<Output = Result<BTreeMap<String, BTreeSet<Digest>>, Error>>,
        dry_run: bool,
    ) -> Result<io::Result<u64>, Error> {
        let lock = self.gc_lock(folder.clone()).write_owned().await;
        let own = trees_in_use.await?.into_iter().find(|(owner, _)| self.folder(owner) == folder);
        let (_, trees) = own.unwrap_or_default();
        blocking::run(move || {
            // The lock goes with the work, which outlives a request that is given up.
            let _lock = lock;
            ContentStore::at(folder).sweep(&trees, true, dry_run)
        })
        .await
    }

    fn folder(&self, owner: &str) -> PathBuf {
        self.root.join(disk::owner_folder_name(owner))
    }

    fn gc_lock(&self, folder: PathBuf) -> Arc<RwLock<()>> {
        Arc::clone(self.gc_locks.lock().unwrap_or_else(PoisonError::into_inner).entry(folder).or_default())
    }
}

pub(crate) fn store_error(source: io::Error) -> Error {
    Error::Disk { action: "use its store of code and data", source: source.into() }
}
