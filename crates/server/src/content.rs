//! The snapshots and data sets that the server keeps, in a store for each owner.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use tokio::sync::{RwLock, RwLockReadGuard};
use trainyard_content::{Store, disk};
use trainyard_model::content::{Digest, Tree};
use trainyard_model::spec::FieldErrors;

use crate::Error;

pub struct Content {
    root: PathBuf,
    /// Between the check of a tree and the commit that refers to it, a sweep would take it for litter.
    sweep: RwLock<()>,
}

pub(crate) type Unswept<'a> = RwLockReadGuard<'a, ()>;

impl Content {
    pub fn at(root: PathBuf) -> Self {
        Self { root, sweep: RwLock::default() }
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
        Store::at(self.root.join(disk::name_for(owner)))
    }

    /// `field` is what named the tree.
    pub(crate) async fn accept(&self, owner: &str, tree: Digest, field: &str) -> Result<(Tree, Unswept<'_>), Error> {
        let unswept = self.sweep.read().await;
        match self.with(owner, move |store| store.accept(tree)).await? {
            Ok(tree) => Ok((tree, unswept)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::Incomplete),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(FieldErrors::single(field, error.to_string()).into())
            }
            Err(error) => Err(failed(&error)),
        }
    }

    /// Removes from one owner's store, or from all, what `live` does not give. Gives its size.
    pub(crate) async fn sweep(
        &self,
        owner: Option<&str>,
        live: impl Future<Output = Result<BTreeMap<String, BTreeSet<Digest>>, Error>>,
        dry_run: bool,
    ) -> Result<u64, Error> {
        let _alone = self.sweep.write().await;
        let folder = |owner: &str| self.root.join(disk::name_for(owner));
        let mut live: BTreeMap<_, _> = live.await?.into_iter().map(|(owner, trees)| (folder(&owner), trees)).collect();
        let (root, only) = (self.root.clone(), owner.map(folder));
        let sweep = move || {
            let folders = only.map_or_else(|| disk::children(&root), |only| vec![only]).into_iter();
            folders
                .map(|it| Store::at(it.clone()).sweep(&live.remove(&it).unwrap_or_default(), dry_run))
                .sum::<io::Result<u64>>()
        };
        tokio::task::spawn_blocking(sweep).await.map_err(|_| Error::Stopping)?.map_err(|error| failed(&error))
    }
}

pub(crate) fn failed(error: &io::Error) -> Error {
    Error::Storage(format!("the server cannot use its store of code and data: {error}"))
}
