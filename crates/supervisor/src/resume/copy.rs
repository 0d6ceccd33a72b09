//! Copies that share no inode with their originals, and keep their times: those say which checkpoint is the newest.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use trainyard_content::{cannot, disk};
use trainyard_staging::WorkFolder;

use crate::files::walk::{canonical, files_under};

const LIST_FILE: &str = "carried-files.json";

/// The copies that a resume has been given in its own folders, with their sizes and times. The job has not made those.
#[derive(Default)]
pub(crate) struct CarriedFiles(HashMap<String, (u64, i64, i64)>);

impl CarriedFiles {
    /// Call this before the job has run, when all files in its folders are copies.
    pub(super) fn record(output_dir: &Path) -> io::Result<()> {
        let work = WorkFolder::beside(output_dir);
        let copies = files_under(output_dir).into_iter().chain(work.written());
        let list: HashMap<_, _> = copies.map(|(path, metadata)| (key(&path), stamp(&metadata))).collect();
        let file = work.0.join(LIST_FILE);
        disk::replace(&file, &serde_json::to_vec(&list)?)?;
        File::open(file)?.sync_all()
    }

    /// A job that is no resume has none.
    pub(crate) fn read(output_dir: &Path) -> Self {
        let bytes = fs::read(WorkFolder::beside(output_dir).0.join(LIST_FILE));
        bytes.ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).map(Self).unwrap_or_default()
    }

    pub(crate) fn is_unchanged_copy(&self, path: &Path, metadata: &Metadata) -> bool {
        !self.0.is_empty() && self.0.get(&key(path)) == Some(&stamp(metadata))
    }
}

fn key(path: &Path) -> String {
    canonical(path).to_string_lossy().into_owned()
}

fn stamp(metadata: &Metadata) -> (u64, i64, i64) {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

/// Copies a file, by reflink where the filesystem has that. The copy is whole or absent, even after a power loss.
pub(super) fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let draft = to.with_file_name(".trainyard-copy");
    let copy = || {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        disk::remove(&draft)?;
        let mut source = File::open(from)?;
        let metadata = source.metadata()?;
        let mut target = File::create_new(&draft)?;
        if trainyard_platform::reflink(&source, &target).is_err() {
            io::copy(&mut source, &mut target)?;
        }
        target.set_permissions(Permissions::from_mode(metadata.permissions().mode() & 0o777))?;
        target.set_modified(metadata.modified()?)?;
        target.sync_all()?;
        fs::rename(&draft, to)
    };
    let copied = copy();
    if copied.is_err() {
        // The copy's own error says more than one from this would.
        let _ = fs::remove_file(&draft);
    }
    copied.map_err(cannot("copy", from))
}
