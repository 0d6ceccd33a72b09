//! Checks a tree that has been sent. A few listings can describe one of any size, so each is read only once.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind};

use trainyard_model::content::{Digest, Tree};

use crate::{Entry, Store, in_parallel, invalid, listing};

pub(crate) const MAX_DEPTH: usize = 100;
const MAX_PATH: usize = 3000;
const FILES_AT_ONCE: usize = 1 << 16;

pub(crate) struct Survey<'a> {
    store: &'a Store,
    most_entries: u64,
    folders: HashMap<Digest, Extent>,
    /// Each with the size that its listing gives.
    unchecked: Vec<(Digest, u64)>,
}

/// Of all that is under a folder.
#[derive(Clone, Copy, Default)]
struct Extent {
    entries: u64,
    files: u64,
    size: u64,
    depth: usize,
    longest_path: usize,
}

pub(crate) fn check_reach(depth: usize, path: usize) -> io::Result<()> {
    let problem = || invalid(format!("it has folders more than {MAX_DEPTH} deep, or a path above {MAX_PATH} bytes"));
    if depth > MAX_DEPTH || path > MAX_PATH { Err(problem()) } else { Ok(()) }
}

impl Survey<'_> {
    pub(crate) fn of(store: &Store, sha256: Digest, most_entries: u64) -> io::Result<Tree> {
        let mut survey = Survey { store, most_entries, folders: HashMap::new(), unchecked: Vec::new() };
        let Extent { files, size, depth, longest_path, .. } = survey.measure(sha256, 0)?;
        check_reach(depth, longest_path)?;
        survey.check_files().map(|()| Tree { sha256, files, size })
    }

    fn measure(&mut self, folder: Digest, depth: usize) -> io::Result<Extent> {
        if let Some(&known) = self.folders.get(&folder) {
            return Ok(known);
        }
        check_reach(depth, 0)?;
        self.store.is_sound(folder).then_some(()).ok_or(ErrorKind::NotFound)?;
        let mut all = Extent::default();
        for entry in listing::read(BufReader::new(File::open(self.store.path(folder))?)) {
            let inner = match entry? {
                (name, Entry::Folder(listing)) => {
                    let inner = self.measure(listing, depth + 1)?;
                    Extent { depth: inner.depth + 1, longest_path: name.len() + 1 + inner.longest_path, ..inner }
                }
                (_, Entry::File { sha256, size, .. }) => {
                    self.unchecked.push((sha256, size));
                    (self.unchecked.len() == FILES_AT_ONCE).then(|| self.check_files()).transpose()?;
                    Extent { files: 1, size, ..Extent::default() }
                }
                (_, Entry::Link(_)) => Extent::default(),
            };
            all = Extent {
                entries: all.entries + 1 + inner.entries,
                files: all.files + inner.files,
                size: all.size.saturating_add(inner.size),
                depth: all.depth.max(inner.depth),
                longest_path: all.longest_path.max(inner.longest_path),
            };
            if all.entries > self.most_entries {
                return Err(invalid(format!("it has more than {} files and folders", self.most_entries)));
            }
        }
        self.folders.insert(folder, all);
        Ok(all)
    }

    fn check_files(&mut self) -> io::Result<()> {
        let (store, files) = (self.store, std::mem::take(&mut self.unchecked));
        let has_size = |&(digest, size): &(_, u64)| match store.path(digest).metadata()?.len() {
            length if length == size => Ok(()),
            _ if store.is_sound(digest) => Err(invalid(format!("a listing gives the wrong size for {digest}"))),
            _ => Err(ErrorKind::NotFound.into()),
        };
        let parts: Vec<_> = files.chunks(256).collect();
        in_parallel(&parts, |part| part.iter().try_for_each(has_size)).into_iter().collect()
    }
}
