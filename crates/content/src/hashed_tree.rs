//! Hashing a [`Scan`] into a tree whose objects are ready to be sent.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use trainyard_model::content::{Digest, Tree};

use crate::error::{ContentError, cannot};
use crate::hash::{copy_hashed, open_regular_file};
use crate::hash_cache::HashCache;
use crate::listing::{Entry, Listings};
use crate::pack;
use crate::parallel::in_parallel;
use crate::scan::{Scan, ScannedEntry};

/// A hashed tree, and where to find the bytes of each of its objects.
pub struct HashedTree {
    pub tree: Tree,
    /// The listings, and the files whose bytes were kept.
    in_memory: HashMap<Digest, Vec<u8>>,
    /// The path and size of each file.
    on_disk: HashMap<Digest, (PathBuf, u64)>,
    /// The files that the tree did not have when it was last hashed.
    new_files: Vec<Digest>,
}

impl Scan {
    /// Hashes the files that `cache` does not know, on all cores, and updates `cache`. `progress` is called with each
    /// further number of bytes done.
    pub fn hash(self, cache: &mut HashCache, progress: impl Fn(u64) + Sync) -> io::Result<HashedTree> {
        let scanned: Vec<_> = self.entries.into_iter().collect();
        let mut new_files: Vec<_> = self.generated_files.keys().copied().collect();
        let hasher = FileHasher { keeps_bytes: self.keeps_bytes, kept: Mutex::new(self.generated_files), progress };
        let entries = hasher.hash_all(&self.root, &scanned, cache)?;

        let previous = std::mem::replace(&mut cache.hashes, HashMap::with_capacity(scanned.len()));
        let mut on_disk = HashMap::with_capacity(scanned.len());
        for ((path, scanned), entry) in scanned.iter().zip(&entries) {
            let (&ScannedEntry::File { inode, stat, .. }, &Entry::File { sha256, size, .. }) = (scanned, entry) else {
                continue;
            };
            if stat.is_reliable_at(self.started_at) {
                cache.hashes.insert((inode, stat), sha256);
            }
            let is_duplicate = on_disk.insert(sha256, (self.root.join(path), size)).is_some();
            if !is_duplicate && !previous.contains_key(&(inode, stat)) {
                new_files.push(sha256);
            }
        }

        let paths = scanned.into_iter().map(|(path, _)| path);
        let Listings { tree, objects: mut in_memory } = Listings::of(paths.zip(entries))?;
        in_memory.extend(hasher.kept.into_inner().unwrap_or_else(PoisonError::into_inner));
        Ok(HashedTree { tree, in_memory, on_disk, new_files })
    }
}

struct FileHasher<F> {
    keeps_bytes: bool,
    kept: Mutex<HashMap<Digest, Vec<u8>>>,
    progress: F,
}

impl<F: Fn(u64) + Sync> FileHasher<F> {
    /// Returns one entry for each of `scanned`, in the same order.
    fn hash_all(&self, root: &Path, scanned: &[(String, ScannedEntry)], cache: &HashCache) -> io::Result<Vec<Entry>> {
        let mut entries: Vec<_> = scanned.iter().map(|(_, entry)| self.without_reading(entry, cache)).collect();
        let unknown: Vec<_> = (0..scanned.len()).filter(|&index| entries[index].is_none()).collect();
        let hashed = in_parallel(&unknown, |&index| {
            let (path, entry) = &scanned[index];
            let path = root.join(path);
            let (sha256, size) = self.read(&path).map_err(cannot("read", &path))?;
            let executable = matches!(entry, ScannedEntry::File { executable: true, .. });
            io::Result::Ok(Entry::File { sha256, size, executable })
        });
        for (&index, entry) in unknown.iter().zip(hashed) {
            entries[index] = Some(entry?);
        }
        Ok(entries.into_iter().flatten().collect())
    }

    /// Returns `None` for a file whose hash is not in the cache.
    fn without_reading(&self, scanned: &ScannedEntry, cache: &HashCache) -> Option<Entry> {
        match *scanned {
            ScannedEntry::File { inode, stat, executable } => {
                let &sha256 = cache.hashes.get(&(inode, stat))?;
                (self.progress)(stat.size());
                Some(Entry::File { sha256, size: stat.size(), executable })
            }
            ScannedEntry::Complete(ref entry) => Some(entry.clone()),
        }
    }

    fn read(&self, path: &Path) -> io::Result<(Digest, u64)> {
        let file = open_regular_file(path)?;
        if !self.keeps_bytes {
            return copy_hashed(file, ProgressWriter(&self.progress));
        }
        let mut bytes = Vec::new();
        let (sha256, size) = copy_hashed(file, &mut bytes)?;
        self.kept.lock().unwrap_or_else(PoisonError::into_inner).insert(sha256, bytes);
        Ok((sha256, size))
    }
}

/// Discards what is written to it, and reports the lengths.
struct ProgressWriter<F>(F);

impl<F: Fn(u64)> Write for ProgressWriter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl HashedTree {
    /// `files` has the path and size of each file that may have to be sent.
    pub fn new(listings: Listings, files: HashMap<Digest, (PathBuf, u64)>) -> Self {
        Self { tree: listings.tree, in_memory: listings.objects, on_disk: files, new_files: Vec::new() }
    }

    /// Files without a tree, for sending them before the tree that will have them is complete.
    pub fn of_files(files: HashMap<Digest, (PathBuf, u64)>) -> Self {
        Self { tree: Tree::default(), in_memory: HashMap::new(), on_disk: files, new_files: Vec::new() }
    }

    /// All of its objects, each once.
    pub fn digests(&self) -> Vec<Digest> {
        let only_in_memory = self.in_memory.keys().filter(|digest| !self.on_disk.contains_key(digest));
        self.on_disk.keys().chain(only_in_memory).copied().collect()
    }

    /// Whether the tree has gained or changed a file since it was last hashed.
    pub fn has_new_files(&self) -> bool {
        !self.new_files.is_empty()
    }

    /// The objects that a store may lack if it has the tree as that was last hashed.
    pub fn new_digests(&self) -> Vec<Digest> {
        let new_on_disk = self.new_files.iter().filter(|digest| !self.in_memory.contains_key(digest));
        new_on_disk.chain(self.in_memory.keys()).copied().collect()
    }

    pub fn size_of(&self, digest: Digest) -> u64 {
        match self.on_disk.get(&digest) {
            Some(&(_, size)) => size,
            None => self.in_memory.get(&digest).map_or(0, |bytes| bytes.len() as u64),
        }
    }

    /// Appends one object to a pack.
    pub fn write(&self, digest: Digest, to: &mut impl Write) -> io::Result<()> {
        if let Some(bytes) = self.in_memory.get(&digest) {
            return pack::write_bytes(to, digest, bytes);
        }
        let (path, size) = self.on_disk.get(&digest).ok_or(ContentError::NotInTree(digest))?;
        pack::write_file(to, digest, path, *size)
    }
}
