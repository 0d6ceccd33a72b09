//! Choosing the checkpoint to resume from: the newest one that is complete, and that the job itself has written.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use trainyard_content::Hasher;
use trainyard_model::{Duration, Timestamp};
use trainyard_project::record::is_weights;

use super::evidence::Author;
use super::integrity;
use super::job_files::{JobFiles, MatchedFile};
use super::walk::files_under;

/// This many bytes from each end of a file are enough to tell it from another. A zip ends in the checksums of its content.
const ID_SAMPLE_SIZE: u64 = 256 << 10;
/// A checkpoint folder is compared with this many earlier ones, since the last may have been cut short at the same point.
const MAX_COMPARED_CHECKPOINTS: usize = 3;

/// Two files that are written within this time may belong to one save, with a validation in between.
const SAME_SAVE: Duration = Duration::from_secs(10 * 60);

/// A file or a folder that matches the job's `checkpoint`.
pub(crate) struct Checkpoint {
    pub(crate) path: PathBuf,
    /// At least one file. The newest is last.
    files: Vec<(PathBuf, Metadata)>,
    author: Author,
    /// The index of the earlier attempt that wrote it.
    pub(crate) attempt: Option<usize>,
}

pub(crate) struct ResumeChoice {
    pub(crate) checkpoint: Option<Checkpoint>,
    /// If a newer checkpoint was rejected, this names it and says why.
    pub(crate) rejection: Option<String>,
}

/// A checkpoint as it is at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CheckpointVersion {
    pub(crate) path: PathBuf,
    pub(crate) written_at: (i64, i64),
    /// The length of all of its files.
    pub(crate) length: u64,
    pub(crate) is_whole: bool,
    /// The latest mtime of the weights beside it, since `best.pt` may follow `last.pt` without matching the glob.
    pub(crate) others_written_at: Option<(i64, i64)>,
}

/// Returns the newest checkpoint, if this attempt has written it and it is not the `known` one.
pub(crate) fn newer_version(
    files: &JobFiles,
    glob: &str,
    known: Option<&CheckpointVersion>,
) -> Option<CheckpointVersion> {
    let (own, _) = find_own_and_others(files, glob);
    let newest = own.first().filter(|newest| newest.is_new(files))?;
    let written_at = newest.written_at();
    let length = newest.files.iter().map(|(_, metadata)| metadata.len()).sum();
    if known.is_some_and(|known| known.path == newest.path && known.written_at == written_at && known.length == length)
    {
        return None;
    }
    let beside = newest.path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let others =
        beside.filter(|it| is_weights(&it.path()) || integrity::is_temporary(&it.file_name().to_string_lossy()));
    Some(CheckpointVersion {
        path: newest.path.clone(),
        written_at,
        length,
        is_whole: newest.why_unusable(glob, &own[1..]).is_none(),
        others_written_at: others.filter_map(|it| it.metadata().ok()).map(|it| (it.mtime(), it.mtime_nsec())).max(),
    })
}

/// `failed_resumes` has the checkpoints from which an attempt has died at once, each with that attempt's start.
pub(crate) fn choose(files: &JobFiles, glob: &str, failed_resumes: &[(PathBuf, Timestamp)]) -> ResumeChoice {
    let (mut own, others) = find_own_and_others(files, glob);
    put_last_before_best(&mut own);
    let (index, rejection) = newest_usable(&own, glob, failed_resumes);
    let checkpoint = index.map(|index| own.swap_remove(index));
    let rejection = rejection.or_else(|| foreign_rejection(&others, checkpoint.as_ref()));
    ResumeChoice { checkpoint, rejection }
}

/// Names a checkpoint among `others` that would have been chosen, had it clearly been the job's own.
pub(crate) fn foreign_rejection(others: &[Checkpoint], chosen: Option<&Checkpoint>) -> Option<String> {
    let chosen_at = chosen.map(Checkpoint::written_at);
    let would_have_been_better = |other: &&Checkpoint| match other.author {
        Author::Overwritten(_) => chosen_at.is_none_or(|chosen_at| other.written_at() > chosen_at),
        Author::Unknown(_) => chosen_at.is_none(),
        _ => false,
    };
    others.iter().find(would_have_been_better).map(|other| format!("{} {}", other.path.display(), other.author))
}

pub(crate) fn sort_newest_first(checkpoints: &mut [Checkpoint]) {
    // Within one clock tick the longer name wins, so that `step-10` is later than `step-9`.
    checkpoints.sort_by_cached_key(|checkpoint| {
        std::cmp::Reverse((checkpoint.written_at(), checkpoint.path.as_os_str().len(), checkpoint.path.clone()))
    });
}

/// `best.pt` is often written just after `last.pt`, and may hold only the weights.
fn put_last_before_best(own: &mut [Checkpoint]) {
    let is_named = |checkpoint: &Checkpoint, words: &[&str]| {
        let name = checkpoint.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        words.iter().any(|word| name.contains(word))
    };
    if let [newest, previous, ..] = own
        && is_named(newest, &["best"])
        && is_named(previous, &["last", "latest"])
        && newest.path.parent() == previous.path.parent()
        && newest.saved_at() <= previous.saved_at() + SAME_SAVE
    {
        std::mem::swap(newest, previous);
    }
}

