//! The Hugging Face Trainer's `trainer_state.json`.
//!
//! Each checkpoint has a copy with the whole history so far, including that of the attempts before a resume. Only the
//! rows that are new go into the feed, as JSON lines, so the feed does not grow with the square of the run's length.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::metrics::parse_python_json;
use super::walk::FileVersion;

const MAX_STATE_BYTES: u64 = 64 * 1024 * 1024;

pub(crate) fn is_trainer_state(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name == "trainer_state.json")
}

#[derive(Deserialize)]
struct TrainerState {
    #[serde(default)]
    global_step: u64,
    log_history: Vec<Map<String, Value>>,
}

impl TrainerState {
    /// Returns `None` also for a file that is still being written.
    fn read(path: &Path) -> Option<Self> {
        let mut text = String::new();
        File::open(path).ok()?.take(MAX_STATE_BYTES).read_to_string(&mut text).ok()?;
        parse_python_json(&text)
    }

    fn hash_of_row(&self, index: usize) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        (index, serde_json::to_string(self.log_history.get(index)?).ok()?).hash(&mut hasher);
        Some(hasher.finish())
    }
}

/// How a history ended that was there before the attempt, which may resume from it.
#[derive(Clone, Copy)]
pub(crate) struct HistoryEnd {
    step: u64,
    last_index: usize,
    last_row: u64,
}

impl HistoryEnd {
    pub(super) fn of_file(path: &Path) -> Option<Self> {
        let state = TrainerState::read(path)?;
        let last_index = state.log_history.len().checked_sub(1)?;
        Some(Self { step: state.global_step, last_index, last_row: state.hash_of_row(last_index)? })
    }

    fn is_continued_by(self, state: &TrainerState) -> bool {
        self.step < state.global_step && state.hash_of_row(self.last_index) == Some(self.last_row)
    }
}

#[derive(Default)]
pub(crate) struct TrainerHistory {
    versions_read: HashMap<PathBuf, FileVersion>,
    /// The `output_dir` of each Trainer of the job.
    runs: Vec<PathBuf>,
    /// The hashes of the rows that have been passed on, or belong to an earlier attempt.
    known_rows: HashSet<u64>,
}

impl TrainerHistory {
    /// Returns the rows that this copy of the state adds, as JSON lines.
    pub(crate) fn new_rows(&mut self, path: &Path, metadata: &Metadata, earlier: &[HistoryEnd]) -> String {
        let version = FileVersion::of(metadata);
        if self.versions_read.insert(path.to_owned(), version) == Some(version) {
            return String::new();
        }
        let Some(state) = TrainerState::read(path) else { return String::new() };
        let folder = run_folder(path);
        let run = self.runs.iter().position(|known| known == folder).unwrap_or(self.runs.len());
        if run == self.runs.len() {
            self.runs.push(folder.to_owned());
            // Only the first copy tells a resume from a new run with the same seed, which repeats the old rows later.
            let resumed = earlier.iter().filter(|end| end.is_continued_by(&state)).map(|end| end.last_index + 1).max();
            self.known_rows.extend((0..resumed.unwrap_or(0)).filter_map(|index| state.hash_of_row(index)));
        }
        let mut lines = String::new();
        for (index, row) in state.log_history.iter().enumerate() {
            if state.hash_of_row(index).is_some_and(|hash| self.known_rows.insert(hash)) {
                let mut row = row.clone();
                row.insert("run".to_owned(), run.into());
                lines += &Value::Object(row).to_string();
                lines.push('\n');
            }
        }
        lines
    }
}

fn run_folder(state: &Path) -> &Path {
    let is_checkpoint =
        |folder: &Path| folder.file_name().is_some_and(|it| it.to_string_lossy().contains("checkpoint-"));
    state.ancestors().skip(1).find(|folder| !is_checkpoint(folder)).unwrap_or(state)
}
