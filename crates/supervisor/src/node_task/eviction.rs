//! Choosing and removing entries of the node's cache: first those that no job refers to, and then the least recently
//! used, until the cache is small enough.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use trainyard_content::disk;
use trainyard_model::prune::{Eviction, Freed};
use trainyard_project::tools::output_text;
use trainyard_staging::{Cache, EntryUsage, WorkFolder};

use super::paths::NodePaths;
use crate::launch::container::podman_for;
use crate::linux::owner::Owner;

/// One owner's part of the cache, and who uses its entries.
struct OwnerCache {
    owner_name: String,
    owner: Owner,
    cache: Cache,
    /// The entries that this queue's jobs refer to, with the work folders of those jobs.
    users: BTreeMap<String, Vec<WorkFolder>>,
    /// The entries that an attempt on this node refers to.
    busy: BTreeSet<String>,
    /// The entries that the jobs of another queue refer to.
    foreign: BTreeSet<String>,
    evicted: BTreeSet<String>,
}

pub(super) fn evict(request: &Eviction, paths: &NodePaths, dry_run: bool, freed: &mut Freed) -> io::Result<()> {
    let mut caches = open_caches(request, paths)?;
    // Each entry comes with the index of its cache.
    let mut entries = Vec::new();
    for (index, OwnerCache { owner, cache, .. }) in caches.iter().enumerate() {
        entries.extend(owner.with_rights(|| cache.usage())?.into_iter().map(|entry| (index, entry)));
    }
    entries.sort_by_cached_key(|(index, entry)| (!caches[*index].is_unused(entry), entry.used_at));

    let mut total_size: u64 = entries.iter().map(|(_, entry)| entry.size).sum();
    for (index, entry) in entries {
        let cache = &mut caches[index];
        let is_over_limit = request.down_to.is_some_and(|limit| total_size > limit || limit == 0);
        if (cache.is_unused(&entry) || is_over_limit) && cache.evict(&entry, paths, dry_run)? {
            total_size -= entry.size;
            if !entry.is_in_store() {
                freed.cache += entry.size;
            }
        }
    }
    for OwnerCache { owner, cache, evicted, .. } in &caches {
        freed.cache += owner.with_rights(|| cache.sweep(evicted, dry_run))??;
        if !dry_run {
            owner.with_rights(|| cache.forget_removed_users())??;
        }
    }
    Ok(())
}

impl OwnerCache {
    /// `work_folders` has those of all of this queue's jobs, each with whether the job has an attempt on the node.
    fn open(
        path: PathBuf,
        owner_name: String,
        owner: Owner,
        work_folders: &BTreeMap<PathBuf, bool>,
        paths: &NodePaths,
    ) -> io::Result<Self> {
        let cache = Cache(path);
        let mut users = BTreeMap::<_, Vec<_>>::new();
        let mut busy = BTreeSet::new();
        let foreign = owner.with_rights(|| {
            for (folder, &is_busy) in work_folders {
                let work = WorkFolder(folder.clone());
                for entry in work.used_entries() {
                    if is_busy {
                        busy.insert(entry.clone());
                    }
                    users.entry(entry).or_default().push(work.clone());
                }
            }
            cache.used_outside(&paths.outputs)
        })?;
        Ok(Self { owner_name, owner, cache, users, busy, foreign, evicted: BTreeSet::new() })
    }

    fn is_unused(&self, entry: &EntryUsage) -> bool {
        !entry.is_kept_when_unused() && !self.users.contains_key(&entry.name)
    }

    /// Returns whether the entry was removed, or in a dry run would be.
    fn evict(&mut self, entry: &EntryUsage, paths: &NodePaths, dry_run: bool) -> io::Result<bool> {
        if entry.is_in_use || self.busy.contains(&entry.name) {
            return Ok(false);
        }
        let users = self.users.remove(&entry.name).unwrap_or_default();
        let is_shared = self.foreign.contains(&entry.name);
        let is_removed = if dry_run {
            !is_shared
        } else {
            self.owner.with_rights(|| self.cache.evict(entry, &users, is_shared, paths.seen_at))??
        };
        if !is_removed {
            return Ok(false);
        }
        if !dry_run && let Some(image) = &entry.image {
            let mut remove = podman_for(&self.owner_name, &paths.tools, String::new()).command(&["rmi", "--", image]);
            // The image's owner may have removed it already, or built another image on it.
            let _ = output_text(self.owner.apply_to(&mut remove));
        }
        self.evicted.insert(entry.name.clone());
        Ok(true)
    }
}

fn open_caches(request: &Eviction, paths: &NodePaths) -> io::Result<Vec<OwnerCache>> {
    let mut work_folders = BTreeMap::new();
    for path in disk::children(&paths.outputs) {
        if path.extension().is_some_and(|extension| extension == WorkFolder::EXTENSION) {
            work_folders.insert(path, false);
        }
    }
    // In a dry run, the folders of the jobs that are being pruned are still there.
    for output_dir in &request.gone {
        work_folders.remove(&WorkFolder::beside(output_dir).0);
    }
    for output_dir in &paths.busy {
        work_folders.insert(WorkFolder::beside(output_dir).0, true);
    }

    let mut caches = Vec::new();
    for path in disk::children(&paths.cache) {
        if request.owner.as_ref().is_some_and(|owner| !path.ends_with(disk::owner_folder_name(owner))) {
            continue;
        }
        let owner_name = disk::owner_of(&path);
        let Ok(owner) = Owner::find(&owner_name) else { continue };
        caches.push(OwnerCache::open(path, owner_name, owner, &work_folders, paths)?);
    }
    Ok(caches)
}
