//! What the daemon does with the owner's rights for a caller of the API, and a client does itself: checking a job's
//! paths, and recording its code.

use std::io;

use trainyard_content::{KnownHashes, Store};
use trainyard_model::spec::{FieldErrors, Record, Spec};
use trainyard_project::paths::check_paths;
use trainyard_project::record::{Found, find_code};

use crate::linux::owner::Owner;

/// For a submit to this host, with the rights that the job will have. What may yet be made is left for its start.
pub fn check_paths_for(owner: &str, spec: &Spec, errors: &mut FieldErrors) {
    if let Ok(owner) = Owner::find(owner) {
        let _ = owner.act(|| check_paths(spec, errors));
    }
}

/// Reads the code with the rights that the job will have. An owner who has no account here has no code here.
pub fn record_code_for(owner: &str, spec: &Spec, store: &Store) -> io::Result<Option<Record>> {
    let Ok(owner) = Owner::find(owner) else { return Ok(None) };
    let Found { scan, at, .. } = owner.act(|| find_code(spec, None, Vec::new()))?;
    if scan.entries() == 0 {
        return Ok(None);
    }
    let parcel = owner.act(|| scan.hash(&mut KnownHashes::default(), |_| {}))??;
    let mut pack = Vec::new();
    // With no hash known beforehand, the parcel has read and kept every file.
    store.missing(&parcel.digests()).into_iter().try_for_each(|digest| parcel.write(digest, &mut pack))?;
    store.receive(&pack[..], usize::MAX, true)?;
    Ok(Some(Record { tree: parcel.tree, at }))
}
