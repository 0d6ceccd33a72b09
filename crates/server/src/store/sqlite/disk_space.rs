//! Room on the disk that is kept for the write-ahead log.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::{PAGE_BYTES, with_suffix};

/// The write-ahead log is laid out in advance, and used only up to a checkpoint at a quarter of this. Overwriting
/// syncs faster than appending, and the rest has room for cancels and results while the disk is full.
const WAL_BYTES: u64 = 1024 * PAGE_BYTES;

/// Keeps the write-ahead log laid out. SQLite deletes it on closing, so this must be dropped after the connection:
/// the next start then finds room even on a disk that has filled up meanwhile.
pub(super) struct WalReserve(PathBuf);

impl WalReserve {
    pub(super) fn keep(database: &Path) -> Self {
        try_to_lay_out_wal(database);
        Self(database.to_owned())
    }
}

impl Drop for WalReserve {
    fn drop(&mut self) {
        try_to_lay_out_wal(&self.0);
    }
}

/// The database works without the reserve too, until the disk is full.
fn try_to_lay_out_wal(database: &Path) {
    if let Err(error) = lay_out_wal(database) {
        tracing::debug!(%error, "cannot reserve room for the write-ahead log");
    }
}

/// SQLite ignores what follows the last valid frame, and holds no lock on this file that closing it could drop.
fn lay_out_wal(path: &Path) -> io::Result<()> {
    let mut wal = File::options().append(true).create(true).mode(0o600).open(with_suffix(path, "-wal"))?;
    io::copy(&mut io::repeat(0).take(WAL_BYTES.saturating_sub(wal.metadata()?.len())), &mut wal)?;
    wal.sync_all()
}

/// Whether SQLite has written to the write-ahead log. One that is only laid out begins with zeros.
pub(super) fn has_wal_frames(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(with_suffix(path, "-wal")).and_then(|mut wal| wal.read_exact(&mut magic)).is_ok() && magic != [0; 4]
}

/// Whether a checkpoint might not fit.
pub(super) fn is_disk_full(path: &Path) -> bool {
    nix::sys::statvfs::statvfs(path).is_ok_and(|disk| {
        let free = if nix::unistd::geteuid().is_root() { disk.blocks_free() } else { disk.blocks_available() };
        // Some filesystems report no size at all.
        disk.blocks() > 0 && free * disk.fragment_size() < WAL_BYTES / 4
    })
}
