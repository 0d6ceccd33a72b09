//! Choosing the checkpoint to resume from: the newest that is whole and the job's own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::ptr;

use trainyard_content::Hasher;
use trainyard_model::Timestamp;
use trainyard_project::record::is_weights;

use super::evidence::Author;
use super::{JobFiles, files_under, integrity};

/// So many bytes from each end of a file tell it from another. A zip ends in the checksums of all that it holds.
const SAMPLE: u64 = 256 << 10;
/// A folder is held against so many before it, since those may have been cut short at the same point.
const MAX_COMPARED: usize = 3;

/// A file or a folder that matches the job's `checkpoint`.
pub(crate) struct Checkpoint {
    pub(crate) path: PathBuf,
    /// Never none, and the newest last.
    files: Vec<(PathBuf, Metadata)>,
    author: Author,
    /// The index of the earlier attempt that wrote it.
    attempt: Option<usize>,
}

/// What a job has to resume from.
pub(crate) struct Choice {
    pub(crate) checkpoint: Option<Checkpoint>,
    /// Why the newest is not the one, with its path.
    pub(crate) passed_over: Option<String>,
}

/// `failed` are those from which an attempt has died at once, each with when that began.
pub(crate) fn choose(files: &JobFiles, glob: &str, failed: &[(PathBuf, Timestamp)]) -> Choice {
    let (mut own, others) = by_author(files, glob);
    let (chosen, passed_over) = newest_whole(&own, glob, failed);
    let checkpoint = chosen.map(|at| own.swap_remove(at));
    let newest = checkpoint.as_ref().map(Checkpoint::written_at);
    let is_lost = |other: &&Checkpoint| match other.author {
        Author::Overwritten(_) => newest.is_none_or(|newest| other.written_at() > newest),
        Author::Unknown(_) => newest.is_none(),
        _ => false,
    };
    let lost = others.iter().find(is_lost).map(|other| format!("{} {}", other.path.display(), other.author));
    Choice { checkpoint, passed_over: passed_over.or(lost) }
}

/// The job's own checkpoints, and the rest. Each has the newest first.
fn by_author(files: &JobFiles, glob: &str) -> (Vec<Checkpoint>, Vec<Checkpoint>) {
    let load = |paths: BTreeSet<_>| paths.into_iter().filter_map(|path| Checkpoint::at(path, files));
    let mut all: Vec<_> = load(files.matches(glob)).collect();
    if !all.iter().any(|checkpoint| checkpoint.author.is_job()) {
        all.extend(load(files.matches_anywhere(glob)));
    }
    // Of two from one tick, `step-10` is later than `step-9`.
    all.sort_by_cached_key(|it| std::cmp::Reverse((it.written_at(), it.path.as_os_str().len(), it.path.clone())));
    // Once its trainer has been seen to save, what it was not seen to write is someone else's.
    let was_seen = all.iter().any(|checkpoint| checkpoint.author == Author::Job);
    all.into_iter().partition(|checkpoint| checkpoint.author == if was_seen { Author::Job } else { Author::Presumed })
}

/// Its index in `own`, and why that is not the first.
fn newest_whole(own: &[Checkpoint], glob: &str, failed: &[(PathBuf, Timestamp)]) -> (Option<usize>, Option<String>) {
    let mut reasons = Vec::new();
    let mut whole = Vec::new();
    for (at, checkpoint) in own.iter().enumerate() {
        let flaw = checkpoint.draft_name(glob).or_else(|| checkpoint.flaw());
        if let Some(flaw) = flaw.or_else(|| checkpoint.missing_part(&own[at + 1..])) {
            reasons.push(flaw);
            continue;
        }
        let failures = checkpoint.failures(failed);
        whole.push((failures, at));
        if failures == 0 {
            break;
        }
        reasons.push(format!("a resume from {} died at once", checkpoint.path.display()));
    }
    // To start afresh could overwrite all that the job has, so one that has failed is better than none.
    let chosen = whole.into_iter().min().map(|(_, at)| at);
    (chosen, reasons.into_iter().next().filter(|_| chosen != Some(0)))
}

impl Checkpoint {
    fn at(path: PathBuf, job: &JobFiles) -> Option<Self> {
        let mut files: Vec<_> =
            files_under(&path).into_iter().map(|(path, file)| (job.author(&path, &file), path, file)).collect();
        files.sort_by_key(|(.., file)| (file.mtime(), file.mtime_nsec()));
        if files.iter().any(|(author, ..)| *author == Author::Job) {
            // Someone else may have put a note or a score there. Their weights would be loaded in place of the job's.
            files
                .retain(|(author, path, _)| matches!(author, Author::Job | Author::Overwritten(_)) || is_weights(path));
        }
        let (newest, _, newest_file) = files.last()?;
        let has = |wanted: fn(&Author) -> bool| files.iter().map(|(author, ..)| *author).find(wanted);
        let author = match (has(|it| *it == Author::Job), has(|it| matches!(it, Author::Overwritten(_)))) {
            (Some(_), Some(overwritten)) => overwritten,
            (Some(_), None) if *newest != Author::Job => Author::Overwritten(None),
            _ => *newest,
        };
        let attempt = job.attempt_of(newest_file);
        Some(Self { path, files: files.into_iter().map(|(_, path, file)| (path, file)).collect(), author, attempt })
    }

