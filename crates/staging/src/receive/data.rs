//! A data set is kept as its files, which all jobs share. Fetching, resuming and repairing it are one thing: making
//! what is there into what should be.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use trainyard_content::{Entry, Fingerprint, Seal, cannot, disk, pack};
use trainyard_model::content::{DataName, Digest};
use trainyard_model::{WarningKind, some_of};

use super::{Supply, Target, lay_out};
use crate::cache::{Slot, is_entered};
use crate::{Order, news};

pub(super) fn provide(supply: &mut Supply<'_>, name: &DataName) -> io::Result<()> {
    let Order { work, cache, .. } = supply.order;
    let slot = cache.take(&format!("data-{}", supply.tree), Some(supply.reporter))?;
    work.note_use(&slot)?;
    let is_whole = slot.is_sealed() && slot.files().is_dir();
    supply.reporter.found(is_whole)?;
    if !is_whole {
        make_whole(supply, &slot)?;
    }
    let (link, files) = (work.data().join(&name.0), slot.path.join(slot.files().read_link()?));
    fs::create_dir_all(work.data()).and_then(|()| point(&link, &files))
}

fn point(link: &Path, target: &Path) -> io::Result<()> {
    disk::remove(link).and_then(|()| std::os::unix::fs::symlink(target, link)).map_err(cannot("create", link))
}

/// Gives the copy to put right. One that a job is using is left to it, with whatever it writes there, and the next
/// begins with hard links to the files that it has not touched.
fn choose_copy(slot: &Slot, before: Option<&Seal>) -> io::Result<PathBuf> {
    let latest = slot.files().read_link().ok().and_then(|name| name.to_str()?.parse::<u64>().ok()).unwrap_or(0);
    let copy = |number: u64| slot.path.join(number.to_string());
    let number = latest + u64::from(is_entered(&copy(latest)));
    let is_copy = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().parse::<u64>().is_ok());
    let mut spent =
        disk::children(&slot.path).into_iter().filter(|it| is_copy(it) && *it != copy(latest) && !is_entered(it));
    let root = copy(number);
    spent.try_for_each(|path| disk::remove(&path))?;
    if !root.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        disk::remove(&root).and_then(|()| fs::create_dir(&root))?;
    }
    if number != latest {
        disk::walk(&copy(latest), |path, now| {
            let inside = path.strip_prefix(copy(latest)).unwrap_or(path);
            let is_untouched = now.is_file() && before.is_some_and(|seal| seal.vouches(inside, now).is_some());
            let to = root.join(inside);
            let _ = is_untouched
                .then(|| fs::create_dir_all(to.parent().unwrap_or(&root)).and_then(|()| fs::hard_link(path, to)));
            Ok(true)
        })?;
    }
    point(&slot.files(), number.to_string().as_ref()).and_then(|()| disk::open_up(&root)).map(|()| root)
}

fn make_whole(supply: &mut Supply<'_>, slot: &Slot) -> io::Result<()> {
    let (entries, before) = (supply.entries()?, slot.last_seal());
    let last = slot.files().canonicalize().ok().filter(|_| before.is_some());
    let last = last.and_then(|root| survey(&root, before.as_ref()).ok());
    if let Some(altered) = last.as_ref().map(|it| crate::audit::departures(it, &entries)).filter(|it| !it.is_empty()) {
        let (what, paths) = (supply.what, some_of(&altered));
        news::warn(
            WarningKind::Repaired,
            format!("the node's copy of {what} had been altered, and was repaired: {paths}"),
        )?;
    }
    let root = choose_copy(slot, before.as_ref())?;
    let found = survey(&root, last.as_ref())?;
    let altered = crate::audit::departures(&found, &entries);
    altered.iter().try_for_each(|path| found.get(path).map_or(Ok(()), |_| disk::remove(&root.join(path))))?;

    let altered: HashSet<_> = altered.iter().map(PathBuf::as_path).collect();
    let lacking: Vec<_> = entries.iter().filter(|(path, _)| altered.contains(Path::new(path))).collect();
    let mut files: BTreeMap<Digest, Vec<Target<'_>>> = BTreeMap::new();
    lay_out(&root, lacking.iter().copied())?.into_iter().for_each(|it| files.entry(it.sha256).or_default().push(it));
    supply.wait_for_room(&root, files.values().flatten().map(|file| file.size).sum())?;
    borrow_from_others(supply, &root, &mut files)?;
    fetch(supply, &root, &files)?;

    disk::make_read_only(&root)?;
    let written: HashMap<_, _> = lacking.iter().map(|(path, it)| (Path::new(path), Fingerprint::from(it))).collect();
    let seal = Seal::take(&root, |path, now| written.get(path).copied().or_else(|| found.vouches(path, now)))?;
    // A job that still runs may be writing there. Without a seal, the next look before a start brings us back here.
    if crate::audit::departures(&seal, &entries).is_empty() { slot.seal(&seal) } else { Ok(()) }
}

fn survey(root: &Path, known: Option<&Seal>) -> io::Result<Seal> {
    Seal::take(root, |path, now| known?.vouches(path, now))
}

/// Another version of a data set has most of its files.
fn borrow_from_others(
    supply: &Supply<'_>,
    root: &Path,
    files: &mut BTreeMap<Digest, Vec<Target<'_>>>,
) -> io::Result<()> {
    let cache = &supply.order.cache;
    for other in
        cache.names().filter_map(|name| name.strip_prefix("data-")?.parse().ok()).filter(|&it| it != supply.tree)
    {
        let (folder, mut sources) = (cache.data(other).1, HashMap::new());
        // It may be half there, or on its way out.
        let _ = supply.store.walk(other, &mut |path, entry| {
            let wanted = entry.object().filter(|it| matches!(entry, Entry::File { .. }) && files.contains_key(it));
            sources.extend(wanted.map(|digest| (digest, folder.join(path))));
            Ok(!files.is_empty())
        });
        for (digest, source) in sources {
            let targets = files.get(&digest).map(Vec::as_slice).unwrap_or_default();
            match copy_to(&source, root, targets) {
                Ok(()) => drop(files.remove(&digest)),
                Err(_) => targets.iter().try_for_each(|file| disk::remove(&root.join(file.path)))?,
            }
        }
    }
    Ok(())
}

fn fetch(supply: &mut Supply<'_>, root: &Path, files: &BTreeMap<Digest, Vec<Target<'_>>>) -> io::Result<()> {
    let size = files.values().filter_map(|alike| Some(alike.first()?.size)).sum();
    supply.fetch(&files.keys().copied().collect::<Vec<_>>(), size, |pack| {
        let Some(object) = pack::next(pack)? else { return Ok(false) };
        let (first, twins) =
            files.get(&object.digest).and_then(|alike| alike.split_first()).ok_or(io::ErrorKind::InvalidData)?;
        let path = root.join(first.path);
        let file = File::options().write(true).create_new(true).mode(mode(first)).open(&path);
        file.and_then(|file| object.copy_to(file)).map_err(cannot("write", &path))?;
        copy_to(&path, root, twins).map(|()| true)
    })
}

fn copy_to(source: &Path, root: &Path, targets: &[Target<'_>]) -> io::Result<()> {
    targets.iter().try_for_each(|file| match disk::copy(source, &root.join(file.path), mode(file))? {
        found if found == file.sha256 => Ok(()),
        _ => Err(io::Error::other(format!("{} has been altered", source.display()))),
    })
}

fn mode(file: &Target<'_>) -> u32 {
    if file.executable { 0o555 } else { 0o444 }
}
