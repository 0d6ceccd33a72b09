//! The version of what a node keeps on its disk.

use std::io;

/// The format of attempts' folders, and of everything else in a node's work folder.
pub const WORK_DIR_FORMAT: u32 = 2;

#[derive(Debug, thiserror::Error)]
#[error("it has format {0}, and this trainyard knows {WORK_DIR_FORMAT} at most; upgrade it")]
struct NewerFormat(u32);

/// Fails with `Unsupported` for a format that is newer than ours.
pub fn check_format(found: u32) -> io::Result<()> {
    if found > WORK_DIR_FORMAT {
        return Err(io::Error::new(io::ErrorKind::Unsupported, NewerFormat(found)));
    }
    Ok(())
}
