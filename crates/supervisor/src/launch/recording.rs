//! Checking a job's paths and recording its code, for a submit through the API. A client does both by itself, and the
//! daemon does them with the owner's rights.

use std::io;

use trainyard_content::{ContentStore, HashCache};
use trainyard_model::spec::{CodeRecord, FieldErrors, Spec};
use trainyard_project::paths::check_paths;
use trainyard_project::record::{FoundCode, find_code};

use crate::linux::owner::Owner;

/// Checks the paths with the rights that the job will have.
pub fn check_paths_for(owner: &str, spec: &Spec, errors: &mut FieldErrors) {
    if let Ok(owner) = Owner::find(owner) {
        // If we cannot take the owner's rights, the check at the job's start still applies.
        let _ = owner.with_rights(|| check_paths(spec, errors));
    }
}

/// Reads the code with the rights that the job will have. An owner who has no account here has no code here.
pub fn record_code_for(owner: &str, spec: &Spec, store: &ContentStore) -> io::Result<Option<CodeRecord>> {
    let Ok(owner) = Owner::find(owner) else { return Ok(None) };
    let FoundCode { scan, at, .. } = owner.with_rights(|| find_code(spec, None, Vec::new()))?;
    if scan.entries() == 0 {
        return Ok(None);
    }
    let hashed_tree = owner.with_rights(|| scan.hash(&mut HashCache::default(), |_| {}))??;
    let mut pack = Vec::new();
    // With an empty hash cache every file has been read and kept, so nothing is read without the owner's rights.
    for digest in store.missing(&hashed_tree.digests()) {
        hashed_tree.write(digest, &mut pack)?;
    }
    store.receive(&pack[..], usize::MAX, true)?;
    Ok(Some(CodeRecord { tree: hashed_tree.tree, at }))
}
