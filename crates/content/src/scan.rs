//! From a user's folder to the objects of its tree.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::SystemTime;

use ignore::{WalkBuilder, WalkState};
use trainyard_model::content::{Digest, MAX_ENTRIES, MAX_SNAPSHOT_FILES, Tree};

use crate::stamp::Stamp;
use crate::{Entry, KnownHashes, Listings, cannot, copy_hashed, disk, hash, hash_bytes, in_parallel, invalid, pack};

/// Like `.gitignore`, for what is to stay out of snapshots alone.
pub const IGNORE_FILE: &str = ".trainyardignore";
/// A snapshot is given up at so many entries, so that its refusal is quick.
const MAX_SCANNED: u64 = 2 * MAX_SNAPSHOT_FILES;

enum Found {
    File { inode: u64, stamp: Stamp, executable: bool },
    Other(Entry),
}

impl Found {
    fn file(file: &Metadata) -> Self {
        Self::File { inode: file.ino(), stamp: Stamp::of(file), executable: file.mode() & 0o100 != 0 }
    }
}

/// What is in a folder, before it is hashed.
pub struct Scan {
    root: PathBuf,
    found: BTreeMap<String, Found>,
    began: SystemTime,
    keeps_bytes: bool,
    /// The content of the files that are on no disk.
    given: HashMap<Digest, Vec<u8>>,
}

/// A tree, ready to be sent.
pub struct Parcel {
    pub tree: Tree,
    /// Its listings, and the files whose bytes were kept.
    in_memory: HashMap<Digest, Vec<u8>>,
    files: HashMap<Digest, (PathBuf, u64)>,
    /// The files that the tree did not have when it was last hashed.
    new: Vec<Digest>,
}

impl Scan {
    /// With nothing in it yet. Its files may change at any moment, so its parcel keeps the bytes that it has hashed.
    pub fn of_live_files(root: &Path) -> Self {
        Self { keeps_bytes: true, ..Self::empty(root) }
    }

    /// A data set: all that is at `path`, with each link replaced by what it leads to.
    pub fn of_data(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata().map_err(cannot("read", path))?;
        if metadata.is_dir() {
            return Self::walk(
                path,
                WalkBuilder::new(path).standard_filters(false).follow_links(true),
                MAX_ENTRIES + 1,
            );
        }
        let mut scan = Self::empty(path.parent().unwrap_or(path));
        scan.found.extend(examine(&scan.root, path, &metadata)?);
        Ok(scan)
    }

    /// A working tree, without what git ignores, Python's environments and caches, and the paths in `left_out`.
    pub fn of_code(root: &Path, left_out: Vec<PathBuf>) -> io::Result<Self> {
        let is_wanted = move |entry: &ignore::DirEntry| {
            !(entry.file_name() == ".git"
                || entry.file_name() == "__pycache__"
                || left_out.iter().any(|path| path == entry.path())
                || (entry.file_type().is_some_and(|kind| kind.is_dir()) && is_environment(entry.path())))
        };
        let mut walk = WalkBuilder::new(root);
        walk.hidden(false).ignore(false).parents(false).require_git(false).current_dir(root);
        Self::walk(root, walk.add_custom_ignore_filename(IGNORE_FILE).filter_entry(is_wanted), MAX_SCANNED)
    }

