//! Making and removing the socket through which every user of a host finds its shared daemon.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use tokio::net::UnixListener;
use trainyard_sdk::local::lock::{is_held, path_in};
use trainyard_sdk::local::shared::{FOLDER, SOCKET};

use crate::lock;

/// The file is the lock that keeps a second shared daemon out.
pub(crate) fn listen() -> Result<(UnixListener, File)> {
    let set_mode = |path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
    let created = fs::create_dir_all(FOLDER).and_then(|()| set_mode(FOLDER, 0o755));
    created.with_context(|| format!("cannot create {FOLDER}"))?;
    let lock = lock::try_take(&path_in(FOLDER.as_ref()))?.context("this host has a shared daemon already")?;
    // Only a dead daemon can have left one, and binding tells if it is still in the way.
    let _ = fs::remove_file(SOCKET);
    let listener = UnixListener::bind(SOCKET).and_then(|listener| set_mode(SOCKET, 0o666).map(|()| listener));
    Ok((listener.with_context(|| format!("cannot listen on {SOCKET}"))?, lock))
}

/// Lets the users have daemons of their own again.
pub(crate) fn take_down() {
    if !is_held(&path_in(FOLDER.as_ref()))
        && let Err(error) = fs::remove_dir_all(FOLDER)
    {
        tracing::debug!(%error, "cannot remove {FOLDER}");
    }
}
