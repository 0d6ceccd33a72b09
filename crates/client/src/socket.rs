use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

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
