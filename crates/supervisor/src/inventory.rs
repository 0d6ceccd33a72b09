//! Listing and hashing what a job wrote. It can take minutes, so it comes after the GPUs have been handed on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use trainyard_model::artifact::{Artifact, Inventory, MAX_ARTIFACTS};
use trainyard_model::spec::Spec;

use crate::files::{JobFiles, files_under};

pub(crate) fn take(files: &JobFiles, spec: &Spec, with_hashes: bool) -> Inventory {
    let others =
        files_under(files.output_dir()).into_iter().chain(spec.artifact.iter().flat_map(|glob| files.written(glob)));
    let expected = spec.expect.iter().flat_map(|glob| files.written(glob));
    let found = others.map(|(path, file)| (path, (file.len(), false)));
    let mut inventory = of(found.chain(expected.map(|(path, file)| (path, (file.len(), true)))).collect());
    for artifact in inventory.files.iter_mut().filter(|_| with_hashes) {
        artifact.sha256 = sha256(&artifact.path).ok();
    }
    inventory
}

/// `found` has each file's size, and whether it was expected.
pub(crate) fn of(found: BTreeMap<PathBuf, (u64, bool)>) -> Inventory {
    let total = found.len();
    let nameable = found.into_iter().filter(|(path, _)| path.to_str().is_some());
    let mut files: Vec<_> =
        nameable.map(|(path, (size, expected))| Artifact { path, size, sha256: None, expected }).collect();
    files.sort_by_key(|artifact| !artifact.expected);
    files.truncate(MAX_ARTIFACTS);
    Inventory { left_out: u32::try_from(total - files.len()).unwrap_or(u32::MAX), files }
}

pub fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 256 * 1024]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hex::encode(hasher.finalize()))
}
