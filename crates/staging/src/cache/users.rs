//! The jobs that use a cache. Several queues may share one `cache_dir`, and each knows only its own jobs. So every job
//! links its work folder into the cache, and a prune can see what the other queues still need.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use trainyard_content::{cannot, disk, hash_bytes};

use super::Cache;
use crate::work::WorkFolder;

impl Cache {
    /// Registers a job's work folder, which lists the entries that the job needs. Call this before locking any entry.
    pub fn add_user(&self, work: &WorkFolder) -> io::Result<()> {
        let users = self.users();
        let link = users.join(format!("{:.32}", hash_bytes(work.0.as_os_str().as_encoded_bytes())));
        match fs::create_dir_all(&users).and_then(|()| symlink(&work.0, link)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome.map_err(cannot("write to", &users)),
        }
    }

    /// The entries that other queues' jobs need: those whose work folders are not in this queue's `outputs`.
    pub fn used_outside(&self, outputs: &Path) -> BTreeSet<String> {
        let folders = disk::children(&self.users()).into_iter().filter_map(|link| link.read_link().ok());
        let foreign = folders.filter(|folder| folder.parent() != Some(outputs));
        foreign.flat_map(|folder| WorkFolder(folder).used_entries()).collect()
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
