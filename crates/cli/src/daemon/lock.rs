//! The lock that makes one daemon the only one, and says which process it is.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use trainyard_supervisor::lease;
use trainyard_supervisor::process::Identity;

pub(super) fn open(path: &Path) -> Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// It lasts as long as the file is open. Nothing, if another process has it.
pub(crate) fn try_take(path: &Path) -> Result<Option<File>> {
    let (file, cannot_lock) = (open(path)?, || format!("cannot lock {}", path.display()));
    if !lease::take_file(&file).with_context(cannot_lock)? {
        return Ok(None);
    }
    // In place and padded, so that it needs no room on a full disk.
    let identity = format!("{:<127}\n", serde_json::to_string(&Identity::own()?)?);
    file.write_all_at(identity.as_bytes(), 0).with_context(cannot_lock)?;
    Ok(Some(file))
}

pub(super) fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

pub(crate) fn holder(path: &Path) -> Option<Identity> {
    serde_json::from_slice(&fs::read(path).ok()?).ok().filter(Identity::is_alive)
}