    /// Adds what git tracks though it matches a `.gitignore`.
    pub fn add_tracked<'a>(&mut self, paths: impl Iterator<Item = &'a str>, left_out: &[PathBuf]) -> io::Result<()> {
        let is_unwanted = |path: &Path, is_dir| {
            let is_ignored_by = |folder: &Path| {
                let (rules, _) = ignore::gitignore::Gitignore::new(folder.join(IGNORE_FILE));
                rules.matched_path_or_any_parents(path, is_dir).is_ignore()
            };
            let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root));
            left_out.iter().any(|it| path.starts_with(it))
                || folders.any(|folder| (folder != self.root && folder.is_symlink()) || is_ignored_by(folder))
        };
        let mut more = Vec::new();
        for path in paths.filter(|path| !self.found.contains_key(*path)).map(|path| self.root.join(path)) {
            if let Some(metadata) = path.symlink_metadata().ok().filter(|it| !is_unwanted(&path, it.is_dir())) {
                more.extend(examine(&self.root, &path, &metadata)?);
            }
        }
        self.found.extend(more);
        Ok(())
    }

    /// Has each link lead to the same thing from a copy of the tree: to the copy's own where it has that, and else to
    /// the original.
    pub fn anchor_links(&mut self) {
        let retarget = |path: &str, target: &str| {
            let real = self.root.join(path).canonicalize().ok()?;
            let inside = real.strip_prefix(&self.root).ok().and_then(Path::to_str).filter(|inside| self.has(inside));
            let depth = path.matches('/').count();
            // By its own words, without a step outside or through something that the copy lacks.
            let mut steps = Path::new(target).components();
            let direct = steps.try_fold(Path::new(path).parent()?.to_owned(), |mut at, step| match step {
                Component::Normal(name) => Some(at.join(name)),
                Component::CurDir => Some(at),
                Component::ParentDir => at.pop().then_some(at),
                _ => None,
            });
            match inside {
                Some(_) if direct.is_some_and(|it| it.to_str().is_some_and(|it| self.has(it))) => None,
                Some(inside) => Some("../".repeat(depth) + if inside.is_empty() { "." } else { inside }),
                None if target.starts_with('/') => None,
                None => real.to_str().map(str::to_owned),
            }
        };
        let links = self.found.iter().filter_map(|(path, found)| match found {
            Found::Other(Entry::Link(target)) => Some((path.clone(), retarget(path, target)?)),
            _ => None,
        });
        links.collect::<Vec<_>>().into_iter().for_each(|(path, target)| self.add_link(path, target));
    }

    /// After [`Scan::anchor_links`]: those that lead to something that a copy does not have.
    pub fn outward_links(&self) -> Vec<&str> {
        let leads_out = |found: &Found| matches!(found, Found::Other(Entry::Link(target)) if target.starts_with('/'));
        self.found.iter().filter(|(_, found)| leads_out(found)).map(|(path, _)| path.as_str()).collect()
    }

    pub fn add_file(&mut self, path: String, file: &Metadata) {
        self.found.insert(path, Found::file(file));
    }

    pub fn add_bytes(&mut self, path: String, bytes: Vec<u8>) {
        let (sha256, size) = (hash_bytes(&bytes), bytes.len() as u64);
        self.found.insert(path, Found::Other(Entry::File { sha256, size, executable: false }));
        self.given.insert(sha256, bytes);
    }

    pub fn add_folder(&mut self, path: String) {
        self.found.insert(path, Found::Other(Entry::EMPTY_FOLDER));
    }

    /// What is in the folders that a copy would have, and would not be in the copy.
    pub fn passed_over(&self) -> Vec<String> {
        let mut folders = BTreeSet::from([""]);
        for (path, found) in &self.found {
            folders.extend(path.match_indices('/').map(|(at, _)| &path[..at]));
            if matches!(found, Found::Other(Entry::Folder(_))) {
                folders.insert(path);
            }
        }
        let children = folders.iter().flat_map(|folder| disk::children(&self.root.join(folder)));
        let children = children.filter_map(|path| Some(path.strip_prefix(&self.root).ok()?.to_str()?.to_owned()));
        children.filter(|path| !self.found.contains_key(path) && !folders.contains(path.as_str())).collect()
    }

    pub fn add_link(&mut self, path: String, target: String) {
        self.found.insert(path, Found::Other(Entry::Link(target)));
    }

    /// Whether a copy would have something at this path, or a link on the way to it.
    pub fn has(&self, path: &str) -> bool {
        let is_link = |part: &str| matches!(self.found.get(part), Some(Found::Other(Entry::Link(_))));
        let folder = format!("{path}/");
        path.is_empty()
            || self.found.contains_key(path)
            || self.found.range(folder.clone()..).next().is_some_and(|(next, _)| next.starts_with(&folder))
            || path.match_indices('/').any(|(at, _)| is_link(&path[..at]))
    }

    /// Each with its size.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        self.found.iter().filter_map(|(path, found)| match found {
            Found::File { stamp, .. } => Some((path.as_str(), stamp.size())),
            Found::Other(_) => None,
        })
    }

    pub fn entries(&self) -> u64 {
        self.found.len() as u64
    }

    /// On all cores. `progress` gets the bytes that are done with.
    pub fn hash(self, hashes: &mut KnownHashes, progress: impl Fn(u64) + Sync) -> io::Result<Parcel> {
        let all: Vec<_> = self.found.into_iter().collect();
        let given: Vec<_> = self.given.keys().copied().collect();
        let kept = Mutex::new(self.given);
        let read = |path: &Path| {
            let file = hash::open(path)?;
            if !self.keeps_bytes {
                return copy_hashed(file, Tally(&progress));
            }
            let mut bytes = Vec::new();
            let (sha256, size) = copy_hashed(file, &mut bytes)?;
            kept.lock().unwrap_or_else(PoisonError::into_inner).insert(sha256, bytes);
            Ok((sha256, size))
        };
        let known = |found: &Found| match *found {
            Found::File { inode, stamp, executable } => {
                let &sha256 = hashes.known.get(&(inode, stamp))?;
                progress(stamp.size());
                Some(Entry::File { sha256, size: stamp.size(), executable })
            }
            Found::Other(ref entry) => Some(entry.clone()),
        };
        let mut entries: Vec<_> = all.iter().map(|(_, found)| known(found)).collect();
        let unknown: Vec<_> = (0..all.len()).filter(|&at| entries[at].is_none()).collect();
        let read_entry = |&at: &usize| {
            let (path, executable) =
                (self.root.join(&all[at].0), matches!(all[at].1, Found::File { executable: true, .. }));
            let (sha256, size) = read(&path).map_err(cannot("read", &path))?;
            io::Result::Ok(Entry::File { sha256, size, executable })
        };
        for (&at, entry) in unknown.iter().zip(in_parallel(&unknown, read_entry)) {
            entries[at] = Some(entry?);
        }
        let entries: Vec<_> = entries.into_iter().flatten().collect();

        let before = std::mem::replace(&mut hashes.known, HashMap::with_capacity(all.len()));
        let (mut files, mut new) = (HashMap::with_capacity(all.len()), given);
        for ((path, found), entry) in all.iter().zip(&entries) {
            if let (&Found::File { inode, stamp, .. }, &Entry::File { sha256, size, .. }) = (found, entry) {
                hashes.known.extend(stamp.is_settled(self.began).then_some(((inode, stamp), sha256)));
                let is_first = files.insert(sha256, (self.root.join(path), size)).is_none();
                new.extend((is_first && !before.contains_key(&(inode, stamp))).then_some(sha256));
            }
        }
        let mut parcel = Parcel::new(Listings::of(all.into_iter().map(|(path, _)| path).zip(entries))?, files);
        parcel.in_memory.extend(kept.into_inner().unwrap_or_else(PoisonError::into_inner));
        Ok(Parcel { new, ..parcel })
    }

    fn empty(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            found: BTreeMap::new(),
            began: SystemTime::now(),
            keeps_bytes: false,
            given: HashMap::new(),
        }
    }

    /// Stops at about `most` entries.
    fn walk(root: &Path, walk: &WalkBuilder, most: u64) -> io::Result<Self> {
        let (mut scan, (sender, found), count) =
            (Self::empty(root), mpsc::channel(), std::sync::atomic::AtomicU64::new(0));
        walk.build_parallel().run(|| {
            Box::new(|entry| {
                let examined = entry.and_then(|entry| Ok((entry.metadata()?, entry))).map_err(io::Error::other);
                let examined = examined.and_then(|(metadata, entry)| examine(root, entry.path(), &metadata));
                let is_over = examined.is_err() || count.fetch_add(1, std::sync::atomic::Ordering::Relaxed) > most;
                let _ = sender.send(examined);
                if is_over { WalkState::Quit } else { WalkState::Continue }
            })
        });
        scan.found = found.try_iter().filter_map(Result::transpose).collect::<io::Result<_>>()?;
        Ok(scan)
    }
}

