//! The snapshots and data sets that the server keeps, in a store for each owner.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use trainyard_content::{Store, disk};
use trainyard_model::content::{Digest, Tree};
use trainyard_model::spec::FieldErrors;

use crate::Error;

pub struct Content {
    root: PathBuf,
    /// For each store. Between the check of a tree and the commit that refers to it, a sweep would take it for litter.
    sweeps: Mutex<BTreeMap<PathBuf, Arc<RwLock<()>>>>,
}

pub(crate) type Unswept = OwnedRwLockReadGuard<()>;

impl Content {
    pub fn at(root: PathBuf) -> Self {
        Self { root, sweeps: Mutex::default() }
    }

    /// Runs `work` on the owner's store, off the thread that serves requests.
    pub(crate) async fn with<T: Send + 'static>(
        &self,
        owner: &str,
        work: impl FnOnce(Store) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.store(owner);
        tokio::task::spawn_blocking(move || work(store)).await.map_err(|_| Error::Stopping)
    }

    pub(crate) fn store(&self, owner: &str) -> Store {
        Store::at(self.folder(owner))
    }

    /// Holds off sweeps of the owner's store, from before a tree is accepted until something refers to it.
    pub(crate) async fn keep(&self, owner: &str) -> Unswept {
        self.lock(self.folder(owner)).read_owned().await
    }

    /// `field` is what named the tree, which may have at `most` so many entries.
    pub(crate) async fn accept(&self, owner: &str, tree: Digest, most: u64, field: &str) -> Result<Tree, Error> {
        match self.with(owner, move |store| store.accept(tree, most)).await? {
            Ok(tree) => Ok(tree),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::Incomplete),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(FieldErrors::single(field, error.to_string()).into())
            }
            Err(error) => Err(failed(&error)),
        }
    }

    /// The folder of one owner's store, or those of all.
    pub(crate) fn folders(&self, owner: Option<&str>) -> Vec<PathBuf> {
        owner.map_or_else(|| disk::children(&self.root), |owner| vec![self.folder(owner)])
    }

    /// Removes from a store what `live` does not give for its owner, and gives the size of that.
    pub(crate) async fn sweep(
        &self,
        folder: PathBuf,
        live: impl Future<Output = Result<BTreeMap<String, BTreeSet<Digest>>, Error>>,
        dry_run: bool,
    ) -> Result<io::Result<u64>, Error> {
        let alone = self.lock(folder.clone()).write_owned().await;
        let own = live.await?.into_iter().find(|(owner, _)| self.folder(owner) == folder).unwrap_or_default().1;
        // The lock goes with the work, which outlives a request that is given up.
        let sweep = move || (Store::at(folder).sweep(&own, true, dry_run), alone).0;
        tokio::task::spawn_blocking(sweep).await.map_err(|_| Error::Stopping)
    }

    fn folder(&self, owner: &str) -> PathBuf {
        self.root.join(disk::name_for(owner))
    }

    fn lock(&self, folder: PathBuf) -> Arc<RwLock<()>> {
        Arc::clone(self.sweeps.lock().unwrap_or_else(PoisonError::into_inner).entry(folder).or_default())
    }
}

pub(crate) fn failed(error: &io::Error) -> Error {
    Error::Storage(format!("the server cannot use its store of code and data: {error}"))
}
