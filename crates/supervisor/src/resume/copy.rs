//! Copies that share no inode with their originals, and keep their times: those say which checkpoint is the newest.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use trainyard_content::{cannot, disk};

/// Copies a file, by reflink where the filesystem has that. The copy is whole or absent, even after a power loss.
pub(super) fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let draft = to.with_file_name(".trainyard-copy");
    let copy = || {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        disk::remove(&draft)?;
        let mut source = File::open(from)?;
        let metadata = source.metadata()?;
        let mut target = File::create_new(&draft)?;
        if trainyard_platform::reflink(&source, &target).is_err() {
            io::copy(&mut source, &mut target)?;
        }
        target.set_permissions(Permissions::from_mode(metadata.permissions().mode() & 0o777))?;
        target.set_modified(metadata.modified()?)?;
        target.sync_all()?;
        fs::rename(&draft, to)
    };
    let copied = copy();
    if copied.is_err() {
        // The copy's own error says more than one from this would.
        let _ = fs::remove_file(&draft);
    }
    copied.map_err(cannot("copy", from))
}
