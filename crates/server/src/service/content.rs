//! Who may fetch stored code and data, and naming a stored tree as a data set.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use trainyard_content::ContentStore;
use trainyard_model::JobId;
use trainyard_model::access::{Caller, Role};
use trainyard_model::content::{DataSet, MAX_ENTRIES, MissingObjects, NewDataSet};
use trainyard_model::spec::Spec;

use super::Services;
use crate::Error;
use crate::content::store_error;

/// The trees of one job, opened by a caller who may read them.
pub(crate) struct JobContent {
    job: JobId,
    owner: String,
    spec: Spec,
}

impl JobContent {
    /// A node may read the trees of a job that is preparing there, and no others.
    pub(crate) async fn open(services: &Services, id: JobId, caller: &Caller) -> Result<Self, Error> {
        let read = services.server.read(move |view| {
            let job = view.entry(id)?.job;
            Ok((view.store().spec(&job)?, job))
        });
        let (spec, job) = read.await?;
        let is_preparing_there = caller.role == Role::Node
            && job.active_lead().is_some_and(|attempt| attempt.node.0 == caller.user && attempt.start().is_none());
        if !caller.may_read(&job.owner) && !is_preparing_there {
            return Err(Error::not_owner(&job));
        }
        Ok(Self { job: id, owner: job.owner, spec })
    }

    /// Returns the store that has the wanted objects, if they all belong to one of the job's trees.
    pub(crate) async fn store_with(
        &self,
        services: &Services,
        missing: MissingObjects,
        caller: &Caller,
    ) -> Result<ContentStore, Error> {
        let is_recorded_code = self.spec.provenance.record.is_some_and(|record| record.tree.sha256 == missing.tree);
        if is_recorded_code && !may_read_recorded_code(caller) {
            return Err(Error::Forbidden("a job's recorded code is only for the node that runs it".to_owned()));
        }
        let what_and_remedy = if let Some(set) = self.spec.data.iter().find(|set| set.digest() == Some(missing.tree)) {
            format!("data {}; `trainyard data add` mends that", set.name)
        } else if self.spec.trees().any(|tree| tree == missing.tree) {
            "its code; submitting the same code mends that".to_owned()
        } else {
            return Err(Error::NotFound(format!("job {} has no tree {}", self.job, missing.tree)));
        };
        let has_all = services.content.with_store(&self.owner, move |store| tree_has_all(&store, &missing)).await?;
        if !has_all.map_err(store_error)? {
            return Err(Error::NotFound(format!("the server's store has lost a part of {what_and_remedy}")));
        }
        Ok(services.content.store(&self.owner))
    }
}

/// Nobody chose what goes into a job's recorded code, so it must not open a file to a viewer or a limited token.
pub(super) fn may_read_recorded_code(caller: &Caller) -> bool {
    caller.role == Role::Node || caller.token.is_none()
}

pub(crate) async fn add_data_set(services: &Services, new: NewDataSet, owner: String) -> Result<DataSet, Error> {
    let NewDataSet { name, sha256, source } = new;
    let _gc_guard = services.content.block_gc(&owner).await;
    let tree = services.content.accept(&owner, sha256, MAX_ENTRIES, "sha256").await?;
    let add = services.server.write(move |engine, now| {
        let set = DataSet { name, owner, tree, source: format!("{source:.1000}"), added_at: now };
        engine.store_mut().save_data_set(&set)?;
        Ok(set)
    });
    add.await
}

/// Returns whether every wanted object is both in the tree and in the store.
fn tree_has_all(store: &ContentStore, MissingObjects { tree, digests }: &MissingObjects) -> io::Result<bool> {
    let mut unseen: HashSet<_> = digests.iter().filter(|&digest| digest != tree).collect();
    let walked = store.walk(*tree, &mut |_, entry| {
        if let Some(digest) = entry.object() {
            unseen.remove(&digest);
        }
        Ok(!unseen.is_empty())
    });
    match walked {
        Ok(()) => Ok(unseen.is_empty() && store.missing(digests).is_empty()),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => Ok(false),
        Err(error) => Err(error),
    }
}
