//! Linux's side of the platform. `macos.rs` has the same items.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, Stat};

/// A folder that always exists and holds no program. It stands for a job's output folder before that is made.
pub const FOLDER_WITHOUT_PROGRAMS: &str = "/proc/self/fdinfo";

/// This process's soft values of [`CARRIED_LIMITS`](crate::CARRIED_LIMITS). `None` is unlimited.
pub fn limits_to_carry() -> BTreeMap<String, Option<u64>> {
    let soft_limit = |resource| rustix::process::getrlimit(resource).current;
    crate::CARRIED_LIMITS.iter().map(|&(name, resource)| (name.to_owned(), soft_limit(resource))).collect()
}

/// Gives the empty file `copy` the contents of `source` without copying bytes. It fails where the filesystem cannot.
pub fn reflink(source: &File, copy: &File) -> io::Result<()> {
    Ok(rustix::fs::ioctl_ficlone(copy, source)?)
}

/// Syncs all of the filesystem that holds `path`.
pub fn sync_filesystem(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(path)?)?)
}

/// Looks at `path` inside `folder`, and follows no final link. An empty path means the folder itself.
pub fn stat_in(folder: &File, path: &Path) -> io::Result<Stat> {
    Ok(rustix::fs::statat(folder, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH)?)
}

/// Calls `act` with a name for `socket` that fits the 108 bytes of a socket address, however deep its folder is.
pub async fn with_short_path<T, F>(socket: &Path, act: impl FnOnce(PathBuf) -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    let (folder, name) = socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    // The folder of a shared daemon can be passed through, but not read.
    let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    act(Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name)).await
}
