//! Listing what is in a user's folder, before anything is hashed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::SystemTime;

use ignore::gitignore::Gitignore;
use ignore::{WalkBuilder, WalkState};
use trainyard_model::content::{Digest, MAX_ENTRIES, MAX_SNAPSHOT_FILES};

use crate::disk;
use crate::error::{ContentError, cannot};
use crate::hash::hash_bytes;
use crate::listing::Entry;
use crate::stat::StatSignature;

/// A file like `.gitignore`, for paths that only snapshots should leave out.
pub const IGNORE_FILE: &str = ".trainyardignore";
/// The scan of a working tree stops after this many entries, so that a snapshot that is too large is refused quickly.
const MAX_SCANNED_CODE_ENTRIES: u64 = 2 * MAX_SNAPSHOT_FILES;

pub(crate) enum ScannedEntry {
    /// A file on the disk, which has yet to be hashed.
    File { inode: u64, stat: StatSignature, executable: bool },
    /// A folder, a symlink, or a file that exists only in memory.
    Complete(Entry),
}

impl ScannedEntry {
    fn file(metadata: &Metadata) -> Self {
        Self::File {
            inode: metadata.ino(),
            stat: StatSignature::of(metadata),
            executable: metadata.mode() & 0o100 != 0,
        }
    }

    fn link_target(&self) -> Option<&str> {
        match self {
            Self::Complete(Entry::Link(target)) => Some(target),
            _ => None,
        }
    }
}

/// The entries of a tree, by their paths relative to its root. [`Scan::hash`] is the next step.
pub struct Scan {
    pub(crate) root: PathBuf,
    pub(crate) entries: BTreeMap<String, ScannedEntry>,
    pub(crate) started_at: SystemTime,
    /// Set if hashing should keep each file's bytes in memory, so that a later edit cannot fail the upload.
    pub(crate) keeps_bytes: bool,
    /// The content of the files that were added by [`Scan::add_bytes`].
    pub(crate) generated_files: HashMap<Digest, Vec<u8>>,
}

impl Scan {
    /// An empty scan, for files that their user may edit at any moment. The bytes that are hashed are the ones sent.
    pub fn of_live_files(root: &Path) -> Self {
        Self { keeps_bytes: true, ..Self::empty(root) }
    }

    /// Scans a data set: everything at `path`, following symlinks.
    pub fn of_data(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata().map_err(cannot("read", path))?;
        if metadata.is_dir() {
            let mut walker = WalkBuilder::new(path);
            walker.standard_filters(false).follow_links(true);
            return Self::walk(path, &walker, MAX_ENTRIES + 1);
        }
        let mut scan = Self::empty(path.parent().unwrap_or(path));
        scan.entries.extend(scan_entry(&scan.root, path, &metadata)?);
        Ok(scan)
    }

    /// Scans a working tree, without what git ignores, Python's environments and caches, and the `excluded` paths.
    pub fn of_code(root: &Path, excluded: Vec<PathBuf>) -> io::Result<Self> {
        let is_unwanted = move |entry: &ignore::DirEntry| {
            entry.file_name() == ".git"
                || entry.file_name() == "__pycache__"
                || excluded.iter().any(|path| path == entry.path())
                || (entry.file_type().is_some_and(|kind| kind.is_dir()) && is_environment(entry.path()))
        };
        let mut walker = WalkBuilder::new(root);
        walker.hidden(false).ignore(false).parents(false).require_git(false).current_dir(root);
        walker.add_custom_ignore_filename(IGNORE_FILE).filter_entry(move |entry| !is_unwanted(entry));
        Self::walk(root, &walker, MAX_SCANNED_CODE_ENTRIES)
    }

