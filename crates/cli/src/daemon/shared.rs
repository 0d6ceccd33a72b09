//! The socket through which every user of a host finds its shared daemon.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tokio::net::UnixListener;

use super::lock;

const FOLDER: &str = "/run/trainyard";
const LOCK: &str = "/run/trainyard/daemon.lock";
pub(crate) const SOCKET: &str = "/run/trainyard/daemon.sock";
pub(crate) const IS_DOWN: &str =
    "this host's shared daemon is not running; root starts it with `trainyard daemon start`";

pub(crate) fn is_set_up() -> bool {
    Path::new(FOLDER).exists()
}

/// The file is the lock that keeps a second shared daemon out.
pub(super) fn listen() -> Result<(UnixListener, File)> {
    let open_to = |path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
    fs::create_dir_all(FOLDER)
        .and_then(|()| open_to(FOLDER, 0o755))
        .with_context(|| format!("cannot create {FOLDER}"))?;
    let lock = lock::try_take(LOCK.as_ref())?.context("this host has a shared daemon already")?;
    let _ = fs::remove_file(SOCKET);
    let listener = UnixListener::bind(SOCKET).and_then(|listener| open_to(SOCKET, 0o666).map(|()| listener));
    Ok((listener.with_context(|| format!("cannot listen on {SOCKET}"))?, lock))
}

/// Lets the users have daemons of their own again.
pub(crate) fn take_down() {
    if !lock::is_held(LOCK.as_ref()) {
        let _ = fs::remove_dir_all(FOLDER);
    }
}
