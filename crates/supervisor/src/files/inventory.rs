//! Listing and hashing what a job wrote. It can take minutes, so it comes after the GPUs have been handed on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use trainyard_content::{hash_file, in_parallel};
use trainyard_model::Timestamp;
use trainyard_model::artifact::{Artifact, Inventory, MAX_ARTIFACTS};
use trainyard_model::spec::Spec;
use trainyard_staging::WorkFolder;

use super::{Author, JobFiles, Match, files_under, version};

/// Files that another job could write are hashed even without `with_hashes`, since nothing else tells them from its.
pub(crate) fn take(mut files: JobFiles, spec: &Spec, with_hashes: bool) -> Inventory {
    let frozen = if spec.is_frozen() { WorkFolder::beside(files.output_dir()).written() } else { Vec::new() };
    let private = files_under(files.output_dir()).into_iter().chain(frozen);
    let mut found: BTreeMap<_, _> = private.map(|(path, file)| (path, (file, false))).collect();
    let (mut exposed, mut overwritten) = (BTreeMap::new(), BTreeSet::new());
    let globs = spec.artifact.iter().map(|glob| (glob, false)).chain(spec.expect.iter().map(|glob| (glob, true)));
    for (glob, is_expected) in globs {
        files.read_evidence();
        let matches = if is_expected { files.matches(glob) } else { files.matches_or_deeper(glob) };
        for Match { path, file, author } in files.files_of(matches) {
            if matches!(author, Author::Overwritten(_)) {
                overwritten.insert(path);
            } else if author.is_job() {
                if !files.is_private(&path) {
                    exposed.insert(path.clone(), version(&file));
                }
                found.insert(path, (file, is_expected));
            }
        }
    }

    let mut inventory = of(found);
    let hash =
        |Artifact { path, .. }: &Artifact| (with_hashes || exposed.contains_key(path)).then(|| sha256(path).ok())?;
    let hashes = in_parallel(&inventory.files, hash);
    inventory.files.iter_mut().zip(hashes).for_each(|(artifact, hash)| artifact.sha256 = hash);
    // The next job has its GPUs by now, and may have written to the same path.
    let changed =
        exposed.into_iter().filter(|(path, before)| path.metadata().is_ok_and(|now| version(&now) != *before));
    overwritten.extend(changed.map(|(path, _)| path));
    inventory.files.retain(|artifact| !overwritten.contains(&artifact.path));
    inventory.overwritten =
        overwritten.into_iter().filter(|path| path.to_str().is_some()).take(MAX_ARTIFACTS).collect();
    inventory
}

/// `found` has each file, and whether it was expected.
pub(crate) fn of(found: BTreeMap<PathBuf, (Metadata, bool)>) -> Inventory {
    let total = found.len();
    let nameable = found.into_iter().filter(|(path, _)| path.to_str().is_some());
    let mut files: Vec<_> = nameable
        .map(|(path, (file, expected))| Artifact {
            path,
            size: file.len(),
            sha256: None,
            expected,
            executable: file.mode() & 0o100 != 0,
        })
        .collect();
    files.sort_by_key(|artifact| !artifact.expected);
    files.truncate(MAX_ARTIFACTS);
    Inventory { left_out: u32::try_from(total - files.len()).unwrap_or(u32::MAX), files, overwritten: Vec::new() }
}

/// How a file differs from its record. One that has not been touched since `recorded_at` need not be read.
pub(crate) fn change_to(record: &Artifact, recorded_at: Timestamp) -> Option<String> {
    let is_same = |file: Metadata| {
        let is_untouched = super::changed_at(&file) <= recorded_at.0;
        Ok(file.len() == record.size
            && (is_untouched || record.sha256.is_none() || record.sha256 == Some(sha256(&record.path)?)))
    };
    match record.path.metadata().and_then(is_same) {
        Ok(is_same) => (!is_same).then(|| format!("{} has changed since its job ended", record.path.display())),
        Err(error) => Some(format!("cannot read {}: {error}", record.path.display())),
    }
}

fn sha256(path: &Path) -> io::Result<String> {
    hash_file(path).map(|digest| digest.to_string())
}
