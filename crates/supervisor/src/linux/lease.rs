//! Host-wide claims on cards, ports and folders, which hold across users and daemons and end with the process.

use std::fs::{File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use trainyard_model::{AttemptId, GpuUuid};

/// Below the kernel's ephemeral ports, and below 29500, which torchrun and `DeepSpeed` take by default.
const PORTS: Range<u16> = 20_000..29_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// For a `vram` job.
    Shared,
    Whole,
}

/// In `/tmp` whatever `TMPDIR` says: it is the one folder that every user of every distribution shares.
pub fn gpu_lock_path(uuid: &GpuUuid) -> PathBuf {
    format!("/tmp/.trainyard-{}.lock", uuid.0.replace('/', "_")).into()
}

fn open_gpu_lock(uuid: &GpuUuid) -> io::Result<File> {
    // Anyone can put anything at this path, so it is never written, followed or waited for.
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(gpu_lock_path(uuid))
}

/// The error says what is in the way.
pub(crate) fn take_gpu(uuid: &GpuUuid, access: Access) -> Result<File, String> {
    let path = gpu_lock_path(uuid);
    let opened = match OpenOptions::new().write(true).create_new(true).open(&path) {
        Ok(file) => file.set_permissions(Permissions::from_mode(0o444)).map(|()| file),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open_gpu_lock(uuid),
        Err(error) => Err(error),
    };
    let lock =
        |file: File| if access == Access::Shared { file.try_lock_shared() } else { file.try_lock() }.map(|()| file);
    opened.map_err(TryLockError::Error).and_then(lock).map_err(|error| match error {
        TryLockError::WouldBlock => "booked by another trainyard queue on this host".to_owned(),
        TryLockError::Error(error) => format!("cannot lock {}: {error}", path.display()),
    })
}

/// Why a supervisor could not take the card now.
pub fn gpu_obstacle(uuid: &GpuUuid, access: Access) -> Option<String> {
    take_gpu(uuid, access).err()
}

/// Blocks until a supervisor could take the card, or has just had the chance.
pub fn wait_for_gpu(uuid: &GpuUuid, access: Access) {
    let lock = |file: File| if access == Access::Shared { file.lock_shared() } else { file.lock() };
    while open_gpu_lock(uuid).and_then(lock).is_err() && gpu_obstacle(uuid, access).is_some() {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}

/// Locks a file that stands for a folder, and says whether it could. A client that looks whether it is held has it for
/// an instant, as has a supervisor that the last holder was just starting.
pub fn take_file(file: &File) -> io::Result<bool> {
    for _ in 0..20 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(10)),
            result => return result.map(|()| true).map_err(Into::into),
        }
    }
    Ok(false)
}

/// A free TCP port. The job may be slow to bind it, so an abstract socket of the same number stands for the claim.
pub(crate) fn take_port(attempt: AttemptId) -> io::Result<(u16, UnixDatagram)> {
    let first = usize::try_from(attempt.0 % PORTS.len() as u64).unwrap_or(0);
    let claim = |port| {
        let claim = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("trainyard-port-{port}"))?)?;
        TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).map(|_| (port, claim))
    };
    let in_use = |result: &io::Result<_>| result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
    let mut tries = PORTS.cycle().skip(first).take(PORTS.len()).map(claim);
    tries.find(|result| !in_use(result)).unwrap_or_else(|| Err(io::ErrorKind::AddrInUse.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_claimed_or_bound_is_passed_over() {
        let (first, _claim) = take_port(AttemptId(77)).unwrap();
        let (second, claim) = take_port(AttemptId(77)).unwrap();
        let _listener = TcpListener::bind((Ipv4Addr::LOCALHOST, second)).unwrap();
        drop(claim);
        let (third, _) = take_port(AttemptId(77)).unwrap();
        assert!(first != second && third != first && third != second);
    }
}
