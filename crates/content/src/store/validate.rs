//! Validating an uploaded tree. A few listings that refer to each other can describe a tree of any size, so each
//! listing is read only once.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind};

use trainyard_model::content::{Digest, Tree};

use super::{ContentStore, LOOKUPS_PER_BATCH};
use crate::error::ContentError;
use crate::listing::{self, Entry};
use crate::parallel::in_parallel;

pub(super) const MAX_TREE_DEPTH: usize = 100;
const MAX_TREE_PATH_LENGTH: usize = 3000;
/// Files are checked whenever this many have been listed, which bounds the memory.
const MAX_UNCHECKED_FILES: usize = 1 << 16;

struct TreeValidator<'a> {
    store: &'a ContentStore,
    max_entries: u64,
    measured_folders: HashMap<Digest, SubtreeTotals>,
    /// Each file with the size that its listing claims.
    unchecked_files: Vec<(Digest, u64)>,
}

#[derive(Clone, Copy, Default)]
struct SubtreeTotals {
    entries: u64,
    files: u64,
    size: u64,
    depth: usize,
    longest_path: usize,
}

pub(super) fn validate_tree(store: &ContentStore, root: Digest, max_entries: u64) -> io::Result<Tree> {
    let mut validator =
        TreeValidator { store, max_entries, measured_folders: HashMap::new(), unchecked_files: Vec::new() };
    let totals = validator.measure(root, 0)?;
    check_depth(totals.depth, totals.longest_path)?;
    validator.check_files()?;
    Ok(Tree { sha256: root, files: totals.files, size: totals.size })
}

pub(super) fn check_depth(depth: usize, path_length: usize) -> Result<(), ContentError> {
    if depth > MAX_TREE_DEPTH || path_length > MAX_TREE_PATH_LENGTH {
        return Err(ContentError::TooDeep { max_depth: MAX_TREE_DEPTH, max_path: MAX_TREE_PATH_LENGTH });
    }
    Ok(())
}

impl TreeValidator<'_> {
    fn measure(&mut self, folder: Digest, depth: usize) -> io::Result<SubtreeTotals> {
        if let Some(&totals) = self.measured_folders.get(&folder) {
            return Ok(totals);
        }
        check_depth(depth, 0)?;
        if !self.store.verify(folder) {
            return Err(ErrorKind::NotFound.into());
        }
        let mut totals = SubtreeTotals::default();
        for entry in listing::read(BufReader::new(File::open(self.store.path(folder))?)) {
            let (name, entry) = entry?;
            let child = self.measure_entry(&name, &entry, depth)?;
            totals.entries += 1 + child.entries;
            totals.files += child.files;
            totals.size = totals.size.saturating_add(child.size);
            totals.depth = totals.depth.max(child.depth);
            totals.longest_path = totals.longest_path.max(child.longest_path);
            if totals.entries > self.max_entries {
                return Err(ContentError::TooManyEntries(self.max_entries).into());
            }
        }
        self.measured_folders.insert(folder, totals);
        Ok(totals)
    }

    fn measure_entry(&mut self, name: &str, entry: &Entry, depth: usize) -> io::Result<SubtreeTotals> {
        match *entry {
            Entry::Folder(listing) => {
                let inner = self.measure(listing, depth + 1)?;
                Ok(SubtreeTotals { depth: inner.depth + 1, longest_path: name.len() + 1 + inner.longest_path, ..inner })
            }
            Entry::File { sha256, size, .. } => {
                self.unchecked_files.push((sha256, size));
                if self.unchecked_files.len() == MAX_UNCHECKED_FILES {
                    self.check_files()?;
                }
                Ok(SubtreeTotals { files: 1, size, ..SubtreeTotals::default() })
            }
            Entry::Link(_) => Ok(SubtreeTotals::default()),
        }
    }

    fn check_files(&mut self) -> io::Result<()> {
        let files = std::mem::take(&mut self.unchecked_files);
        let batches: Vec<_> = files.chunks(LOOKUPS_PER_BATCH).collect();
        let check = |&(digest, size): &(Digest, u64)| check_size(self.store, digest, size);
        in_parallel(&batches, |batch| batch.iter().try_for_each(check)).into_iter().collect()
    }
}

/// If the size is wrong, either the listing lies or the object is damaged. A damaged object counts as missing, so that
/// it is uploaded again.
fn check_size(store: &ContentStore, digest: Digest, size: u64) -> io::Result<()> {
    if store.path(digest).metadata()?.len() == size {
        Ok(())
    } else if store.verify(digest) {
        Err(ContentError::WrongSize(digest).into())
    } else {
        Err(ErrorKind::NotFound.into())
    }
}
