//! Reading the lists of an attempt's files: see [`trainyard_formats::artifact`].

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use trainyard_formats::artifact::{self, Inventory};
use trainyard_model::AttemptId;
use trainyard_model::artifact::{Artifact, MAX_ARTIFACTS};

use super::Logs;

/// A download asks for each of a job's files in turn, so the latest lists are kept parsed.
static CACHED_INVENTORIES: Mutex<VecDeque<Arc<IndexedInventory>>> = Mutex::new(VecDeque::new());
const MAX_CACHED_INVENTORIES: usize = 3;

pub(crate) struct IndexedInventory {
    attempt: AttemptId,
    pub(crate) inventory: Inventory,
    by_path: HashMap<PathBuf, usize>,
}

impl Logs {
    /// Returns `None` until the whole list is here. From then on it never changes, so it can be cached.
    pub(crate) fn inventory(&self, attempt: AttemptId) -> Option<Arc<IndexedInventory>> {
        let file = self.open(attempt, artifact::ARTIFACTS_FILE).ok()??;
        let cache = || CACHED_INVENTORIES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache().iter().find(|list| list.attempt == attempt) {
            return Some(Arc::clone(known));
        }
        let inventory: Inventory = serde_json::from_reader(BufReader::new(file)).ok()?;
        let by_path = inventory.files.iter().enumerate().map(|(at, file)| (file.path.clone(), at)).collect();
        let list = Arc::new(IndexedInventory { attempt, inventory, by_path });
        let mut cache = cache();
        cache.push_front(Arc::clone(&list));
        cache.truncate(MAX_CACHED_INVENTORIES);
        Some(list)
    }

    pub(crate) fn find_artifact(&self, list: &IndexedInventory, path: &Path) -> io::Result<Option<Artifact>> {
        if let Some(&at) = list.by_path.get(path) {
            return Ok(Some(list.inventory.files[at].clone()));
        }
        let Some(mut rest) = self.seek_in_rest(list.attempt, |other| other >= path)? else { return Ok(None) };
        Ok(read_artifact(&mut rest)?.filter(|file| file.path == path))
    }

    /// Returns a page of the files that the inventory leaves out, or `None` if the attempt has no list of those.
    pub(crate) fn artifacts_after(
        &self,
        attempt: AttemptId,
        after: Option<&Path>,
    ) -> io::Result<Option<Vec<Artifact>>> {
        let is_reached = |path: &Path| after.is_none_or(|after| path > after);
        let Some(mut rest) = self.seek_in_rest(attempt, is_reached)? else { return Ok(None) };
        let mut files = Vec::new();
        while files.len() < MAX_ARTIFACTS
            && let Some(file) = read_artifact(&mut rest)?
        {
            files.push(file);
        }
        Ok(Some(files))
    }

    /// Opens the sorted list of the files that the inventory leaves out, at the first line whose path `is_reached`.
    fn seek_in_rest(
        &self,
        attempt: AttemptId,
        is_reached: impl Fn(&Path) -> bool,
    ) -> io::Result<Option<BufReader<File>>> {
        let Some(file) = self.open(attempt, artifact::REST_FILE)? else { return Ok(None) };
        let mut low = 0;
        let mut high = file.metadata()?.len();
        let mut lines = BufReader::new(file);
        while low < high {
            let middle = low.midpoint(high);
            seek_line(&mut lines, middle)?;
            if read_artifact(&mut lines)?.is_none_or(|file| is_reached(&file.path)) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        seek_line(&mut lines, low)?;
        Ok(Some(lines))
    }
}

/// Seeks to the first line that begins at `offset` or later.
fn seek_line(lines: &mut BufReader<File>, offset: u64) -> io::Result<()> {
    lines.seek(SeekFrom::Start(offset.saturating_sub(1)))?;
    if offset > 0 {
        lines.skip_until(b'\n')?;
    }
    Ok(())
}

/// A line that a full disk has cut short is the end.
fn read_artifact(lines: &mut BufReader<File>) -> io::Result<Option<Artifact>> {
    let mut line = Vec::new();
    lines.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line).ok())
}
