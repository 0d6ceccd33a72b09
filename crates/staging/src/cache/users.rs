//! The jobs that use a cache. Several queues may have one `cache_dir`, and each knows only its own folder of outputs.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use trainyard_content::{cannot, disk, hash_bytes};

use super::Cache;
use crate::WorkFolder;

impl Cache {
    /// Notes a job's work folder, which says what entries the job needs. This comes before the job takes any.
    pub fn add_user(&self, work: &WorkFolder) -> io::Result<()> {
        let users = self.users();
        let link = users.join(format!("{:.32}", hash_bytes(work.0.as_os_str().as_encoded_bytes())));
        match fs::create_dir_all(&users).and_then(|()| symlink(&work.0, link)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome.map_err(cannot("write to", &users)),
        }
    }

    /// The entries that jobs need whose work folders are not in `outputs`, and so are another queue's.
    pub fn used_outside(&self, outputs: &Path) -> BTreeSet<String> {
        let folders = disk::children(&self.users()).into_iter().filter_map(|link| link.read_link().ok());
        let foreign = folders.filter(|folder| folder.parent() != Some(outputs));
        foreign.flat_map(|folder| WorkFolder(folder).uses()).collect()
    }

    /// Forgets the jobs whose work folders have been removed.
    pub fn forget_removed_users(&self) -> io::Result<()> {
        for link in disk::children(&self.users()) {
            if matches!(link.try_exists(), Ok(false)) {
                disk::remove(&link)?;
            }
        }
        Ok(())
    }

    fn users(&self) -> PathBuf {
        self.0.join(".users")
    }
}

impl WorkFolder {
    /// The job no longer keeps this entry in the cache.
    pub(super) fn forget_use(&self, entry: &str) -> io::Result<()> {
        disk::remove(&self.0.join("uses").join(entry))
    }
}
