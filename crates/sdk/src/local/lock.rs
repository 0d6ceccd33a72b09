//! Looking at the lock file that makes a daemon the only one in its state folder, and that names its process.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) struct LockHolder {
    pub(crate) pid: i32,
    pub(crate) is_suspended: bool,
}

pub fn path_in(state: &Path) -> PathBuf {
    state.join("daemon.lock")
}

/// Opens or creates a lock file, and leaves its contents alone.
pub fn open(path: &Path) -> Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
    file.map_err(Error::cannot("open", path))
}

pub fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The process that the file names, if that still runs. This is only for a remark, and nothing is signalled by it.
pub(crate) fn holder(path: &Path) -> Option<LockHolder> {
    #[derive(Deserialize)]
    struct NamedProcess {
        pid: i32,
        start_time: u64,
    }

    let NamedProcess { pid, start_time } = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    Some(LockHolder { pid, is_suspended: trainyard_platform::is_suspended(pid, start_time)? })
}