    /// Adds the files that git tracks although they match a `.gitignore`.
    pub fn add_tracked<'a>(&mut self, paths: impl Iterator<Item = &'a str>, excluded: &[PathBuf]) -> io::Result<()> {
        let mut added = Vec::new();
        for path in paths.filter(|path| !self.entries.contains_key(*path)) {
            let path = self.root.join(path);
            let Ok(metadata) = path.symlink_metadata() else { continue };
            let is_excluded = excluded.iter().any(|excluded| path.starts_with(excluded));
            if !is_excluded && !self.is_ignored_or_behind_link(&path, metadata.is_dir()) {
                added.extend(scan_entry(&self.root, &path, &metadata)?);
            }
        }
        self.entries.extend(added);
        Ok(())
    }

    /// Whether one of the folders between the root and `path` is a symlink, or has an [`IGNORE_FILE`] that matches it.
    fn is_ignored_or_behind_link(&self, path: &Path, is_dir: bool) -> bool {
        let is_ignored_by = |folder: &Path| {
            let (rules, _error) = Gitignore::new(folder.join(IGNORE_FILE));
            rules.matched_path_or_any_parents(path, is_dir).is_ignore()
        };
        let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root));
        folders.any(|folder| (folder != self.root && folder.is_symlink()) || is_ignored_by(folder))
    }

    /// Rewrites symlinks so that they still work in a copy of the tree. A link leads to the copy's own file where the
    /// copy has that, and otherwise to the original by its absolute path.
    pub fn anchor_links(&mut self) {
        let mut rewritten = Vec::new();
        for (path, entry) in &self.entries {
            if let Some(target) = entry.link_target().and_then(|target| self.anchored_target(path, target)) {
                rewritten.push((path.clone(), target));
            }
        }
        for (path, target) in rewritten {
            self.add_link(path, target);
        }
    }

    /// The new target for the link at `path`, or `None` if the link can stay as it is.
    fn anchored_target(&self, path: &str, target: &str) -> Option<String> {
        let resolved = self.root.join(path).canonicalize().ok()?;
        let in_tree = resolved.strip_prefix(&self.root).ok().and_then(Path::to_str).filter(|path| self.has(path));
        let Some(in_tree) = in_tree else {
            return if target.starts_with('/') { None } else { resolved.to_str().map(str::to_owned) };
        };
        let literal = join_within_tree(Path::new(path).parent()?, target);
        if literal.as_deref().and_then(Path::to_str).is_some_and(|literal| self.has(literal)) {
            return None;
        }
        let depth = path.matches('/').count();
        Some("../".repeat(depth) + if in_tree.is_empty() { "." } else { in_tree })
    }

    /// The symlinks that lead out of the tree. Call [`Scan::anchor_links`] first, which makes their targets absolute.
    pub fn outward_links(&self) -> Vec<&str> {
        let leads_out = |entry: &ScannedEntry| entry.link_target().is_some_and(|target| target.starts_with('/'));
        self.entries.iter().filter(|(_, entry)| leads_out(entry)).map(|(path, _)| path.as_str()).collect()
    }

    pub fn add_file(&mut self, path: String, metadata: &Metadata) {
        self.entries.insert(path, ScannedEntry::file(metadata));
    }

    /// Adds a file that exists on no disk.
    pub fn add_bytes(&mut self, path: String, bytes: Vec<u8>) {
        let sha256 = hash_bytes(&bytes);
        let entry = Entry::File { sha256, size: bytes.len() as u64, executable: false };
        self.entries.insert(path, ScannedEntry::Complete(entry));
        self.generated_files.insert(sha256, bytes);
    }

    pub fn add_folder(&mut self, path: String) {
        self.entries.insert(path, ScannedEntry::Complete(Entry::EMPTY_FOLDER));
    }

    pub fn add_link(&mut self, path: String, target: String) {
        self.entries.insert(path, ScannedEntry::Complete(Entry::Link(target)));
    }

    /// The paths that the scan has left out of the folders that it does have, such as those that git ignores.
    pub fn skipped_paths(&self) -> Vec<String> {
        let mut folders = BTreeSet::from([""]);
        for (path, entry) in &self.entries {
            folders.extend(parents_of(path));
            if matches!(entry, ScannedEntry::Complete(Entry::Folder(_))) {
                folders.insert(path);
            }
        }
        let children = folders.iter().flat_map(|folder| disk::children(&self.root.join(folder)));
        let children = children.filter_map(|path| Some(path.strip_prefix(&self.root).ok()?.to_str()?.to_owned()));
        children.filter(|path| !self.entries.contains_key(path) && !folders.contains(path.as_str())).collect()
    }

    /// Whether a copy of the tree would have something at `path`, or a symlink on the way to it.
    pub fn has(&self, path: &str) -> bool {
        let is_link = |parent: &str| self.entries.get(parent).and_then(ScannedEntry::link_target).is_some();
        let prefix = format!("{path}/");
        path.is_empty()
            || self.entries.contains_key(path)
            || self.entries.range(prefix.clone()..).next().is_some_and(|(next, _)| next.starts_with(&prefix))
            || parents_of(path).any(is_link)
    }

    /// The path and size of each file that is on the disk.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        self.entries.iter().filter_map(|(path, entry)| match entry {
            ScannedEntry::File { stat, .. } => Some((path.as_str(), stat.size())),
            ScannedEntry::Complete(_) => None,
        })
    }

    /// The number of files, folders and symlinks.
    pub fn entries(&self) -> u64 {
        self.entries.len() as u64
    }

    fn empty(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            entries: BTreeMap::new(),
            started_at: SystemTime::now(),
            keeps_bytes: false,
            generated_files: HashMap::new(),
        }
    }

    /// Walks on all cores, and stops at the first error or at about `max_entries`.
    fn walk(root: &Path, walker: &WalkBuilder, max_entries: u64) -> io::Result<Self> {
        let mut scan = Self::empty(root);
        let (sender, receiver) = mpsc::channel();
        let count = AtomicU64::new(0);
        let scan_found = |found: Result<ignore::DirEntry, ignore::Error>| {
            let found = found.map_err(io::Error::other)?;
            scan_entry(root, found.path(), &found.metadata().map_err(io::Error::other)?)
        };
        walker.build_parallel().run(|| {
            Box::new(|found| {
                let scanned = scan_found(found);
                let is_over = scanned.is_err() || count.fetch_add(1, Ordering::Relaxed) > max_entries;
                // The receiver outlives the walk, so this cannot fail.
                let _ = sender.send(scanned);
                if is_over { WalkState::Quit } else { WalkState::Continue }
            })
        });
        scan.entries = receiver.try_iter().filter_map(Result::transpose).collect::<io::Result<_>>()?;
        Ok(scan)
    }
}