/// Whether it is a venv or a conda environment.
pub fn is_environment(folder: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|sign| folder.join(sign).exists())
}

/// Sockets, FIFOs and devices have no content to keep.
fn examine(root: &Path, path: &Path, metadata: &Metadata) -> io::Result<Option<(String, Found)>> {
    let text = |it: &Path| {
        it.to_str()
            .map(str::to_owned)
            .ok_or_else(|| invalid(format!("the name {} is not UTF-8; rename it", path.display())))
    };
    let inside = text(path.strip_prefix(root).unwrap_or(path))?;
    let found = match metadata.file_type() {
        _ if inside.is_empty() => return Ok(None),
        kind if kind.is_dir() => Found::Other(Entry::EMPTY_FOLDER),
        kind if kind.is_symlink() => Found::Other(Entry::Link(text(&path.read_link()?)?)),
        kind if kind.is_file() => Found::file(metadata),
        _ => return Ok(None),
    };
    Ok(Some((inside, found)))
}

struct Tally<F>(F);

impl<F: Fn(u64)> Write for Tally<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Parcel {
    /// `files` has the path and size of those that may have to be sent.
    pub fn new(Listings { tree, objects }: Listings, files: HashMap<Digest, (PathBuf, u64)>) -> Self {
        Self { tree, in_memory: objects, files, new: Vec::new() }
    }

    /// Files ahead of the tree that will have them.
    pub fn of_files(files: HashMap<Digest, (PathBuf, u64)>) -> Self {
        Self { tree: Tree::default(), in_memory: HashMap::new(), files, new: Vec::new() }
    }

    pub fn digests(&self) -> Vec<Digest> {
        self.files.keys().chain(self.in_memory.keys().filter(|it| !self.files.contains_key(it))).copied().collect()
    }

    /// Whether it has a file that the tree did not have last time.
    pub fn has_new_files(&self) -> bool {
        !self.new.is_empty()
    }

    /// All that a store lacks if it has the tree as it was last time.
    pub fn new_digests(&self) -> Vec<Digest> {
        self.new.iter().filter(|it| !self.in_memory.contains_key(it)).chain(self.in_memory.keys()).copied().collect()
    }

    pub fn size_of(&self, digest: Digest) -> u64 {
        let listing = || self.in_memory.get(&digest).map_or(0, |listing| listing.len() as u64);
        self.files.get(&digest).map_or_else(listing, |&(_, size)| size)
    }

    /// As a part of a pack.
    pub fn write(&self, digest: Digest, to: &mut impl Write) -> io::Result<()> {
        match (self.in_memory.get(&digest), self.files.get(&digest)) {
            (Some(listing), _) => pack::write_bytes(to, digest, listing),
            (_, Some((path, size))) => pack::write_file(to, digest, path, *size),
            _ => Err(invalid(format!("{digest} is not in this tree"))),
        }
    }
}
