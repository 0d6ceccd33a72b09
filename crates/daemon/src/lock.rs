//! Taking the lock that makes one daemon the only one, and that says which process it is.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use trainyard_supervisor::lease;
use trainyard_supervisor::process::ProcessIdentity;

/// The lock lasts as long as the file is open. Gives `None` if another process has it.
pub(crate) fn try_take(path: &Path) -> Result<Option<File>> {
    let file = trainyard_sdk::local::lock::open(path)?;
    let cannot_lock = || format!("cannot lock {}", path.display());
    if !lease::try_lock_file(&file).with_context(cannot_lock)? {
        return Ok(None);
    }
    // The name is written in place and padded, so that it needs no room on a full disk.
    let identity = format!("{:<127}\n", serde_json::to_string(&ProcessIdentity::own()?)?);
    file.write_all_at(identity.as_bytes(), 0).with_context(cannot_lock)?;
    Ok(Some(file))
}

/// The process that the lock names, if it is alive.
pub(crate) fn holder(path: &Path) -> Option<ProcessIdentity> {
    serde_json::from_slice(&fs::read(path).ok()?).ok().filter(ProcessIdentity::is_alive)
}