/// Returns the job's own checkpoints, and the rest. Both have the newest first.
pub(crate) fn find_own_and_others(files: &JobFiles, glob: &str) -> (Vec<Checkpoint>, Vec<Checkpoint>) {
    let load = |paths: BTreeSet<_>| paths.into_iter().filter_map(|path| Checkpoint::load(path, files));
    let direct = files.matches(glob);
    let mut all: Vec<_> = load(direct.clone()).collect();
    if files.has_trainer || !all.iter().any(|checkpoint| checkpoint.author.is_job()) {
        all.extend(load(&files.matches_at_any_depth(glob) - &direct));
    }
    sort_newest_first(&mut all);
    // If the journal shows the trainer's saves, then any checkpoint that it does not show is someone else's.
    let has_evidence = all.iter().any(|checkpoint| checkpoint.author == Author::Job);
    let own_author = if has_evidence { Author::Job } else { Author::Presumed };
    all.into_iter().partition(|checkpoint| checkpoint.author == own_author)
}

/// Returns an index into `own`, and, unless that is the newest, why the newest was rejected.
fn newest_usable(
    own: &[Checkpoint],
    glob: &str,
    failed_resumes: &[(PathBuf, Timestamp)],
) -> (Option<usize>, Option<String>) {
    let mut rejections = Vec::new();
    let mut complete = Vec::new();
    for (index, checkpoint) in own.iter().enumerate() {
        if let Some(defect) = checkpoint.why_unusable(glob, &own[index + 1..]) {
            rejections.push(defect);
            continue;
        }
        let failures = checkpoint.count_failures(failed_resumes);
        complete.push((failures, index));
        if failures == 0 {
            break;
        }
        rejections.push(format!("a resume from {} died at once", checkpoint.path.display()));
    }
    // Starting from scratch could overwrite all that the job has, so even a checkpoint that has failed is better than none.
    let chosen = complete.into_iter().min().map(|(_, index)| index);
    let rejection = if chosen == Some(0) { None } else { rejections.into_iter().next() };
    (chosen, rejection)
}

impl Checkpoint {
    /// Returns `None` if there is no file at or under `path`.
    fn load(path: PathBuf, job: &JobFiles) -> Option<Self> {
        let mut files: Vec<_> = files_under(&path)
            .into_iter()
            .map(|(path, metadata)| MatchedFile { author: job.author(&path, &metadata), path, metadata })
            .collect();
        files.sort_by_key(|file| (file.metadata.mtime(), file.metadata.mtime_nsec()));
        let has_own_file = files.iter().any(|file| file.author == Author::Job);
        if has_own_file {
            // A note or a score that someone else has put there does no harm. Their weights would be loaded, though.
            files.retain(|file| matches!(file.author, Author::Job | Author::Overwritten(_)) || is_weights(&file.path));
        }
        let newest = files.last()?;
        let overwritten = files.iter().map(|file| file.author).find(|author| matches!(author, Author::Overwritten(_)));
        let author = match overwritten {
            Some(overwritten) if has_own_file => overwritten,
            None if has_own_file && newest.author != Author::Job => Author::Overwritten(None),
            _ => newest.author,
        };
        let attempt = job.attempt_of(&newest.metadata);
        Some(Self { path, files: files.into_iter().map(|file| (file.path, file.metadata)).collect(), author, attempt })
    }

    /// A copy of one of the job's own checkpoints, without the `foreign` files in it. Returns `None` if it has no other.
    pub(crate) fn of_copy(path: PathBuf, foreign: &[PathBuf], attempt: Option<usize>) -> Option<Self> {
        let mut files = files_under(&path);
        files.retain(|(file, _)| !foreign.contains(file));
        files.sort_by_key(|(_, metadata)| (metadata.mtime(), metadata.mtime_nsec()));
        (!files.is_empty()).then_some(Self { path, files, author: Author::Job, attempt })
    }

    /// The files that someone else has put into its folder, by their paths from there.
    pub(crate) fn foreign_files(&self) -> Vec<PathBuf> {
        let own: BTreeSet<_> = self.files.iter().map(|(path, _)| path).collect();
        let foreign = files_under(&self.path).into_iter().filter(|(path, _)| !own.contains(path));
        foreign.filter_map(|(path, _)| Some(path.strip_prefix(&self.path).ok()?.to_owned())).collect()
    }

    /// The mtime of its newest file, in seconds and nanoseconds.
    pub(crate) fn written_at(&self) -> (i64, i64) {
        self.files.last().map_or((0, 0), |(_, metadata)| (metadata.mtime(), metadata.mtime_nsec()))
    }

    /// Whether the current attempt has written this checkpoint.
    pub(crate) fn is_new(&self, files: &JobFiles) -> bool {
        self.files.last().is_some_and(|(path, metadata)| files.is_new(path, metadata))
    }

    /// Failures from before the checkpoint was last saved do not count.
    fn count_failures(&self, failed_resumes: &[(PathBuf, Timestamp)]) -> usize {
        failed_resumes.iter().filter(|(path, began)| *path == self.path && self.saved_at() <= *began).count()
    }

