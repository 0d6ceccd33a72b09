//! Listing and hashing what a job wrote. It can take minutes, so it comes after the GPUs have been handed on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use trainyard_content::{copy_hashed, hash_file, in_parallel};
use trainyard_formats::artifact::Inventory;
use trainyard_formats::manifest;
use trainyard_model::Timestamp;
use trainyard_model::artifact::{Artifact, MAX_ARTIFACTS};
use trainyard_model::spec::Spec;
use trainyard_staging::WorkFolder;

use super::{Author, JobFiles, Match, files_under, version};

/// How far the hashing is, for another thread. That may also end it.
#[derive(Default)]
pub(crate) struct Hashing {
    done: AtomicU64,
    total: AtomicU64,
    is_cancelled: AtomicBool,
}

impl Hashing {
    /// Those that are done, and all.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    /// Says whether it has been cancelled.
    pub(crate) fn cancel_if(&self, is_cancelled: bool) -> bool {
        self.is_cancelled.fetch_or(is_cancelled, Relaxed) || is_cancelled
    }

    /// The smallest first, so that a cancel costs the fewest their hashes.
    fn hash_all(&self, mut files: Vec<&mut Artifact>) {
        files.sort_by_key(|file| file.size);
        self.total.store(files.iter().map(|file| file.size).fold(0, u64::saturating_add), Relaxed);
        let hashes = in_parallel(&files, |file| self.hash(&file.path).ok());
        files.into_iter().zip(hashes).for_each(|(file, hash)| file.sha256 = hash);
    }

    fn hash(&self, path: &Path) -> io::Result<String> {
        // It may have been replaced by a FIFO, which would wait for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        Ok(copy_hashed(file, self)?.0.to_string())
    }
}

/// Counts the bytes that have been hashed.
impl io::Write for &Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.done.fetch_add(bytes.len() as u64, Relaxed);
        if self.is_cancelled.load(Relaxed) { Err(io::Error::other("cancelled")) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Files that another job could write are hashed even without `with_hashes`, since nothing else tells them from its.
/// Also gives the files that the inventory leaves out.
pub(crate) fn take(
    mut files: JobFiles,
    spec: &Spec,
    with_hashes: bool,
    hashing: &Hashing,
) -> (Inventory, Vec<Artifact>) {
    let frozen = if spec.is_frozen() { WorkFolder::beside(files.output_dir()).written() } else { Vec::new() };
    let private = files_under(files.output_dir()).into_iter().chain(frozen);
    let mut found: BTreeMap<_, _> = private.map(|(path, file)| (path, (file, false))).collect();
    let (mut exposed, mut overwritten) = (BTreeMap::new(), BTreeSet::new());
    let globs = spec.artifact.iter().map(|glob| (glob, false)).chain(spec.expect.iter().map(|glob| (glob, true)));
    for (glob, is_expected) in globs {
        files.read_evidence();
        let matches = if is_expected { files.matches(glob) } else { files.matches_or_deeper(glob) };
        for Match { path, file, author } in files.files_of(matches) {
            if matches!(author, Author::Overwritten(_)) {
                overwritten.insert(path);
            } else if author.is_job() {
                if !files.is_private(&path) {
                    exposed.insert(path.clone(), version(&file));
                }
                found.insert(path, (file, is_expected));
            }
        }
    }

    let total = found.len();
    let mut all = artifacts(found);
    hashing.hash_all(all.iter_mut().filter(|file| with_hashes || exposed.contains_key(&file.path)).collect());
    // After a cancel, nothing would tell these from another job's.
    all.retain(|file| file.sha256.is_some() || !exposed.contains_key(&file.path));
    // The next job has its GPUs by now, and may have written to the same path.
    let changed =
        exposed.into_iter().filter(|(path, before)| path.metadata().is_ok_and(|now| version(&now) != *before));
    overwritten.extend(changed.map(|(path, _)| path));
    let nameless = total - all.len();
    all.retain(|artifact| !overwritten.contains(&artifact.path));
    let (mut inventory, rest) = split(all, nameless);
    inventory.overwritten =
        overwritten.into_iter().filter(|path| path.to_str().is_some()).take(MAX_ARTIFACTS).collect();
    (inventory, rest)
}

/// `found` has each file, and whether it was expected. Those whose names are not UTF-8 cannot be given.
pub(crate) fn artifacts(found: BTreeMap<PathBuf, (Metadata, bool)>) -> Vec<Artifact> {
    let nameable = found.into_iter().filter(|(path, _)| path.to_str().is_some());
    let artifact = |(path, (file, expected)): (PathBuf, (Metadata, bool))| Artifact {
        path,
        size: file.len(),
        sha256: None,
        expected,
        executable: file.mode() & 0o100 != 0,
    };
    nameable.map(artifact).collect()
}

/// Each kind of file gets its share of the inventory, so that pictures by the thousand do not crowd out a model. The
/// rest stay in the order of their paths.
pub(crate) fn split(all: Vec<Artifact>, nameless: usize) -> (Inventory, Vec<Artifact>) {
    let mut counts = HashMap::<_, usize>::new();
    let mut rank = |file: &Artifact| {
        let folder =
            file.path.parent().unwrap_or(&file.path).to_string_lossy().replace(|c: char| c.is_ascii_digit(), "");
        let count = counts.entry((folder, file.path.extension().map(ToOwned::to_owned))).or_default();
        *count += 1;
        (!file.expected, *count)
    };
    let mut ranks: Vec<_> = all.iter().enumerate().map(|(at, file)| (rank(file), at)).collect();
    ranks.sort_unstable();
    let chosen: HashSet<_> = ranks.into_iter().take(MAX_ARTIFACTS).map(|(_, at)| at).collect();
    let (mut files, mut rest) = (Vec::new(), Vec::new());
    for (at, file) in all.into_iter().enumerate() {
        if chosen.contains(&at) { &mut files } else { &mut rest }.push(file);
    }
    files.sort_by_key(|artifact| !artifact.expected);
    let left_out = u32::try_from(rest.len() + nameless).unwrap_or(u32::MAX);
    (Inventory { files, left_out, overwritten: Vec::new() }, rest)
}

/// How a file differs from its record. One that has not been touched since `recorded_at` need not be read.
///
/// A folder of very many files has one record, with the sum of their sizes.
pub(crate) fn change_to(record: &Artifact, recorded_at: Timestamp) -> Option<String> {
    let is_same = |file: Metadata| {
        if file.is_dir() {
            let mut files = files_under(&record.path);
            files.retain(|(path, _)| *path != record.path.join(manifest::FILE));
            let is_older =
                |(_, file): &(_, Metadata)| (file.mtime() * 1000).min(super::changed_at(file)) <= recorded_at.0;
            return Ok(files.iter().all(is_older) && files.iter().map(|(_, it)| it.len()).sum::<u64>() == record.size);
        }
        let is_untouched = super::changed_at(&file) <= recorded_at.0;
        let has_its_hash = || hash_file(&record.path).map(|hash| record.sha256 == Some(hash.to_string()));
        io::Result::Ok(file.len() == record.size && (is_untouched || (record.sha256.is_some() && has_its_hash()?)))
    };
    match record.path.metadata().and_then(is_same) {
        Ok(is_same) => (!is_same).then(|| format!("{} has changed since its job ended", record.path.display())),
        Err(error) => Some(format!("cannot read {}: {error}", record.path.display())),
    }
}
