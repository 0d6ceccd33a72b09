//! Asking the agent for the objects of one tree, and laying the tree out on the disk.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use trainyard_content::{ContentStore, Entry, cannot, disk};
use trainyard_model::Size;
use trainyard_model::content::{Digest, MAX_DIGESTS, MissingObjects};

use crate::error::StagingError;
use crate::report::{Reporter, StagingMessage};
use crate::request::StagingRequest;

/// A fetch leaves this many bytes free, for the logs of the running jobs.
const SPACE_FOR_LOGS: u64 = 1 << 20;
const FETCH_STATUS_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct TreeFetcher<'a> {
    pub(super) request: &'a StagingRequest,
    pub(super) store: &'a ContentStore,
    pub(super) packs: &'a mut dyn BufRead,
    pub(super) reporter: &'a Reporter,
    pub(super) tree: Digest,
    /// What messages call the tree, such as "its code".
    pub(super) what: &'a str,
}

impl TreeFetcher<'_> {
    /// Returns the tree's entries. The listings that are missing or damaged are fetched first, one level at a time.
    pub(super) fn entries(&mut self) -> io::Result<Vec<(String, Entry)>> {
        let store = self.store;
        store.add_root(self.tree)?;
        let mut level = vec![self.tree];
        let mut seen = HashSet::new();
        while !level.is_empty() {
            let missing: Vec<_> = level.iter().copied().filter(|&listing| !store.verify(listing)).collect();
            self.fetch_into_store(&missing, 0)?;
            let mut next_level = BTreeSet::new();
            for listing in level {
                store.walk(listing, &mut |_, entry| {
                    if let Entry::Folder(subfolder) = *entry
                        && seen.insert(subfolder)
                    {
                        next_level.insert(subfolder);
                    }
                    Ok(false)
                })?;
            }
            level = next_level.into_iter().collect();
        }
        store.entries(self.tree)
    }

    pub(super) fn fetch_into_store(&mut self, digests: &[Digest], total_size: u64) -> io::Result<()> {
        let store = self.store;
        self.fetch(digests, total_size, |pack| Ok(store.receive(pack, 1, false)? == 1))
    }

    /// Requests the objects, and calls `read_object` once for each. That returns false if the pack has ended.
    pub(super) fn fetch(
        &mut self,
        digests: &[Digest],
        total_size: u64,
        mut read_object: impl FnMut(&mut io::BufReader<ProgressReader<'_>>) -> io::Result<bool>,
    ) -> io::Result<()> {
        let Self { reporter, what, tree, .. } = *self;
        let report = |bytes| {
            reporter.status(&format!("fetching {what}: {} of {}", Size(total_size.min(bytes)), Size(total_size)))
        };
        let reader = ProgressReader { inner: self.packs, bytes_read: 0, reported_at: Instant::now(), report: &report };
        let mut pack = io::BufReader::with_capacity(128 * 1024, reader);
        for batch in digests.chunks(MAX_DIGESTS) {
            StagingMessage::Missing(MissingObjects { tree, digests: batch.to_vec() }).send()?;
            for _ in batch {
                let source = match read_object(&mut pack) {
                    Ok(true) => continue,
                    Ok(false) => io::ErrorKind::UnexpectedEof.into(),
                    Err(error) => error,
                };
                return Err(StagingError::Fetch { what: what.to_owned(), source }.into());
            }
        }
        Ok(())
    }

    /// Blocks until the disk of `folder` has room. Failing instead would fail every job of a sweep, one after another.
    pub(super) fn wait_for_room(&self, folder: &Path, size: u64) -> io::Result<()> {
        while let Some(free) = disk::free_space(folder)
            && size > 0
            && free < size.saturating_add(SPACE_FOR_LOGS)
        {
            self.reporter.status(&format!(
                "{} needs {} on the node's disk, which has {} free",
                self.what,
                Size(size),
                Size(free)
            ))?;
            std::thread::sleep(FETCH_STATUS_INTERVAL);
        }
        Ok(())
    }
}

pub(super) struct ProgressReader<'a> {
    inner: &'a mut dyn BufRead,
    bytes_read: u64,
    reported_at: Instant,
    report: &'a dyn Fn(u64) -> io::Result<()>,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.bytes_read += length as u64;
        if self.reported_at.elapsed() > FETCH_STATUS_INTERVAL {
            self.reported_at = Instant::now();
            (self.report)(self.bytes_read)?;
        }
        Ok(length)
    }
}

/// A file of a tree that has yet to be written.
pub(super) struct PendingFile<'a> {
    pub(super) path: &'a str,
    pub(super) sha256: Digest,
    pub(super) size: u64,
    pub(super) executable: bool,
}

/// Creates the folders and symlinks among `entries` under `root`, and returns the files.
pub(super) fn create_skeleton<'a>(
    root: &Path,
    entries: impl IntoIterator<Item = &'a (String, Entry)>,
) -> io::Result<Vec<PendingFile<'a>>> {
    let mut files = Vec::new();
    for (path, entry) in entries {
        let to = root.join(path);
        match *entry {
            Entry::File { sha256, size, executable } => files.push(PendingFile { path, sha256, size, executable }),
            Entry::Folder(_) => std::fs::create_dir(&to).map_err(cannot("create", &to))?,
            Entry::Link(ref target) => std::os::unix::fs::symlink(target, &to).map_err(cannot("create", &to))?,
        }
    }
    Ok(files)
}
