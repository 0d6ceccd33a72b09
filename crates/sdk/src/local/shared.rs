//! Where every user of a host finds its shared daemon.

use std::path::Path;

pub const FOLDER: &str = "/run/trainyard";
pub const SOCKET: &str = "/run/trainyard/daemon.sock";

/// Says whether this host has a shared daemon, running or not.
pub fn is_set_up() -> bool {
    Path::new(FOLDER).exists()
}
