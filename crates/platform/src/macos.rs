//! The side of the platform for macOS, which has clients and no nodes. `linux.rs` describes each item.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Stat};

pub const CAN_BE_NODE: bool = false;

pub const FOLDER_WITHOUT_PROGRAMS: &str = "/var/empty";

/// A Mac's limits, such as its 256 open files, would only restrict a job on Linux.
pub fn limits_to_carry() -> BTreeMap<String, Option<u64>> {
    BTreeMap::new()
}

pub fn umask() -> u32 {
    crate::read_umask_by_setting_it().bits().into()
}

/// APFS clones only to a name that does not exist yet.
pub fn reflink(_source: &File, _copy: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// macOS can only sync all filesystems at once.
pub fn sync_filesystem(_path: &Path) -> io::Result<()> {
    rustix::fs::sync();
    Ok(())
}

pub fn stat_in(folder: &File, path: &Path) -> io::Result<Stat> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    Ok(rustix::fs::statat(folder, path, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// macOS has no shorter name for a socket.
pub async fn with_short_path<T, F>(socket: &Path, act: impl FnOnce(PathBuf) -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    act(socket.to_owned()).await
}

/// This is only asked of a daemon, and none runs here.
pub fn is_suspended(_pid: i32, _start_time: u64) -> Option<bool> {
    None
}

/// Other users could read the link on the opener's command line, and [`is_peer_another_user`] would not keep them out.
/// So the link is only printed.
pub fn browser_opener() -> Option<&'static str> {
    None
}

/// macOS has no file that tells who owns a connection.
pub fn is_peer_another_user(_port: u16, _own_port: u16) -> bool {
    false
}
