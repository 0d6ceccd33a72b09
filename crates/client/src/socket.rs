use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// Calls `act` with a name for `socket` that fits the 108 bytes of a socket address, however deep its folder is.
pub async fn with_short_path<T>(socket: &Path, act: impl AsyncFnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    act(Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name)).await
}
