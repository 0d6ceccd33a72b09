//! What `restore` tells the server of the place to which it has brought a backup.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use trainyard_content::disk;

/// In the state folder, from a restore of the files until the first start on the database that goes with them.
pub(crate) const RESTORE_NOTE: &str = "restored.json";

#[derive(Serialize, Deserialize)]
pub struct Destination {
    /// Of the work folders that go with the state folder.
    pub work_ids: Vec<String>,
    /// The original is still there, so the copy must not speak for its jobs.
    pub is_trial: bool,
    /// The original is even running, so the copy is not meant to go on in the output folders of its jobs.
    pub original_runs: bool,
}

impl Destination {
    /// For a database that `pg_restore` brings back, before or after this. The next start takes stock of it.
    pub fn await_database(&self, state_dir: &Path) -> io::Result<()> {
        disk::replace(&state_dir.join(RESTORE_NOTE), &serde_json::to_vec(self)?)?;
        disk::sync_filesystem(state_dir)
    }
}
