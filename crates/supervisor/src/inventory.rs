//! Listing and hashing what a job wrote. It can take minutes, so it comes after the GPUs have been handed on.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use sha2::{Digest, Sha256};
use trainyard_model::artifact::{self, Artifact, Inventory, MAX_ARTIFACTS};
use trainyard_model::spec::Spec;

use crate::Folder;
use crate::files::{JobFiles, files_under};

pub(crate) fn record(folder: &Folder, files: &JobFiles, spec: &Spec, with_hashes: bool) -> io::Result<()> {
    let mut found = BTreeMap::new();
    let others =
        files_under(files.output_dir()).into_iter().chain(spec.artifact.iter().flat_map(|glob| files.written(glob)));
    found.extend(others.map(|(path, file)| (path, (file.len(), false))));
    found
        .extend(spec.expect.iter().flat_map(|glob| files.written(glob)).map(|(path, file)| (path, (file.len(), true))));
    if found.is_empty() {
        return Ok(());
    }

    let total = found.len();
    let nameable = found.into_iter().filter(|(path, _)| path.to_str().is_some());
    let mut list: Vec<_> =
        nameable.map(|(path, (size, expected))| Artifact { path, size, sha256: None, expected }).collect();
    list.sort_by_key(|artifact| !artifact.expected);
    list.truncate(MAX_ARTIFACTS);
    for artifact in list.iter_mut().filter(|_| with_hashes) {
        artifact.sha256 = sha256(&artifact.path).ok();
    }
    let inventory = Inventory { left_out: u32::try_from(total - list.len()).unwrap_or(u32::MAX), files: list };
    folder.create_file(artifact::FILE)?.write_all(&serde_json::to_vec(&inventory)?)
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 256 * 1024]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hasher.finalize().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    }))
}