/// Whether `folder` is a venv or a conda environment.
pub fn is_environment(folder: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|name| folder.join(name).exists())
}

/// `a` and `a/b` for `a/b/c`.
fn parents_of(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[..slash])
}

/// Joins `target` to `folder` without reading the disk. Returns `None` if it is absolute or steps above the root.
fn join_within_tree(folder: &Path, target: &str) -> Option<PathBuf> {
    let mut path = folder.to_owned();
    for component in Path::new(target).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir => {
                if !path.pop() {
                    return None;
                }
            }
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(path)
}

/// Returns `None` for the root itself, and for sockets, FIFOs and devices, which have no content to keep.
fn scan_entry(root: &Path, path: &Path, metadata: &Metadata) -> io::Result<Option<(String, ScannedEntry)>> {
    let to_utf8 = |name: &Path| name.to_str().map(str::to_owned).ok_or_else(|| ContentError::NameNotUtf8(path.into()));
    let relative = to_utf8(path.strip_prefix(root).unwrap_or(path))?;
    if relative.is_empty() {
        return Ok(None);
    }
    let entry = if metadata.is_dir() {
        ScannedEntry::Complete(Entry::EMPTY_FOLDER)
    } else if metadata.is_symlink() {
        ScannedEntry::Complete(Entry::Link(to_utf8(&path.read_link()?)?))
    } else if metadata.is_file() {
        ScannedEntry::file(metadata)
    } else {
        return Ok(None);
    };
    Ok(Some((relative, entry)))
}
