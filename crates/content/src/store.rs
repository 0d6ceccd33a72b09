//! Objects in a folder, each in a file that is named by its hash. Every owner has a store of their own, so that a hash
//! opens nothing of another's, nor even tells that it exists.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fmt::Write as _;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempPath;
use trainyard_model::Size;
use trainyard_model::content::{Digest, MAX_ENTRIES, Tree};

use crate::survey::{self, Survey};
use crate::{Entry, disk, hash_file, in_parallel, invalid, listing, pack};

/// What an upload leaves free, for the database and the logs.
const SPARE: u64 = 16 << 20;
/// Above so many files, one sync of the filesystem is quicker than one of each.
const FEW: usize = 64;
/// For so long, an object that is in no tree may belong to an upload that is under way.
const UPLOAD_TIME: Duration = Duration::from_hours(48);

#[derive(Clone, Debug)]
pub struct Store(PathBuf);

/// Gets the path and the entry of each thing in a tree, a folder before what is in it. Says whether to enter a folder.
type Visitor<'a> = dyn FnMut(&str, &Entry) -> io::Result<bool> + 'a;

impl Store {
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        // In one allocation, since a submit asks for the path of each of its files.
        let mut path = OsString::with_capacity(self.0.as_os_str().len() + 80);
        path.push(&self.0);
        let _ = write!(path, "/objects/{:02x}/{digest}", digest.0[0]);
        path.into()
    }

    pub fn missing(&self, digests: &[Digest]) -> Vec<Digest> {
        let lacks = |part: &&[Digest]| part.iter().copied().filter(|&it| !self.path(it).exists()).collect::<Vec<_>>();
        in_parallel(&digests.chunks(256).collect::<Vec<_>>(), lacks).concat()
    }

    /// Takes up to `most` objects of a pack. With `durably`, none has its name before it would survive a power loss.
    pub fn receive(&self, mut pack: impl BufRead, most: usize, durably: bool) -> io::Result<usize> {
        let (drafts, mut arrived) = (self.make("drafts")?, Vec::<(Digest, TempPath)>::new());
        while arrived.len() < most
            && let Some(object) = pack::next(&mut pack)?
        {
            let (digest, draft) = (object.digest, tempfile::NamedTempFile::new_in(&drafts)?);
            if let Some(free) =
                disk::free_space(&drafts).filter(|&free| durably && free < object.size().saturating_add(SPARE))
            {
                return Err(io::Error::new(ErrorKind::StorageFull, format!("its disk has only {} free", Size(free))));
            }
            object.copy_to(draft.as_file())?;
            arrived.push((digest, draft.into_temp_path()));
        }
        let (count, mut folders) = (arrived.len(), BTreeSet::from([self.0.clone(), self.0.join("objects")]));
        durably.then(|| self.sync(arrived.iter().map(|(_, draft)| &**draft))).transpose()?;
        for (digest, draft) in arrived {
            folders.insert(self.make(&format!("objects/{digest:.2}"))?);
            draft.persist(self.path(digest))?;
        }
        folders.extend(self.0.ancestors().take(3).map(Path::to_owned));
        durably.then(|| self.sync(folders.iter().map(PathBuf::as_path))).transpose()?;
        Ok(count)
    }

    /// One that turns out to be damaged is removed, so that the next upload replaces it.
    pub fn send(&self, digest: Digest, to: &mut impl Write) -> io::Result<()> {
        let path = self.path(digest);
        pack::write_file(to, digest, &path, path.metadata()?.len()).inspect_err(|error| {
            let _ = (error.kind() == ErrorKind::InvalidData).then(|| fs::remove_file(&path));
        })
    }

    /// Hashes it again, and removes it if it is damaged.
    pub fn is_sound(&self, digest: Digest) -> bool {
        let path = self.path(digest);
        hash_file(&path).is_ok_and(|found| found == digest || fs::remove_file(path).is_ok_and(|()| false))
    }

    pub fn walk(&self, tree: Digest, visit: &mut Visitor<'_>) -> io::Result<()> {
        self.walk_from(tree, "", &mut 0, visit)
    }

    /// All of a tree, by path.
    pub fn entries(&self, tree: Digest) -> io::Result<Vec<(String, Entry)>> {
        let mut all = Vec::new();
        self.walk(tree, &mut |path, entry| {
            all.push((path.to_owned(), entry.clone()));
            Ok(true)
        })?;
        Ok(all)
    }

    /// Checks that a tree is whole, valid, and has at `most` so many entries, and notes that it has been accepted.
    /// `NotFound` means that a part is missing.
    pub fn accept(&self, sha256: Digest, most: u64) -> io::Result<Tree> {
        let tree = Survey::of(self, sha256, most)?;
        self.note_root(sha256).map(|()| tree)
    }

    pub fn note_root(&self, tree: Digest) -> io::Result<()> {
        File::create(self.make("roots")?.join(tree.to_string())).map(drop)
    }

    /// Removes what none of the `live` trees holds, and gives its size. Nothing may be accepted meanwhile.
    ///
    /// If it `is_original`, a live tree that cannot be read is an error, since nobody knows which files are its own.
    pub fn sweep(&self, live: &BTreeSet<Digest>, is_original: bool, dry_run: bool) -> io::Result<u64> {
        let digest_of = |path: &Path| path.file_name()?.to_str()?.parse::<Digest>().ok();
        let roots = disk::children(&self.0.join("roots"));
        let dead: Vec<_> = roots.iter().filter(|root| digest_of(root).is_none_or(|it| !live.contains(&it))).collect();
        let kept = self.objects_of(live.iter().copied(), is_original)?;
        let condemned = self.objects_of(dead.iter().filter_map(|root| digest_of(root)), false)?;
        let is_stale = |path: &Path| {
            path.metadata().and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > UPLOAD_TIME))
        };
        let is_litter = |path: &PathBuf| match digest_of(path) {
            Some(digest) => !kept.contains(&digest) && (condemned.contains(&digest) || is_stale(path)),
            None => is_stale(path),
        };
        let folders = disk::children(&self.0.join("objects")).into_iter().chain([self.0.join("drafts")]);
        let litter = folders.flat_map(|folder| disk::children(&folder)).filter(is_litter);
        litter.chain(dead.into_iter().cloned()).map(|path| disk::clear(&path, dry_run)).sum()
    }

    /// Unless they `must_be_whole`, as far as their listings are here and can be understood.
    fn objects_of(&self, trees: impl Iterator<Item = Digest>, must_be_whole: bool) -> io::Result<HashSet<Digest>> {
        // A file may have the bytes of a listing, as an empty one has those of an empty folder.
        let (mut objects, mut entered, mut pending) = (HashSet::new(), HashSet::new(), trees.collect::<Vec<_>>());
        while let Some(folder) = pending.pop() {
            if !entered.insert(folder) {
                continue;
            }
            if must_be_whole && hash_file(&self.path(folder)).ok() != Some(folder) {
                return Err(invalid(
                    "a listing is lost or damaged; `verify` and `data add` mend that, or prune its jobs",
                ));
            }
            let read = self.walk(folder, &mut |_, entry| {
                objects.extend(entry.object());
                pending.extend(entry.object().filter(|_| matches!(entry, Entry::Folder(_))));
                Ok(false)
            });
            match read {
                Err(error)
                    if must_be_whole || ![ErrorKind::NotFound, ErrorKind::InvalidData].contains(&error.kind()) =>
                {
                    return Err(error);
                }
                _ => objects.insert(folder),
            };
        }
        Ok(objects)
    }

    /// A few listings can describe a tree of any size, so it is counted as it unfolds.
    fn walk_from(&self, folder: Digest, prefix: &str, count: &mut u64, visit: &mut Visitor<'_>) -> io::Result<()> {
        survey::check_reach(prefix.matches('/').count(), prefix.len())?;
        for entry in listing::read(BufReader::new(File::open(self.path(folder))?)) {
            let (name, entry) = entry?;
            *count += 1;
            if *count > MAX_ENTRIES {
                return Err(invalid(format!("it has more than {MAX_ENTRIES} files and folders")));
            }
            let path = [prefix, &name].concat();
            if let (true, Entry::Folder(inner)) = (visit(&path, &entry)?, entry) {
                self.walk_from(inner, &(path + "/"), count, visit)?;
            }
        }
        Ok(())
    }

    fn make(&self, folder: &str) -> io::Result<PathBuf> {
        let path = self.0.join(folder);
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map(|()| path)
    }

    fn sync<'a>(&self, paths: impl ExactSizeIterator<Item = &'a Path>) -> io::Result<()> {
        if paths.len() > FEW {
            return disk::sync_filesystem(&self.0);
        }
        paths.filter(|path| path.exists()).try_for_each(|path| File::open(path)?.sync_all())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Listings, hash_bytes};

    fn put(store: &Store, objects: &[&[u8]]) {
        let mut pack = Vec::new();
        objects.iter().for_each(|bytes| pack::write_bytes(&mut pack, hash_bytes(bytes), bytes).unwrap());
        store.receive(&pack[..], usize::MAX, true).unwrap();
    }

    /// Each file is named by what it holds.
    fn add(store: &Store, files: &[&str]) -> Digest {
        let entry = |text: &&str| {
            put(store, &[text.as_bytes()]);
            let (sha256, size) = (hash_bytes(text.as_bytes()), text.len() as u64);
            (format!("in/{text}"), Entry::File { sha256, size, executable: false })
        };
        let listings = Listings::of(files.iter().map(entry)).unwrap();
        put(store, &listings.objects.values().map(Vec::as_slice).collect::<Vec<_>>());
        store.accept(listings.tree.sha256, MAX_ENTRIES).unwrap().sha256
    }

    #[test]
    fn what_arrives_under_a_false_hash_or_cut_short_is_not_kept() {
        let folder = tempfile::tempdir().unwrap();
        let (store, digest) = (Store::at(folder.path().into()), hash_bytes(b"true"));
        for (pack, kind) in [("4\nfake", ErrorKind::InvalidData), ("4\ntru", ErrorKind::UnexpectedEof)] {
            assert_eq!(store.receive(format!("{digest} {pack}").as_bytes(), 9, true).unwrap_err().kind(), kind);
            assert_eq!(store.missing(&[digest]), [digest]);
            assert!(disk::children(&folder.path().join("drafts")).is_empty());
        }
    }

    #[test]
    fn nothing_is_swept_beside_a_live_tree_of_a_kind_that_is_not_known() {
        let folder = tempfile::tempdir().unwrap();
        let (store, listing) = (Store::at(folder.path().into()), b"[\"a\",{\"of_the_future\":1}]\n");
        put(&store, &[listing]);
        assert!(store.sweep(&BTreeSet::from([hash_bytes(listing)]), true, false).is_err());
    }

    #[test]
    fn a_sweep_spares_live_trees_and_uploads_under_way() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path().into());
        let (kept, dropped) = (add(&store, &["both", "kept"]), add(&store, &["both", "dropped"]));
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
        let store = Store::at(folder.path().into());
        let (kept, _dropped) = (add(&store, &["both"]), add(&store, &["both", "other"]));
        assert_eq!(store.accept(kept, 1).unwrap_err().kind(), ErrorKind::InvalidData);
        fs::write(store.path(kept), "").unwrap();
        store.sweep(&BTreeSet::from([kept]), true, false).unwrap_err();
        assert_eq!(store.accept(kept, MAX_ENTRIES).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(store.missing(&[kept, hash_bytes(b"both")]), [kept]);
    }

    #[test]
    fn a_tree_without_end_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (store, mut listing) = (Store::at(folder.path().into()), String::new());
        for _ in 0..=survey::MAX_DEPTH + 1 {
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
