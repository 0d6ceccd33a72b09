//! Whose process is at the other end of a connection over loopback.

use std::fs;

use trainyard_supervisor::process::own_uid;

/// Whether another user of this host has connected from `port` to `own_port`. Root does not count: it could read any
/// secret anyway, and under WSL it relays the browser.
pub(super) fn is_another_user(port: u16, own_port: u16) -> bool {
    let (from, to) = (format!(":{port:04X}"), format!(":{own_port:04X}"));
    let tables: Vec<_> = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::read_to_string).collect();
    tables.iter().flat_map(|table| table.lines()).any(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, remote, _, _, _, _, uid, ..] = fields[..] else { return false };
        local.ends_with(&from)
            && remote.ends_with(&to)
            && uid.parse().is_ok_and(|uid: u32| uid != 0 && uid != own_uid())
    })
}
