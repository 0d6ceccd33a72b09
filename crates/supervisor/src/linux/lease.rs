//! Host-wide locks on cards, ports and folders. They hold across users and daemons, and end with their process.
//!
//! A card is locked twice. Its supervisor locks a file in `/tmp`, which decides between two that want the card. The job's
//! processes then inherit a lock on one byte of `/tmp` itself, which still holds if that file has been cleaned away or
//! the supervisor has died.

use std::fs::{File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::fd::{AsFd, IntoRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, fcntl};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use serde::{Deserialize, Serialize};
use trainyard_model::card::Gpu;
use trainyard_model::spec::Spec;
use trainyard_model::{AttemptId, GpuUuid};

/// `TMPDIR` is ignored, since this is the one folder that all users share on every distribution.
const SHARED_FOLDER: &str = "/tmp";
/// The job inherits its lock under a descriptor from here on, above the numbers that shells and scripts use.
const INHERITED_DESCRIPTOR: i32 = 300;

/// These lie below the kernel's ephemeral ports, and below 29500, which torchrun and `DeepSpeed` take by default.
const PORT_RANGE: Range<u16> = 20_000..29_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// A `vram` job shares its card with others.
    Shared,
    Whole,
}

impl Access {
    pub(crate) fn of(spec: &Spec) -> Self {
        if spec.vram.is_some() { Self::Shared } else { Self::Whole }
    }
}

pub fn gpu_lock_path(uuid: &GpuUuid) -> PathBuf {
    format!("{SHARED_FOLDER}/.trainyard-{}.lock", uuid.0.replace('/', "_")).into()
}

fn open_gpu_lock(uuid: &GpuUuid) -> io::Result<File> {
    // Anyone can put anything at this path, so we never write to it, follow it or block on it.
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(gpu_lock_path(uuid))
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum GpuLockError {
    #[error("booked by another trainyard queue on this host")]
    Taken,
    #[error("cannot lock {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

pub(crate) fn lock_gpu(uuid: &GpuUuid, access: Access) -> Result<File, GpuLockError> {
    let io_error = |source| GpuLockError::Io { path: gpu_lock_path(uuid), source };
    let file = create_or_open_gpu_lock(uuid).map_err(io_error)?;
    let locked = match access {
        Access::Shared => file.try_lock_shared(),
        Access::Whole => file.try_lock(),
    };
    match locked {
        Ok(()) if !is_held_by_job(uuid, access) => Ok(file),
        Ok(()) | Err(TryLockError::WouldBlock) => Err(GpuLockError::Taken),
        Err(TryLockError::Error(source)) => Err(io_error(source)),
    }
}

fn create_or_open_gpu_lock(uuid: &GpuUuid) -> io::Result<File> {
    match OpenOptions::new().write(true).create_new(true).open(gpu_lock_path(uuid)) {
        Ok(file) => {
            file.set_permissions(Permissions::from_mode(0o444))?;
            Ok(file)
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open_gpu_lock(uuid),
        Err(error) => Err(error),
    }
}

/// A lock of this `kind` on the byte that stands for this card and access. Every release of trainyard must work out the
/// same offset, which comes from the UUID's FNV-1a hash.
fn byte_lock(uuid: &GpuUuid, access: Access, kind: libc::c_int) -> libc::flock {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for byte in uuid.0.bytes() {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    }
    let l_start = (hash >> 3 << 1).cast_signed() + i64::from(access == Access::Whole);
    libc::flock { l_type: kind.try_into().unwrap_or_default(), l_whence: 0, l_start, l_len: 1, l_pid: 0 }
}

/// Call this in the child that becomes the job. The lock lasts until the last process that inherits it has ended.
pub(crate) fn lock_gpus_for_job(gpus: &[Gpu], access: Access) -> io::Result<()> {
    if gpus.is_empty() {
        return Ok(());
    }
    let folder = fcntl_dupfd_cloexec(File::open(SHARED_FOLDER)?, INHERITED_DESCRIPTOR)?;
    for gpu in gpus {
        // A folder can only have read locks. They keep nobody out, but a test for a write lock sees them.
        fcntl(&folder, FcntlArg::F_OFD_SETLK(&byte_lock(&gpu.uuid, access, libc::F_RDLCK)))?;
    }
    fcntl_setfd(&folder, FdFlags::empty())?;
    let _stays_open = folder.into_raw_fd();
    Ok(())
}

/// Whether some job's processes hold the card in a way that rules out this `access`.
fn is_held_by_job(uuid: &GpuUuid, access: Access) -> bool {
    // If opening or testing fails, no job could have taken such a lock either.
    let Ok(folder) = File::open(SHARED_FOLDER) else { return false };
    let is_held = |access| {
        let mut lock = byte_lock(uuid, access, libc::F_WRLCK);
        fcntl(folder.as_fd(), FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) != libc::F_UNLCK
    };
    is_held(Access::Whole) || (access == Access::Whole && is_held(Access::Shared))
}

/// Why a supervisor could not lock the card now, if it could not.
pub fn gpu_obstacle(uuid: &GpuUuid, access: Access) -> Option<String> {
    lock_gpu(uuid, access).err().map(|error| error.to_string())
}

/// Blocks until the card's locks have been free for at least a moment.
pub fn wait_for_gpu(uuid: &GpuUuid, access: Access) {
    let lock = |file: File| if access == Access::Shared { file.lock_shared() } else { file.lock() };
    loop {
        // The blocking lock fails if the file is gone, and then only an attempt to take the card can tell.
        let is_file_free = open_gpu_lock(uuid).and_then(lock).is_ok() || gpu_obstacle(uuid, access).is_none();
        if is_file_free && !is_held_by_job(uuid, access) {
            return;
        }
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}

/// Locks the file that guards a folder, and returns whether it could. It retries briefly, because a client that tests the
/// lock holds it for an instant, and so does a supervisor that the last holder had just forked.
pub fn try_lock_file(file: &File) -> io::Result<bool> {
    for _ in 0..20 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error),
            Ok(()) => return Ok(true),
        }
    }
    Ok(false)
}

/// Finds a free TCP port. The job may be slow to bind it, so the returned abstract socket reserves its number meanwhile.
pub(crate) fn reserve_port(attempt: AttemptId) -> io::Result<(u16, UnixDatagram)> {
    let first = usize::try_from(attempt.0 % PORT_RANGE.len() as u64).unwrap_or(0);
    for port in PORT_RANGE.cycle().skip(first).take(PORT_RANGE.len()) {
        match try_reserve_port(port) {
            Ok(reservation) => return Ok((port, reservation)),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

fn try_reserve_port(port: u16) -> io::Result<UnixDatagram> {
    let reservation = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("trainyard-port-{port}"))?)?;
    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))?;
    Ok(reservation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_reserved_or_bound_is_skipped() {
        let (first, _lease) = reserve_port(AttemptId(77)).unwrap();
        let (second, lease) = reserve_port(AttemptId(77)).unwrap();
        let _listener = TcpListener::bind((Ipv4Addr::LOCALHOST, second)).unwrap();
        drop(lease);
        let (third, _) = reserve_port(AttemptId(77)).unwrap();
        assert!(first != second && third != first && third != second);
    }
}
