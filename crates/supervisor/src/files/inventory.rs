//! Listing and hashing what a job has written. That can take minutes, so it comes after its GPUs have been handed on.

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

use super::evidence::Author;
use super::job_files::{JobFiles, MatchedFile};
use super::walk::{FileVersion, ctime_ms, files_under};
use crate::resume::CarriedFiles;

pub(crate) struct FoundFile {
    pub(crate) metadata: Metadata,
    /// Set if the file matches the job's `expect`.
    pub(crate) is_expected: bool,
}

/// Lets another thread follow the hashing, and cancel it.
#[derive(Default)]
pub(crate) struct HashProgress {
    done: AtomicU64,
    total: AtomicU64,
    is_cancelled: AtomicBool,
}

#[derive(Debug, thiserror::Error)]
#[error("cancelled")]
struct HashingCancelled;

impl HashProgress {
    /// The bytes that have been hashed, and their total.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    pub(crate) fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    /// Hashes the smallest files first, so that a cancel leaves as few as possible without a hash.
    fn hash_all(&self, mut files: Vec<&mut Artifact>) {
        files.sort_by_key(|file| file.size);
        self.total.store(files.iter().map(|file| file.size).fold(0, u64::saturating_add), Relaxed);
        let hashes = in_parallel(&files, |file| self.hash(&file.path).ok());
        for (file, hash) in files.into_iter().zip(hashes) {
            file.sha256 = hash;
        }
    }

    fn hash(&self, path: &Path) -> io::Result<String> {
        // The file may have been replaced by a FIFO, which would otherwise wait for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let (digest, _length) = copy_hashed(file, self)?;
        Ok(digest.to_string())
    }
}