    pub(crate) fn saved_at(&self) -> Timestamp {
        let (seconds, nanos) = self.written_at();
        Timestamp(seconds * 1000 + nanos / 1_000_000)
    }

    /// `older` has the job's earlier checkpoints, the newest first.
    pub(crate) fn why_unusable(&self, glob: &str, older: &[Self]) -> Option<String> {
        self.temporary_name(glob).or_else(|| self.defect()).or_else(|| self.missing_file(older))
    }

    /// A temporary name is a defect, unless `glob` itself asks for such a name.
    fn temporary_name(&self, glob: &str) -> Option<String> {
        let is_temporary = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            integrity::is_temporary(&name) || path.parent().is_some_and(is_temporary_checkpoint_folder)
        };
        (is_temporary(&self.path) && !is_temporary(glob.as_ref()))
            .then(|| format!("{} still has a temporary name", self.path.display()))
    }

    fn defect(&self) -> Option<String> {
        if self.files.iter().all(|(_, metadata)| metadata.len() == 0) {
            return Some(format!("{} is empty", self.path.display()));
        }
        if let Some(defect) = integrity::folder_defect(&self.path) {
            return Some(format!("{} {defect}", self.path.display()));
        }
        self.files.iter().find_map(|(path, _)| Some(format!("{} {}", path.display(), integrity::file_defect(path)?)))
    }

    /// Looks for a file that this folder lacks although an earlier, complete one has it. `older` has the newest first.
    fn missing_file(&self, older: &[Self]) -> Option<String> {
        let is_alike = |other: &&Self| other.path.is_dir() && without_digits(&other.path) == without_digits(&self.path);
        let comparable = older.iter().filter(is_alike).filter(|other| other.defect().is_none());
        let mut successor: Option<&Self> = None;
        for earlier in comparable.take(MAX_COMPARED_CHECKPOINTS) {
            // If the same attempt went on after a save, that save was finished, and the trainer may simply have begun to
            // save fewer files. But a checkpoint that lacks the optimizer is never one to resume from.
            let is_successor_finished = successor.is_some_and(|successor| successor.attempt == self.attempt);
            if let Some(missing) = self.files_only_in(earlier).find(|path| !is_successor_finished || is_optimizer(path))
            {
                return Some(format!(
                    "{} lacks {}, which {} has",
                    self.path.display(),
                    missing.display(),
                    earlier.path.display()
                ));
            }
            successor = Some(earlier);
        }
        None
    }

    /// One example for each kind of file of which `other` has more than this checkpoint.
    fn files_only_in<'a>(&self, other: &'a Self) -> impl Iterator<Item = &'a Path> {
        let own = self.files_by_kind();
        other.files_by_kind().into_iter().filter_map(move |(kind, paths)| {
            if own.get(&kind).map_or(0, Vec::len) >= paths.len() {
                return None;
            }
            paths.iter().find(|path| !self.path.join(path).exists()).or(paths.first()).copied()
        })
    }

    /// The relative paths of the files that are not empty, grouped by those paths without their digits.
    fn files_by_kind(&self) -> BTreeMap<String, Vec<&Path>> {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        let non_empty = self.files.iter().filter(|(_, metadata)| metadata.len() > 0);
        for path in non_empty.filter_map(|(path, _)| path.strip_prefix(&self.path).ok()) {
            let is_hidden = path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
            // Orbax and others name their chunks by hashes, and their number varies.
            let is_chunk = path.extension().is_none() && path.components().count() > 1;
            if !is_hidden && !is_chunk {
                kinds.entry(without_digits(path)).or_default().push(path);
            }
        }
        kinds
    }

    /// Two checkpoints have the same id only if they have the same paths and, judging by samples, the same bytes.
    pub(crate) fn id(&self) -> String {
        let mut hasher = Hasher::default();
        let lengths: BTreeMap<_, _> = self.files.iter().map(|(path, metadata)| (path, metadata.len())).collect();
        for (path, length) in lengths {
            hasher.update(format!("{} {length}", path.display()).as_bytes());
            let mut sample = vec![0; usize::try_from(length.min(ID_SAMPLE_SIZE)).unwrap_or(0)];
            for offset in [0, length.saturating_sub(ID_SAMPLE_SIZE)] {
                if File::open(path).and_then(|file| file.read_exact_at(&mut sample, offset)).is_ok() {
                    hasher.update(&sample);
                }
            }
        }
        format!("{:.16}", hasher.finish())
    }
}

fn is_optimizer(path: &Path) -> bool {
    path.to_string_lossy().contains("optim")
}

/// This is true for `tmp-checkpoint-5`, but not for a plain `tmp`, which holds whatever its user has put there.
fn is_temporary_checkpoint_folder(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    integrity::is_temporary(&name) && ["checkpoint", "ckpt"].iter().any(|word| name.contains(word))
}

/// The digits in a path count steps, ranks and shards, so paths that differ only in those are of one kind.
pub(crate) fn without_digits(path: &Path) -> String {
    path.to_string_lossy().replace(|c: char| c.is_ascii_digit(), "")
}
