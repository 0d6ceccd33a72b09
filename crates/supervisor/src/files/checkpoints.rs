//! Choosing the checkpoint to resume from: the newest that is whole and the job's own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use trainyard_content::Hasher;
use trainyard_model::Timestamp;

use super::evidence::Author;
use super::{JobFiles, files_under, globs, integrity};

/// So many bytes from each end of a file tell it from another. A zip ends in the checksums of all that it holds.
const SAMPLE: u64 = 256 << 10;

/// A file or a folder that matches the job's `checkpoint`.
pub(crate) struct Checkpoint {
    pub(crate) path: PathBuf,
    /// Never none, and the newest last.
    files: Vec<(PathBuf, Metadata)>,
}

/// What a job has to resume from.
pub(crate) struct Choice {
    pub(crate) checkpoint: Option<Checkpoint>,
    /// Why the newest is not the one, with its path.
    pub(crate) passed_over: Option<String>,
}

/// What matches `glob` in the job's folders, and at any depth wherever else it has written.
pub(super) fn matches(files: &JobFiles, glob: &str) -> [BTreeSet<PathBuf>; 2] {
    let near = files.matches(glob);
    if glob.starts_with('/') {
        return [near, BTreeSet::new()];
    }
    let deep = globs::expand(files.output_dir(), &format!("**/{glob}"));
    // Downloads go to hidden folders, and a pretrained model is no checkpoint.
    let is_hidden = |path: &&Path| {
        let mut own_part = path.ancestors().take_while(|folder| !files.cwd.starts_with(folder));
        own_part.any(|part| part.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")))
    };
    let written = files.evidence.journal.paths().filter(|path| !is_hidden(path));
    let is_match = globs::ending(glob);
    let innermost = |path: &Path| {
        let mut own_part = path.ancestors().take_while(|folder| !files.cwd.starts_with(folder));
        own_part.find(|part| is_match(part)).map(Path::to_owned)
    };
    let far = written.filter_map(innermost);
    [near, deep.into_iter().chain(far).collect()]
}

/// `failed` are those from which an attempt has died at once, each with when that began.
pub(crate) fn choose(files: &JobFiles, glob: &str, failed: &[(PathBuf, Timestamp)]) -> Choice {
    let [near, far] =
        matches(files, glob).map(|paths| paths.into_iter().filter_map(Checkpoint::at).collect::<Vec<_>>());
    let has_own = near.iter().any(|checkpoint| checkpoint.author(files).is_job());
    let mut all = near;
    if !has_own {
        all.extend(far);
    }
    // Of two from one tick, `step-10` is later than `step-9`.
    all.sort_by_cached_key(|it| std::cmp::Reverse((it.written_at(), it.path.as_os_str().len(), it.path.clone())));
    let authors: Vec<_> = all.iter().map(|checkpoint| checkpoint.author(files)).collect();
    // Once its trainer has been seen to save, what it was not seen to write is someone else's.
    let least = if authors.contains(&Author::Job) { Author::Job } else { Author::Presumed };
    let (own, others): (Vec<_>, Vec<_>) = all.into_iter().zip(authors).partition(|(_, author)| *author == least);
    let mut own: Vec<_> = own.into_iter().map(|(checkpoint, _)| checkpoint).collect();

    let mut passed_over = None;
    let mut best: Option<(usize, usize)> = None;
    for (at, checkpoint) in own.iter().enumerate() {
        let failures = checkpoint.failures(failed);
        let flaw =
            checkpoint.draft_name(glob).or_else(|| checkpoint.flaw()).or_else(|| checkpoint.shortfall(&own[at + 1..]));
        if flaw.is_none() && best.is_none_or(|(_, fewest)| failures < fewest) {
            best = Some((at, failures));
        }
        match flaw {
            None if failures == 0 => break,
            None => passed_over.get_or_insert(format!("a resume from {} died at once", checkpoint.path.display())),
            Some(flaw) => passed_over.get_or_insert(flaw),
        };
    }
    // To start afresh could overwrite all that the job has, so one that has failed is better than none.
    let chosen = best.map(|(at, _)| at);
    let passed_over = passed_over.filter(|_| chosen != Some(0));
    let newest = chosen.map(|at| own[at].written_at());
    let is_lost = |(checkpoint, author): &&(Checkpoint, Author)| match author {
        Author::Overwritten(_) => newest.is_none_or(|newest| checkpoint.written_at() > newest),
        Author::Unknown(_) => newest.is_none(),
        _ => false,
    };
    let lost = others.iter().find(is_lost).map(|(it, author)| format!("{} {author}", it.path.display()));
    Choice { checkpoint: chosen.map(|at| own.swap_remove(at)), passed_over: passed_over.or(lost) }
}

impl Checkpoint {
    fn at(path: PathBuf) -> Option<Self> {
        let mut files = files_under(&path);
        files.sort_by_key(|(_, file)| (file.mtime(), file.mtime_nsec()));
        (!files.is_empty()).then_some(Self { path, files })
    }

    fn written_at(&self) -> (i64, i64) {
        self.files.last().map_or((0, 0), |(_, file)| (file.mtime(), file.mtime_nsec()))
    }

    /// Whether this attempt has written it.
    pub(crate) fn is_new(&self, files: &JobFiles) -> bool {
        self.files.last().is_some_and(|(path, file)| files.is_new(path, file))
    }

    /// That of its newest file, unless someone else has written one of the others.
    fn author(&self, files: &JobFiles) -> Author {
        let mut authors = self.files.iter().rev().map(|(path, file)| files.author(path, file));
        match authors.next().unwrap_or(Author::Other) {
            newest if newest.is_job() => authors.find(|it| matches!(it, Author::Overwritten(_))).unwrap_or(newest),
            newest => newest,
        }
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

    /// What a folder lacks that the one before it has. `older` has the newest first.
    fn shortfall(&self, older: &[Self]) -> Option<String> {
        let is_alike = |other: &&Self| other.path.is_dir() && shape(&other.path) == shape(&self.path);
        let before = older.iter().filter(is_alike).find(|other| other.flaw().is_none())?;
        let own = self.shapes();
        let (_, paths) =
            before.shapes().into_iter().find(|(shape, all)| own.get(shape).map_or(0, Vec::len) < all.len())?;
        let missing = paths.iter().find(|path| !self.path.join(path).exists()).or(paths.first())?;
        Some(format!("{} lacks {}, which {} has", self.path.display(), missing.display(), before.path.display()))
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

/// Such as `tmp-checkpoint-5`. A folder that is merely called `tmp` holds what its user has put there.
fn is_draft_folder(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    integrity::is_temporary(&name) && ["checkpoint", "ckpt"].iter().any(|word| name.contains(word))
}

/// A path without its numbers, which count steps, ranks and shards.
fn shape(path: &Path) -> String {
    path.to_string_lossy().replace(|c: char| c.is_ascii_digit(), "")
}
