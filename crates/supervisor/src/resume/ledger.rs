//! Passing on the ledger in which the patches for a `trainer` note which training has written which checkpoint.
//!
//! `trainyard_trainers/ledger.py` writes it. Only the fields `training`, `path` and `after` matter here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Map, Value};
use trainyard_content::{cannot, disk};
use trainyard_staging::WorkFolder;

const LEDGER_FILE: &str = "trainings.jsonl";

pub(super) struct Ledger(Vec<Map<String, Value>>);

impl Ledger {
    /// Skips a line that a full disk or a power loss has cut off.
    pub(super) fn read(work: &WorkFolder) -> io::Result<Self> {
        let file = work.0.join(LEDGER_FILE);
        let bytes = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes.map_err(cannot("read", &file))?,
        };
        Ok(Self(bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()))
    }

    /// The checkpoint that each training has last finished saving.
    pub(super) fn last_checkpoints(&self) -> impl Iterator<Item = &Path> {
        let saves = self.0.iter().filter(|entry| entry.contains_key("after"));
        let last: BTreeMap<_, _> =
            saves.filter_map(|entry| Some((entry.get("training")?.as_str()?, entry.get("path")?.as_str()?))).collect();
        last.into_values().map(Path::new)
    }

    /// Leaves out the checkpoints without a copy, so that no training is given one of the old job's own files.
    pub(super) fn write(&self, work: &WorkFolder, copy_of: impl Fn(&Path) -> Option<PathBuf>) -> io::Result<()> {
        let mut lines = String::new();
        for mut entry in self.0.iter().cloned() {
            if let Some(Value::String(path)) = entry.get_mut("path") {
                let Some(copy) = copy_of(path.as_ref()) else { continue };
                *path = copy.to_string_lossy().into_owned();
            }
            lines.push('\n');
            lines += &Value::Object(entry).to_string();
        }
        disk::replace(&work.0.join(LEDGER_FILE), lines.as_bytes())
    }
}
