//! Recording a job's code at its submit: by the client, or for a caller of the API by the daemon.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{KnownHashes, Store};
use trainyard_model::spec::{Origin, Placeholders, Record, Spec};
use trainyard_staging::record::{self, Found};

use super::command;
use crate::linux::owner::Owner;

/// The code that the jobs of a submit would find on this host. `left_out` have no links.
pub fn find_code(spec: &Spec, origin: Option<&Origin>, left_out: Vec<PathBuf>) -> Found {
    // Of `/lab/{{study}}`, all of `/lab`.
    let is_fixed = |folder: &&Path| !Placeholders::occur_in(&folder.to_string_lossy());
    let cwd = (spec.cwd.is_some() && spec.repo.is_none()).then(|| command::folder_at_submit(spec));
    let cwd = cwd.as_deref().and_then(|cwd| cwd.ancestors().find(is_fixed)).filter(|cwd| cwd.is_absolute());
    let first = Spec { sweep: spec.sweep.clone(), ..Placeholders::default().fill(spec.member(0)) };
    let env = command::job_environment(&first, origin);
    record::find(&first, cwd.and_then(|cwd| cwd.canonicalize().ok()).as_deref(), &env, left_out)
}

/// Reads it with the rights that the job will have. An owner who has no account here has no code here.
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
