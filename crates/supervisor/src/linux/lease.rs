//! Host-wide claims on cards, ports and folders, which hold across users and daemons and end with the process.
//!
//! A card is claimed twice. Its supervisor locks a file, which decides between two that want it. The job's processes
//! then lock a byte of `/tmp` itself, which holds when that file has been cleaned away or the supervisor has died.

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

/// Whatever `TMPDIR` says: it is the one folder that every user of every distribution shares.
const SHARED_FOLDER: &str = "/tmp";
/// Above the numbers that shell scripts and shells choose for themselves.
const INHERITED_DESCRIPTOR: i32 = 300;

/// Below the kernel's ephemeral ports, and below 29500, which torchrun and `DeepSpeed` take by default.
const PORTS: Range<u16> = 20_000..29_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// For a `vram` job.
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
    let check = |file| if has_job(uuid, access) { Err(TryLockError::WouldBlock) } else { Ok(file) };
    opened.map_err(TryLockError::Error).and_then(lock).and_then(check).map_err(|error| match error {
        TryLockError::WouldBlock => "booked by another trainyard queue on this host".to_owned(),
        TryLockError::Error(error) => format!("cannot lock {}: {error}", path.display()),
    })
}

/// A lock of this `kind` on the byte that stands for such an access to the card. Every release has to find the same.
fn byte_lock(uuid: &GpuUuid, access: Access, kind: libc::c_int) -> libc::flock {
    // FNV-1a.
    let hash = uuid
        .0
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
    let l_start = (hash >> 3 << 1).cast_signed() + i64::from(access == Access::Whole);
    libc::flock { l_type: kind.try_into().unwrap_or_default(), l_whence: 0, l_start, l_len: 1, l_pid: 0 }
}

/// For the child that becomes a job: claims the cards until the last process that inherits the claim has ended.
pub(crate) fn pass_on_gpus(gpus: &[Gpu], access: Access) -> io::Result<()> {
    if gpus.is_empty() {
        return Ok(());
    }
    let folder = fcntl_dupfd_cloexec(File::open(SHARED_FOLDER)?, INHERITED_DESCRIPTOR)?;
    for gpu in gpus {
        // A folder takes only read locks. They keep nobody out, but show in a test for a write lock.
        fcntl(&folder, FcntlArg::F_OFD_SETLK(&byte_lock(&gpu.uuid, access, libc::F_RDLCK)))?;
    }
    fcntl_setfd(&folder, FdFlags::empty())?;
    let _stays_open = folder.into_raw_fd();
    Ok(())
}

/// Whether a job's processes have the card in a way that rules out this `access`.
fn has_job(uuid: &GpuUuid, access: Access) -> bool {
    // Where this or the test fails, no job could have made such a claim.
    let Ok(folder) = File::open(SHARED_FOLDER) else { return false };
    let is_held = |access| {
        let mut lock = byte_lock(uuid, access, libc::F_WRLCK);
        fcntl(folder.as_fd(), FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) != libc::F_UNLCK
    };
    is_held(Access::Whole) || (access == Access::Whole && is_held(Access::Shared))
}

/// Why a supervisor could not take the card now.
pub fn gpu_obstacle(uuid: &GpuUuid, access: Access) -> Option<String> {
    take_gpu(uuid, access).err()
}

/// Blocks until a supervisor could take the card, or has just had the chance.
pub fn wait_for_gpu(uuid: &GpuUuid, access: Access) {
    let lock = |file: File| if access == Access::Shared { file.lock_shared() } else { file.lock() };
    while (open_gpu_lock(uuid).and_then(lock).is_err() && gpu_obstacle(uuid, access).is_some()) || has_job(uuid, access)
    {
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
