//! Linux's side of the platform. `macos.rs` has the same items.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, Stat};

/// This system can run jobs, so its paths and variables may mean something on a node.
pub const CAN_BE_NODE: bool = true;

/// A folder that always exists and holds no program. It stands for a job's output folder before that is made.
pub const FOLDER_WITHOUT_PROGRAMS: &str = "/proc/self/fdinfo";

/// This process's soft values of [`CARRIED_LIMITS`](crate::CARRIED_LIMITS). `None` is unlimited.
pub fn limits_to_carry() -> BTreeMap<String, Option<u64>> {
    let soft_limit = |resource| rustix::process::getrlimit(resource).current;
    crate::CARRIED_LIMITS.iter().map(|&(name, resource)| (name.to_owned(), soft_limit(resource))).collect()
}

/// Reads this process's umask. Where `/proc` tells it, no other thread can meet a wrong one meanwhile.
pub fn umask() -> u32 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let listed = status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok());
    listed.unwrap_or_else(|| crate::read_umask_by_setting_it().bits())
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

/// Says whether a process is stopped, as by Ctrl-Z. Gives `None` unless the one that began at `start_time`, in clock
/// ticks since the boot, still runs.
pub fn is_suspended(pid: i32, start_time: u64) -> Option<bool> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name may hold anything. After it come the state, 18 other fields, and the start time.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    let state = fields.next()?;
    (fields.nth(18)?.parse() == Ok(start_time) && state != "Z").then_some(state == "T")
}

/// The program that opens a link in the user's browser, if this session has a screen.
pub fn browser_opener() -> Option<&'static str> {
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")).then_some("xdg-open")
}

/// Says whether another user of this host has connected over loopback from `port` to `own_port`. Root does not count:
/// it could read any secret anyway, and under WSL it relays the browser.
pub fn is_peer_another_user(port: u16, own_port: u16) -> bool {
    let from = format!(":{port:04X}");
    let to = format!(":{own_port:04X}");
    let is_other = |uid: u32| uid != 0 && uid != rustix::process::getuid().as_raw();
    let tables: Vec<_> = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::read_to_string).collect();
    tables.iter().flat_map(|table| table.lines()).any(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, remote, _, _, _, _, uid, ..] = fields[..] else { return false };
        local.ends_with(&from) && remote.ends_with(&to) && uid.parse().is_ok_and(is_other)
    })
}
