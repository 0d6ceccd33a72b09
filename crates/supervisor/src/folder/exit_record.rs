//! The exit record, in which a supervisor leaves its attempt's [`Ending`].

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use trainyard_model::job::Ending;

use super::format1;
use super::handle::Folder;

pub(crate) const EXIT_RECORD: &str = "exit.json";
const RESERVE_FILE: &str = "exit.reserve";
pub(super) const RESERVED_BYTES: usize = 4096;

impl Folder {
    /// Writes the bytes that the exit record will overwrite, so that a disk that fills up later cannot keep the record out.
    pub(crate) fn reserve_exit_record(&self) -> io::Result<File> {
        let mut file = self.create_file(RESERVE_FILE)?;
        file.write_all(&[b' '; RESERVED_BYTES])?;
        Ok(file)
    }

    /// The record appears atomically. It is not synced.
    pub(crate) fn write_exit_record(&self, reserved: &File, ending: &Ending) -> io::Result<()> {
        reserved.write_all_at(&serde_json::to_vec(ending)?, 0)?;
        Ok(rustix::fs::renameat(&self.dir, RESERVE_FILE, &self.dir, EXIT_RECORD)?)
    }

    pub(super) fn read_exit_record(&self) -> io::Result<Option<Ending>> {
        Ok(self.read(EXIT_RECORD)?.as_deref().and_then(parse_record))
    }
}

/// Returns `None` for a record that is empty or torn. One that is complete but not understood, as after a downgrade, must
/// not pass for a dead supervisor, so it becomes a `Lost` with its own reason.
pub(crate) fn parse_record(record: &[u8]) -> Option<Ending> {
    let mut record = serde_json::from_slice(record).ok()?;
    format1::upgrade_ending(&mut record);
    let unreadable = |error| Ending::Lost { summary: format!("this version cannot read its {EXIT_RECORD}: {error}") };
    Some(serde_json::from_value(record).unwrap_or_else(unreadable))
}
