//! A folder of objects, each in a file that is named by its hash.
//!
//! Every owner has a store of their own, so that knowing a hash neither opens another user's file nor reveals that it
//! exists. A store has three folders: `objects`, `drafts` for objects that are still arriving, and `roots`, with an
//! empty file for each tree that has been accepted.

mod garbage;
mod validate;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Write as _;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use trainyard_model::Size;
use trainyard_model::content::{Digest, MAX_ENTRIES, Tree};

use crate::error::ContentError;
use crate::hash::hash_file;
use crate::listing::{self, Entry};
use crate::parallel::in_parallel;
use crate::{disk, pack};

/// An upload must leave this many bytes free, for the database and the logs.
const RESERVED_DISK_SPACE: u64 = 16 << 20;
/// With more files than this, one sync of the whole filesystem is quicker than a sync of each.
const MAX_SEPARATE_SYNCS: usize = 64;
/// How many objects a thread looks up at a time.
const LOOKUPS_PER_BATCH: usize = 256;

#[derive(Clone, Debug)]
pub struct ContentStore(PathBuf);

/// Is called with each path and entry of a tree, parents first. For a folder, it returns whether to descend.
type Visitor<'a> = dyn FnMut(&str, &Entry) -> io::Result<bool> + 'a;

impl ContentStore {
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        // A submit asks for the path of each of its files, so this makes a single allocation.
        let mut path = OsString::with_capacity(self.0.as_os_str().len() + 80);
        path.push(&self.0);
        // Writing to a string cannot fail.
        let _ = write!(path, "/objects/{:02x}/{digest}", digest.0[0]);
        path.into()
    }

    /// Those of `digests` that the store does not have.
    pub fn missing(&self, digests: &[Digest]) -> Vec<Digest> {
        let batches: Vec<_> = digests.chunks(LOOKUPS_PER_BATCH).collect();
        let missing_in =
            |batch: &&[Digest]| batch.iter().copied().filter(|&digest| !self.path(digest).exists()).collect::<Vec<_>>();
        in_parallel(&batches, missing_in).concat()
    }

    /// Stores up to `max_objects` objects from a pack, and returns how many there were. With `durably`, each object is
    /// synced before it gets its name, so that a power loss cannot leave a name without its bytes.
    pub fn receive(&self, mut pack: impl BufRead, max_objects: usize, durably: bool) -> io::Result<usize> {
        let temp_folder = self.create_folder("drafts")?;
        let mut received = Vec::<(Digest, TempPath)>::new();
        while received.len() < max_objects
            && let Some(object) = pack::next(&mut pack)?
        {
            let digest = object.digest;
            let temp_file = tempfile::NamedTempFile::new_in(&temp_folder)?;
            if durably
                && let Some(free) = disk::free_space(&temp_folder)
                && free < object.size().saturating_add(RESERVED_DISK_SPACE)
            {
                return Err(ContentError::DiskFull(Size(free)).into());
            }
            object.copy_to(temp_file.as_file())?;
            received.push((digest, temp_file.into_temp_path()));
        }
        if durably {
            self.sync(received.iter().map(|(_, temp_path)| &**temp_path))?;
        }

        let count = received.len();
        let mut changed_folders = BTreeSet::from([self.0.join("objects")]);
        for (digest, temp_path) in received {
            changed_folders.insert(self.create_folder(&format!("objects/{digest:.2}"))?);
            temp_path.persist(self.path(digest))?;
        }
        if durably {
            // The store's own folder and its parent may be new too.
            changed_folders.extend(self.0.ancestors().take(3).map(Path::to_owned));
            self.sync(changed_folders.iter().map(PathBuf::as_path))?;
        }
        Ok(count)
    }

    /// Appends an object to a pack. An object that turns out to be damaged is removed, so that the next upload
    /// replaces it.
    pub fn send(&self, digest: Digest, to: &mut impl Write) -> io::Result<()> {
        let path = self.path(digest);
        let sent = pack::write_file(to, digest, &path, path.metadata()?.len());
        if sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidData) {
            // The damage is the error to report. If the file stays, the next send tries again.
            let _ = fs::remove_file(&path);
        }
        sent
    }

    /// Whether the store has the object with the right bytes. A damaged one is removed.
    pub fn verify(&self, digest: Digest) -> bool {
        let path = self.path(digest);
        let Ok(actual) = hash_file(&path) else { return false };
        if actual != digest {
            // The answer is the same if the file stays.
            let _ = fs::remove_file(path);
        }
        actual == digest
    }

    pub fn walk(&self, tree: Digest, visit: &mut Visitor<'_>) -> io::Result<()> {
        self.walk_from(tree, "", &mut 0, visit)
    }

    /// Every path and entry of a tree, parents first.
    pub fn entries(&self, tree: Digest) -> io::Result<Vec<(String, Entry)>> {
        let mut entries = Vec::new();
        self.walk(tree, &mut |path, entry| {
            entries.push((path.to_owned(), entry.clone()));
            Ok(true)
        })?;
        Ok(entries)
    }

    /// Checks that an uploaded tree is complete, valid and within `max_entries`, and records it as a root. An error of
    /// the kind `NotFound` means that one of its objects is missing.
    pub fn accept(&self, root: Digest, max_entries: u64) -> io::Result<Tree> {
        let tree = validate::validate_tree(self, root, max_entries)?;
        self.add_root(root)?;
        Ok(tree)
    }

    /// Records that the store has this tree, so that its objects go at once when no job or data set needs it.
    pub fn add_root(&self, tree: Digest) -> io::Result<()> {
        File::create(self.create_folder("roots")?.join(tree.to_string())).map(drop)
    }

    /// Counts the entries as it goes, since a few listings that refer to each other can describe a tree of any size.
    fn walk_from(&self, folder: Digest, prefix: &str, count: &mut u64, visit: &mut Visitor<'_>) -> io::Result<()> {
        validate::check_depth(prefix.matches('/').count(), prefix.len())?;
        for entry in listing::read(BufReader::new(File::open(self.path(folder))?)) {
            let (name, entry) = entry?;
            *count += 1;
            if *count > MAX_ENTRIES {
                return Err(ContentError::TooManyEntries(MAX_ENTRIES).into());
            }
            let path = [prefix, &name].concat();
            let should_descend = visit(&path, &entry)?;
            if should_descend && let Entry::Folder(subfolder) = entry {
                self.walk_from(subfolder, &(path + "/"), count, visit)?;
            }
        }
        Ok(())
    }

    fn create_folder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.0.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        Ok(path)
    }

    fn sync<'a>(&self, paths: impl ExactSizeIterator<Item = &'a Path>) -> io::Result<()> {
        if paths.len() > MAX_SEPARATE_SYNCS {
            return disk::sync_filesystem(&self.0);
        }
        for path in paths.filter(|path| path.exists()) {
            File::open(path)?.sync_all()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Listings, hash_bytes};

    fn put(store: &ContentStore, objects: &[&[u8]]) {
        let mut pack = Vec::new();
        for bytes in objects {
            pack::write_bytes(&mut pack, hash_bytes(bytes), bytes).unwrap();
        }
        store.receive(&pack[..], usize::MAX, true).unwrap();
    }

    /// Adds a tree in which each file's name is also its content.
    fn add(store: &ContentStore, files: &[&str]) -> Digest {
        let entry = |text: &&str| {
            put(store, &[text.as_bytes()]);
            (
                format!("in/{text}"),
                Entry::File { sha256: hash_bytes(text.as_bytes()), size: text.len() as u64, executable: false },
            )
        };
        let listings = Listings::of(files.iter().map(entry)).unwrap();
        put(store, &listings.objects.values().map(Vec::as_slice).collect::<Vec<_>>());
        store.accept(listings.tree.sha256, MAX_ENTRIES).unwrap().sha256
    }

    #[test]
    fn what_arrives_under_a_false_hash_or_cut_short_is_not_kept() {
        let folder = tempfile::tempdir().unwrap();
        let store = ContentStore::at(folder.path().into());
        let digest = hash_bytes(b"true");
        for (pack, kind) in [("4\nfake", ErrorKind::InvalidData), ("4\ntru", ErrorKind::UnexpectedEof)] {
            assert_eq!(store.receive(format!("{digest} {pack}").as_bytes(), 9, true).unwrap_err().kind(), kind);
            assert_eq!(store.missing(&[digest]), [digest]);
            assert!(disk::children(&folder.path().join("drafts")).is_empty());
        }
    }

    #[test]
    fn nothing_is_swept_beside_a_live_tree_of_a_kind_that_is_not_known() {
        let folder = tempfile::tempdir().unwrap();
        let store = ContentStore::at(folder.path().into());
        let listing = b"[\"a\",{\"of_the_future\":1}]\n";
        put(&store, &[listing]);
        assert!(store.sweep(&BTreeSet::from([hash_bytes(listing)]), true, false).is_err());
    }

    #[test]
    fn a_sweep_spares_live_trees_and_uploads_under_way() {
        let folder = tempfile::tempdir().unwrap();
        let store = ContentStore::at(folder.path().into());
        let kept = add(&store, &["both", "kept"]);
        let dropped = add(&store, &["both", "dropped"]);
        put(&store, &[b"uploading"]);
        let live = BTreeSet::from([kept]);
        let foreseen = store.sweep(&live, true, true).unwrap();
        store.accept(dropped, MAX_ENTRIES).unwrap();
        assert_eq!(store.sweep(&live, true, false).unwrap(), foreseen);
        let digests = ["both", "kept", "uploading", "dropped"].map(|text| hash_bytes(text.as_bytes()));
        assert_eq!(store.missing(&digests), digests[3..]);
        assert_eq!(store.accept(kept, MAX_ENTRIES).unwrap().files, 2);
        assert_eq!(store.accept(dropped, MAX_ENTRIES).unwrap_err().kind(), ErrorKind::NotFound);
    }

    #[test]
    fn a_damaged_listing_costs_no_file_and_is_asked_for_again() {
        let folder = tempfile::tempdir().unwrap();
        let store = ContentStore::at(folder.path().into());
        let kept = add(&store, &["both"]);
        add(&store, &["both", "other"]);
        assert_eq!(store.accept(kept, 1).unwrap_err().kind(), ErrorKind::InvalidData);
        fs::write(store.path(kept), "").unwrap();
        store.sweep(&BTreeSet::from([kept]), true, false).unwrap_err();
        assert_eq!(store.accept(kept, MAX_ENTRIES).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(store.missing(&[kept, hash_bytes(b"both")]), [kept]);
    }

    #[test]
    fn a_tree_without_end_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let store = ContentStore::at(folder.path().into());
        let mut listing = String::new();
        for _ in 0..=validate::MAX_TREE_DEPTH + 1 {
            put(&store, &[listing.as_bytes()]);
            let inner = hash_bytes(listing.as_bytes());
            listing = format!("[\"a\",{{\"folder\":\"{inner}\"}}]\n[\"b\",{{\"folder\":\"{inner}\"}}]\n");
        }
        put(&store, &[listing.as_bytes()]);
        assert_eq!(
            store.accept(hash_bytes(listing.as_bytes()), MAX_ENTRIES).unwrap_err().kind(),
            ErrorKind::InvalidData
        );
    }
}