    fn written_at(&self) -> (i64, i64) {
        self.files.last().map_or((0, 0), |(_, file)| (file.mtime(), file.mtime_nsec()))
    }

    /// Whether this attempt has written it.
    pub(crate) fn is_new(&self, files: &JobFiles) -> bool {
        self.files.last().is_some_and(|(path, file)| files.is_new(path, file))
    }

    /// One that has been saved again since has a clean slate.
    fn failures(&self, failed: &[(PathBuf, Timestamp)]) -> usize {
        let (seconds, nanos) = self.written_at();
        failed.iter().filter(|(path, at)| *path == self.path && seconds * 1000 + nanos / 1_000_000 <= at.0).count()
    }

    /// Unless `glob` itself asks for such a name.
    fn draft_name(&self, glob: &str) -> Option<String> {
        let is_draft = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            integrity::is_temporary(&name) || path.parent().is_some_and(is_draft_folder)
        };
        (is_draft(&self.path) && !is_draft(glob.as_ref()))
            .then(|| format!("{} still has a temporary name", self.path.display()))
    }

    fn flaw(&self) -> Option<String> {
        let said_of = |path: &Path, flaw: &str| format!("{} {flaw}", path.display());
        if self.files.iter().all(|(_, file)| file.len() == 0) {
            return Some(said_of(&self.path, "is empty"));
        }
        let layout = integrity::folder_flaw(&self.path).map(|flaw| said_of(&self.path, &flaw));
        layout.or_else(|| self.files.iter().find_map(|(path, _)| Some(said_of(path, &integrity::flaw(path)?))))
    }

    /// What a folder lacks that the whole one before it has. `older` has the newest first.
    fn missing_part(&self, older: &[Self]) -> Option<String> {
        let is_alike = |other: &&Self| other.path.is_dir() && shape(&other.path) == shape(&self.path);
        let mut later = self;
        for before in older.iter().filter(is_alike).filter(|other| other.flaw().is_none()).take(MAX_COMPARED) {
            // A trainer that went on after a save had finished it, and may since save fewer files. But no save that
            // lacks the optimizer is one to resume from.
            let counts = |path: &&Path| ptr::eq(later, self) || later.attempt != self.attempt || is_optimizer(path);
            if let Some(missing) = self.lacks_of(before).find(counts) {
                return Some(format!(
                    "{} lacks {}, which {} has",
                    self.path.display(),
                    missing.display(),
                    before.path.display()
                ));
            }
            later = before;
        }
        None
    }

    fn lacks_of<'a>(&self, other: &'a Self) -> impl Iterator<Item = &'a Path> {
        let own = self.shapes();
        let fewer =
            other.shapes().into_iter().filter(move |(shape, all)| own.get(shape).map_or(0, Vec::len) < all.len());
        fewer.filter_map(|(_, all)| all.iter().find(|path| !self.path.join(path).exists()).or(all.first()).copied())
    }

    /// Its files that hold anything, by their paths within it without the numbers.
    fn shapes(&self) -> BTreeMap<String, Vec<&Path>> {
        let mut shapes = BTreeMap::<_, Vec<_>>::new();
        let filled = self.files.iter().filter(|(_, file)| file.len() > 0);
        for path in filled.filter_map(|(path, _)| path.strip_prefix(&self.path).ok()) {
            let is_hidden = path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
            // Orbax and others name their chunks by hashes, and make more or fewer of them.
            let is_chunk = path.extension().is_none() && path.components().count() > 1;
            if !is_hidden && !is_chunk {
                shapes.entry(shape(path)).or_default().push(path);
            }
        }
        shapes
    }

    /// The same for two only if they have the same name and, by a sample, the same bytes.
    pub(crate) fn id(&self) -> String {
        let mut hasher = Hasher::default();
        let by_path: BTreeMap<_, _> = self.files.iter().map(|(path, file)| (path, file.len())).collect();
        for (path, length) in by_path {
            hasher.update(format!("{} {length}", path.display()).as_bytes());
            let mut sample = vec![0; usize::try_from(length.min(SAMPLE)).unwrap_or(0)];
            for offset in [0, length.saturating_sub(SAMPLE)] {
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

/// Such as `tmp-checkpoint-5`. A folder that is merely called `tmp` holds what its user has put there.
fn is_draft_folder(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    integrity::is_temporary(&name) && ["checkpoint", "ckpt"].iter().any(|word| name.contains(word))
}

/// A path without its numbers, which count steps, ranks and shards.
fn shape(path: &Path) -> String {
    path.to_string_lossy().replace(|c: char| c.is_ascii_digit(), "")
}
