//! Listing and hashing what a job wrote. It can take minutes, so it comes after the GPUs have been handed on.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use trainyard_content::{hash_file, in_parallel};
use trainyard_model::Timestamp;
use trainyard_model::artifact::{Artifact, Inventory, MAX_ARTIFACTS};
use trainyard_model::spec::Spec;
use trainyard_staging::WorkFolder;

use super::{JobFiles, files_under};

pub(crate) fn take(files: &JobFiles, spec: &Spec, with_hashes: bool) -> Inventory {
    let others =
        files_under(files.output_dir()).into_iter().chain(spec.artifact.iter().flat_map(|glob| files.written(glob)));
    let others =
        others.chain(spec.is_frozen().then(|| WorkFolder::beside(files.output_dir()).written()).into_iter().flatten());
    let expected = spec.expect.iter().flat_map(|glob| files.written(glob));
    let found = others.map(|(path, file)| (path, (file, false)));
    let mut inventory = of(found.chain(expected.map(|(path, file)| (path, (file, true)))).collect());
    if with_hashes {
        let hashes = in_parallel(&inventory.files, |artifact| sha256(&artifact.path).ok());
        inventory.files.iter_mut().zip(hashes).for_each(|(artifact, hash)| artifact.sha256 = hash);
    }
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
    Inventory { left_out: u32::try_from(total - files.len()).unwrap_or(u32::MAX), files }
}

/// How a file differs from its record. One that has not been touched since `recorded_at` need not be read.
pub(crate) fn change_to(record: &Artifact, recorded_at: Timestamp) -> Option<String> {
    let is_same = |file: Metadata| {
        let is_untouched = file.ctime() * 1000 + file.ctime_nsec() / 1_000_000 <= recorded_at.0;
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
