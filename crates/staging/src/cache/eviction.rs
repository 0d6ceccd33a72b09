//! Measuring and removing the entries of a cache, for `trainyard prune`.

use std::collections::BTreeSet;
use std::io;
use std::time::SystemTime;

use trainyard_content::disk;

use super::{
    Cache, ENTRY_INDEX_FILE, EXTERNAL_USAGE_FILE, ExternalUsage, MODELS_ENTRY, STALE_INDEX_FILE, is_in_use, read_json,
    try_lock,
};
use crate::work::WorkFolder;

/// What a prune needs to know of an entry in order to choose what goes.
#[derive(Clone, Debug)]
pub struct EntryUsage {
    pub name: String,
    pub used_at: SystemTime,
    pub size: u64,
    /// An image that podman should remove together with the entry.
    pub image: Option<String>,
    /// Set if a job of any queue is running on the entry's files.
    pub is_in_use: bool,
}

impl EntryUsage {
    /// Downloaded models may take days to fetch again, so they stay even when no job refers to them.
    pub fn is_kept_when_unused(&self) -> bool {
        self.name == MODELS_ENTRY
    }

    /// Whether the entry's bytes are in the object store, where only [`Cache::sweep`] frees them.
    pub fn is_in_store(&self) -> bool {
        self.name.starts_with("code-")
    }
}

impl Cache {
    pub fn usage(&self) -> Vec<EntryUsage> {
        self.entry_names().map(|name| self.usage_of(name)).collect()
    }

    fn usage_of(&self, name: String) -> EntryUsage {
        let path = self.0.join(&name);
        let external: ExternalUsage = read_json(&path.join(EXTERNAL_USAGE_FILE)).unwrap_or_default();
        EntryUsage {
            used_at: self.last_used(&name),
            size: external.size + disk::size(&path),
            image: external.image,
            is_in_use: disk::children(&path).iter().any(|child| child.is_dir() && is_in_use(child)),
            name,
        }
    }

    /// Drops the references that `users` have to an entry, and removes the entry unless it `is_shared` with another
    /// queue. An entry that is locked, or has been used since `since`, is left alone. Returns whether it was removed.
    pub fn evict(
        &self,
        entry: &EntryUsage,
        users: &[WorkFolder],
        is_shared: bool,
        since: SystemTime,
    ) -> io::Result<bool> {
        let lock = self.open_lock_file(&entry.name)?;
        if !try_lock(&lock)? || self.last_used(&entry.name) >= since {
            return Ok(false);
        }
        // Even for a shared entry, or two queues would each keep it for the finished jobs of the other.
        for work in users {
            work.forget_use(&entry.name)?;
        }
        if is_shared {
            return Ok(false);
        }
        // The indexes go first, so that a half-removed entry does not count as complete.
        let path = self.0.join(&entry.name);
        disk::remove(&path.join(ENTRY_INDEX_FILE))?;
        disk::remove(&path.join(STALE_INDEX_FILE))?;
        disk::remove(&path)?;
        Ok(true)
    }

    /// Removes the objects that no entry needs, and returns the bytes freed. The `evicted` entries count as gone, which
    /// they are not in a dry run.
    pub fn sweep(&self, evicted: &BTreeSet<String>, dry_run: bool) -> io::Result<u64> {
        let remaining = self.entry_names().filter(|name| !evicted.contains(name));
        let trees = remaining.filter_map(|name| name.split_once('-')?.1.parse().ok());
        self.store().sweep(&trees.collect(), false, dry_run)
    }
}
