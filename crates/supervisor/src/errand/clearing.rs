//! The node's part of `prune`. Whatever is an owner's is removed with that owner's rights.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::disk;
use trainyard_formats::manifest::files_to_keep;
use trainyard_model::prune::{Clearing, Eviction, Freed, Litter, Part, Pruned};
use trainyard_model::{Warning, WarningKind};
use trainyard_staging::{Cache, EntryUsage, WorkFolder};

use super::Places;
use crate::launch::container;
use crate::linux::owner::Owner;

/// `jobs` in its answer are those whose litter is gone.
pub(crate) fn clear(Clearing { litter, cache, dry_run }: &Clearing, places: &Places) -> Pruned {
    let mut pruned = Pruned::default();
    for litter in litter {
        match clear_litter(litter, places, *dry_run, &mut pruned.freed) {
            Ok(()) => pruned.jobs.push(litter.job),
            Err(error) => pruned.warnings.push(Warning::new(WarningKind::Left, format!("job {}: {error}", litter.job))),
        }
    }
    if let Some(Err(error)) = cache.as_ref().map(|eviction| evict(eviction, places, *dry_run, &mut pruned.freed)) {
        pruned.warnings.push(Warning::new(WarningKind::Left, format!("the cache: {error}")));
    }
    pruned
}

fn clear_litter(litter: &Litter, places: &Places, dry_run: bool, freed: &mut Freed) -> io::Result<()> {
    for attempt in litter.attempts.iter().filter(|_| litter.has(Part::Logs)) {
        freed.logs += disk::clear_but(&places.logs.join(attempt.to_string()), files_to_keep(litter), dry_run)?;
    }
    let wanted = litter.has(Part::Work) || litter.has(Part::Outputs);
    for folder in litter.output_dirs.iter().filter(|_| wanted) {
        let work = WorkFolder::beside(folder);
        if !folder.exists() && !work.0.exists() {
            continue;
        }
        if folder.parent() != Some(&places.outputs) || folder.ends_with("..") {
            return Err(io::Error::other(format!(
                "{} is not in the node's present folder of outputs",
                folder.display()
            )));
        }
        let owner = Owner::find(&litter.owner).map_err(io::Error::other)?;
        if litter.has(Part::Outputs) {
            // A rootless container may have given files to its other users, whom only podman can act for.
            let clear = |folder: &Path| {
                owner.clear(folder, dry_run).or_else(|error| {
                    let mut reclaim =
                        container::engine(&litter.owner, &places.tools, String::new()).command(&["unshare"]);
                    trainyard_project::tools::output_text(
                        owner.equip(reclaim.args(["chown", "-hR", "0:0"]).arg(folder)),
                    )
                    .map_err(|_| error)?;
                    owner.clear(folder, dry_run)
                })
            };
            freed.outputs += clear(folder)?;
            freed.work += clear(&work.0)?;
        } else {
            freed.work += owner.act(|| work.remove_code(dry_run))??;
        }
    }
    Ok(())
}

/// One owner's part of the cache.
struct Share {
    name: String,
    owner: Owner,
    cache: Cache,
    /// The entries that this queue's jobs refer to, with the folders of those jobs.
    used: BTreeMap<String, Vec<WorkFolder>>,
    /// Those that one of its attempts does.
    busy: BTreeSet<String>,
    /// Those that the jobs of another queue with this cache do.
    foreign: BTreeSet<String>,
    gone: BTreeSet<String>,
}

fn evict(eviction: &Eviction, places: &Places, dry_run: bool, freed: &mut Freed) -> io::Result<()> {
    let mut shares = shares(eviction, places)?;
    let mut items: Vec<(usize, EntryUsage)> = Vec::new();
    for (at, Share { owner, cache, .. }) in shares.iter().enumerate() {
        items.extend(owner.act(|| cache.usage())?.into_iter().map(|item| (at, item)));
    }
    let is_unused = |shares: &[Share], at: usize, item: &EntryUsage| {
        !item.is_kept_when_unused() && !shares[at].used.contains_key(&item.name)
    };
    items.sort_by_cached_key(|(at, item)| (!is_unused(&shares, *at, item), item.used_at));

    let mut left: u64 = items.iter().map(|(_, item)| item.size).sum();
    for (at, item) in items {
        let is_due = is_unused(&shares, at, &item) || eviction.down_to.is_some_and(|most| left > most || most == 0);
        let Share { name, owner, cache, used, busy, foreign, gone } = &mut shares[at];
        if !is_due || item.is_in_use || busy.contains(&item.name) {
            continue;
        }
        let (users, is_shared) = (used.remove(&item.name).unwrap_or_default(), foreign.contains(&item.name));
        let goes = if dry_run {
            !is_shared
        } else {
            owner.act(|| cache.evict(&item, &users, is_shared, places.seen_at))??
        };
        if !goes {
            continue;
        }
        if let Some(image) = item.image.as_ref().filter(|_| !dry_run) {
            let mut remove = container::engine(name, &places.tools, String::new()).command(&["rmi", "--", image]);
            // Its owner may have removed it, or built on it.
            let _ = trainyard_project::tools::output_text(owner.equip(&mut remove));
        }
        left -= item.size;
        freed.cache += if item.is_in_store() { 0 } else { item.size };
        gone.insert(item.name);
    }
    for Share { owner, cache, gone, .. } in &shares {
        freed.cache += owner.act(|| cache.sweep(gone, dry_run))??;
        if !dry_run {
            owner.act(|| cache.forget_removed_users())??;
        }
    }
    Ok(())
}

fn shares(eviction: &Eviction, places: &Places) -> io::Result<Vec<Share>> {
    let is_work = |path: &PathBuf| path.extension().is_some_and(|it| it == WorkFolder::EXTENSION);
    let mut folders: BTreeMap<_, _> =
        disk::children(&places.outputs).into_iter().filter(is_work).map(|it| (it, false)).collect();
    for folder in &eviction.gone {
        folders.remove(&WorkFolder::beside(folder).0);
    }
    folders.extend(places.busy.iter().map(|folder| (WorkFolder::beside(folder).0, true)));

    let is_wanted = |path: &Path| eviction.owner.as_ref().is_none_or(|owner| path.ends_with(disk::name_for(owner)));
    let mut shares = Vec::new();
    for path in disk::children(&places.cache).into_iter().filter(|path| is_wanted(path)) {
        let name = disk::owner_of(&path);
        let Ok(owner) = Owner::find(&name) else { continue };
        let (cache, mut used, mut busy) = (Cache(path), BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        let foreign = owner.act(|| {
            for (folder, &is_busy) in &folders {
                let work = WorkFolder(folder.clone());
                for entry in work.used_entries() {
                    if is_busy {
                        busy.insert(entry.clone());
                    }
                    used.entry(entry).or_default().push(work.clone());
                }
            }
            cache.used_outside(&places.outputs)
        })?;
        shares.push(Share { name, owner, cache, used, busy, foreign, gone: BTreeSet::new() });
    }
    Ok(shares)
}
