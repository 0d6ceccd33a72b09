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
static LATEST: Mutex<VecDeque<Arc<Parsed>>> = Mutex::new(VecDeque::new());
const KEPT: usize = 3;

pub(crate) struct Parsed {
    attempt: AttemptId,
    pub(crate) inventory: Inventory,
    by_path: HashMap<PathBuf, usize>,
}

impl Logs {
    /// A list that has been read whole never changes.
    pub(crate) fn inventory(&self, attempt: AttemptId) -> Option<Arc<Parsed>> {
        let file = self.open(attempt, artifact::FILE).ok()??;
        let latest = || LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = latest().iter().find(|parsed| parsed.attempt == attempt) {
            return Some(Arc::clone(known));
        }
        let inventory: Inventory = serde_json::from_reader(BufReader::new(file)).ok()?;
        let by_path = inventory.files.iter().enumerate().map(|(at, file)| (file.path.clone(), at)).collect();
        let parsed = Arc::new(Parsed { attempt, inventory, by_path });
        let mut latest = latest();
        latest.push_front(Arc::clone(&parsed));
        latest.truncate(KEPT);
        Some(parsed)
    }

    pub(crate) fn artifact(&self, parsed: &Parsed, path: &Path) -> io::Result<Option<Artifact>> {
        if let Some(&at) = parsed.by_path.get(path) {
            return Ok(Some(parsed.inventory.files[at].clone()));
        }
        let Some(mut rest) = self.rest_from(parsed.attempt, |other| other >= path)? else { return Ok(None) };
        Ok(next(&mut rest)?.filter(|file| file.path == path))
    }

    /// Nothing if the attempt has no list of the rest.
    pub(crate) fn rest_after(&self, attempt: AttemptId, after: Option<&Path>) -> io::Result<Option<Vec<Artifact>>> {
        let rest = self.rest_from(attempt, |path| after.is_none_or(|after| path > after))?;
        rest.map(|mut rest| std::iter::from_fn(|| next(&mut rest).transpose()).take(MAX_ARTIFACTS).collect())
            .transpose()
    }

    /// At the first line whose path `is_reached`, which a bisection finds.
    fn rest_from(&self, attempt: AttemptId, is_reached: impl Fn(&Path) -> bool) -> io::Result<Option<BufReader<File>>> {
        let Some(file) = self.open(attempt, artifact::REST_FILE)? else { return Ok(None) };
        let (mut low, mut high) = (0, file.metadata()?.len());
        let mut lines = BufReader::new(file);
        while low < high {
            let middle = low.midpoint(high);
            seek_line(&mut lines, middle)?;
            if next(&mut lines)?.is_none_or(|file| is_reached(&file.path)) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        seek_line(&mut lines, low)?;
        Ok(Some(lines))
    }
}

/// To the first line that begins at `offset` or later.
fn seek_line(lines: &mut BufReader<File>, offset: u64) -> io::Result<()> {
    lines.seek(SeekFrom::Start(offset.saturating_sub(1)))?;
    if offset > 0 {
        lines.skip_until(b'\n')?;
    }
    Ok(())
}

/// A line that a full disk has cut short is the end.
fn next(lines: &mut BufReader<File>) -> io::Result<Option<Artifact>> {
    let mut line = Vec::new();
    lines.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line).ok())
}
