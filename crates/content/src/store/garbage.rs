//! Garbage collection, by marking from the trees that jobs and data sets refer to.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use trainyard_model::content::Digest;

use super::ContentStore;
use crate::disk;
use crate::error::ContentError;
use crate::hash::hash_file;
use crate::listing::Entry;

/// An object that is in no tree is kept for this long, since it may belong to an upload that is under way.
const UPLOAD_GRACE: Duration = Duration::from_hours(48);

impl ContentStore {
    /// Removes the objects that none of the `live` trees has, and returns the bytes freed. The caller must not accept a
    /// tree meanwhile.
    ///
    /// `is_original` is set for the server's store, whose objects cannot be fetched again. There, a live tree that
    /// cannot be read is an error, because nobody knows which objects it needs.
    pub fn sweep(&self, live: &BTreeSet<Digest>, is_original: bool, dry_run: bool) -> io::Result<u64> {
        let mut dead_roots = disk::children(&self.0.join("roots"));
        dead_roots.retain(|root| digest_in_name(root).is_none_or(|digest| !live.contains(&digest)));
        let live_objects = self.reachable_from(live.iter().copied(), is_original)?;
        let dead_objects = self.reachable_from(dead_roots.iter().filter_map(|root| digest_in_name(root)), false)?;
        let is_garbage = |path: &Path| match digest_in_name(path) {
            Some(digest) if live_objects.contains(&digest) => false,
            Some(digest) if dead_objects.contains(&digest) => true,
            _ => is_past_upload_grace(path),
        };

        let mut folders = disk::children(&self.0.join("objects"));
        folders.push(self.0.join("drafts"));
        let mut freed = 0;
        for path in folders.iter().flat_map(|folder| disk::children(folder)) {
            if is_garbage(&path) {
                freed += disk::clear(&path, dry_run)?;
            }
        }
        for root in &dead_roots {
            freed += disk::clear(root, dry_run)?;
        }
        Ok(freed)
    }

    /// The objects of these trees. Unless `is_strict`, a listing that is missing or invalid is skipped.
    fn reachable_from(&self, trees: impl Iterator<Item = Digest>, is_strict: bool) -> io::Result<HashSet<Digest>> {
        let mut objects = HashSet::new();
        // This is not the same as `objects`: a file may have the bytes of a listing, as an empty file has those of an
        // empty folder.
        let mut visited = HashSet::new();
        let mut pending: Vec<_> = trees.collect();
        while let Some(folder) = pending.pop() {
            if !visited.insert(folder) {
                continue;
            }
            if is_strict && hash_file(&self.path(folder)).ok() != Some(folder) {
                return Err(ContentError::DamagedListing.into());
            }
            let walked = self.walk(folder, &mut |_, entry| {
                objects.extend(entry.object());
                if let Entry::Folder(subfolder) = entry {
                    pending.push(*subfolder);
                }
                Ok(false)
            });
            if let Err(error) = walked
                && (is_strict || !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData))
            {
                return Err(error);
            }
            objects.insert(folder);
        }
        Ok(objects)
    }
}

fn digest_in_name(path: &Path) -> Option<Digest> {
    path.file_name()?.to_str()?.parse().ok()
}

fn is_past_upload_grace(path: &Path) -> bool {
    let modified = path.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > UPLOAD_GRACE))
}