/// Counts the bytes that have been hashed, and fails after a cancel.
impl io::Write for &HashProgress {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.done.fetch_add(bytes.len() as u64, Relaxed);
        if self.is_cancelled() { Err(io::Error::other(HashingCancelled)) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct JobOutputs {
    found: BTreeMap<PathBuf, FoundFile>,
    /// Those of them that lie outside the job's own folders, where another job could write too.
    shared: BTreeMap<PathBuf, FileVersion>,
    /// The files that the job has written, and that someone else has written over.
    overwritten: BTreeSet<PathBuf>,
}

/// Returns the inventory, and the files for which that has no room.
///
/// A file that another job could write is hashed even without `with_hashes`, since only its hash can later tell whether it
/// is still this job's.
pub(crate) fn take(
    files: JobFiles,
    spec: &Spec,
    with_hashes: bool,
    progress: &HashProgress,
) -> (Inventory, Vec<Artifact>) {
    let JobOutputs { found, shared, mut overwritten } = find_outputs(files, spec);
    let total = found.len();
    let mut artifacts = to_artifacts(found);
    progress.hash_all(artifacts.iter_mut().filter(|file| with_hashes || shared.contains_key(&file.path)).collect());
    // After a cancel, some shared files have no hash.
    artifacts.retain(|file| file.sha256.is_some() || !shared.contains_key(&file.path));
    // The next job has the GPUs by now, and may have written to the same path while we were hashing.
    for (path, before) in shared {
        if path.metadata().is_ok_and(|now| FileVersion::of(&now) != before) {
            overwritten.insert(path);
        }
    }
    let unlisted = total - artifacts.len();
    artifacts.retain(|artifact| !overwritten.contains(&artifact.path));
    let (mut inventory, rest) = select(artifacts, unlisted);
    inventory.overwritten =
        overwritten.into_iter().filter(|path| path.to_str().is_some()).take(MAX_ARTIFACTS).collect();
    (inventory, rest)
}

fn find_outputs(mut files: JobFiles, spec: &Spec) -> JobOutputs {
    let mut outputs = JobOutputs::default();
    let in_code = if spec.is_frozen() { WorkFolder::beside(files.output_dir()).written() } else { Vec::new() };
    for (path, metadata) in files_under(files.output_dir()).into_iter().chain(in_code) {
        outputs.found.insert(path, FoundFile { metadata, is_expected: false });
    }
    let carried = spec.provenance.resume_of.map(|_| CarriedFiles::read(files.output_dir())).unwrap_or_default();
    let globs = spec.artifact.iter().map(|glob| (glob, false)).chain(spec.expect.iter().map(|glob| (glob, true)));
    for (glob, is_expected) in globs {
        files.read_evidence();
        let matches = if is_expected { files.matches(glob) } else { files.matches_or_deeper(glob) };
        for MatchedFile { path, metadata, author } in files.files_of(matches) {
            if matches!(author, Author::Overwritten(_)) {
                outputs.overwritten.insert(path);
            } else if author.is_job() {
                if !files.is_private(&path) {
                    outputs.shared.insert(path.clone(), FileVersion::of(&metadata));
                }
                let is_expected = is_expected && !carried.is_unchanged_copy(&path, &metadata);
                outputs.found.insert(path, FoundFile { metadata, is_expected });
            }
        }
    }
    outputs
}

/// Drops the files whose names are not UTF-8, which JSON cannot carry.
pub(crate) fn to_artifacts(found: BTreeMap<PathBuf, FoundFile>) -> Vec<Artifact> {
    let to_artifact = |(path, file): (PathBuf, FoundFile)| Artifact {
        path,
        size: file.metadata.len(),
        sha256: None,
        expected: file.is_expected,
        executable: file.metadata.mode() & 0o100 != 0,
    };
    found.into_iter().filter(|(path, _)| path.to_str().is_some()).map(to_artifact).collect()
}

/// Picks the files for the inventory, and returns the rest in their order. `unlisted` is the number of files that the
/// caller has dropped already.
///
/// Expected files come first. After them, each kind of file gets its share, so that pictures by the thousand do not crowd
/// out a model.
pub(crate) fn select(all: Vec<Artifact>, unlisted: usize) -> (Inventory, Vec<Artifact>) {
    let mut counts_by_kind = HashMap::<_, usize>::new();
    let mut ranks = Vec::with_capacity(all.len());
    for (index, file) in all.iter().enumerate() {
        let folder =
            file.path.parent().unwrap_or(&file.path).to_string_lossy().replace(|c: char| c.is_ascii_digit(), "");
        let count = counts_by_kind.entry((folder, file.path.extension().map(ToOwned::to_owned))).or_default();
        *count += 1;
        ranks.push((!file.expected, *count, index));
    }
    ranks.sort_unstable();
    let chosen: HashSet<_> = ranks.into_iter().take(MAX_ARTIFACTS).map(|(.., index)| index).collect();

    let mut files = Vec::new();
    let mut rest = Vec::new();
    for (index, file) in all.into_iter().enumerate() {
        if chosen.contains(&index) {
            files.push(file);
        } else {
            rest.push(file);
        }
    }
    files.sort_by_key(|artifact| !artifact.expected);
    let left_out = u32::try_from(rest.len() + unlisted).unwrap_or(u32::MAX);
    (Inventory { files, left_out, overwritten: Vec::new() }, rest)
}

/// Checks the inputs that a job reads where another job has left them. Each comes with the time at which it was recorded.
/// Returns a failure summary for the first that has changed.
pub(crate) fn find_changed_input(inputs: &[(Artifact, Timestamp)]) -> Option<String> {
    inputs.iter().find_map(|(record, recorded_at)| match is_as_recorded(record, *recorded_at) {
        Ok(true) => None,
        Ok(false) => Some(format!("{} has changed since its job ended", record.path.display())),
        Err(error) => Some(format!("cannot read {}: {error}", record.path.display())),
    })
}

/// A file that has not been touched since `recorded_at` need not be read.
fn is_as_recorded(record: &Artifact, recorded_at: Timestamp) -> io::Result<bool> {
    let metadata = record.path.metadata()?;
    // A folder of very many files has a single record, with the sum of their sizes.
    if metadata.is_dir() {
        let mut files = files_under(&record.path);
        files.retain(|(path, _)| *path != record.path.join(manifest::MANIFEST_FILE));
        let are_all_older = files.iter().all(|(_, file)| (file.mtime() * 1000).min(ctime_ms(file)) <= recorded_at.0);
        return Ok(are_all_older && files.iter().map(|(_, file)| file.len()).sum::<u64>() == record.size);
    }
    if metadata.len() != record.size {
        return Ok(false);
    }
    if ctime_ms(&metadata) <= recorded_at.0 {
        return Ok(true);
    }
    match &record.sha256 {
        Some(recorded) => Ok(hash_file(&record.path)?.to_string() == *recorded),
        None => Ok(false),
    }
}
