use std::path::PathBuf;
use std::{fs, io};

use trainyard_model::AttemptId;

/// A node's folder.
#[derive(Clone, Debug)]
pub struct WorkDir(pub PathBuf);

impl WorkDir {
    /// The attempts that the server has not yet settled. Only these are read at a start, however long the history.
    pub fn attempts(&self) -> PathBuf {
        self.0.join("attempts")
    }

    /// Where a settled attempt's folder goes, with its log.
    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub(crate) fn outputs(&self) -> PathBuf {
        self.0.join("outputs")
    }

    pub(crate) fn attempt(&self, id: AttemptId) -> PathBuf {
        self.attempts().join(id.to_string())
    }

    pub(crate) fn settled(&self, id: AttemptId) -> PathBuf {
        self.logs().join(id.to_string())
    }

    /// Makes its folders, and lists the unsettled attempts.
    pub(crate) fn open(&self) -> io::Result<Vec<AttemptId>> {
        [self.attempts(), self.logs(), self.outputs()].iter().try_for_each(fs::create_dir_all)?;
        let entries = fs::read_dir(self.attempts())?.collect::<io::Result<Vec<_>>>()?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    /// Whether an attempt's files would fit.
    pub(crate) fn has_room(&self) -> bool {
        let trial = self.attempts().join("room");
        let written = fs::create_dir_all(self.attempts()).and_then(|()| fs::write(&trial, vec![0; 256 * 1024]));
        fs::remove_file(trial).and(written).is_ok()
    }
}
