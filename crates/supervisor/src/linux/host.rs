//! Facts about this host that decide whether its jobs and its state are safe.

use std::path::Path;

use trainyard_model::{AttemptId, Size};
pub use trainyard_platform::host_name as name;

use super::cgroup::Cgroup;
use super::confine::LimitCgroups;

/// The host's memory, in bytes.
pub fn memory() -> std::io::Result<u64> {
    Ok(nix::sys::sysinfo::sysinfo()?.ram_total())
}

/// The driver's version, for a host on which no agent has asked NVML.
pub(crate) fn nvidia_driver() -> Option<String> {
    Some(std::fs::read_to_string("/sys/module/nvidia/version").ok()?.trim().to_owned())
}

/// The name of the filesystem that holds `path`, if it is one whose locks and syncs may depend on another machine.
pub fn network_filesystem(path: &Path) -> Option<&'static str> {
    let disk = path.ancestors().find_map(|path| rustix::fs::statfs(path).ok())?;
    // The kernel's magic numbers have 32 bits, in a field whose type differs between architectures.
    match i128::from(disk.f_type) & 0xffff_ffff {
        0x6969 => Some("NFS"),
        0xff53_4d42 | 0xfe53_4d42 => Some("SMB"),
        0x0bd0_0bd0 => Some("Lustre"),
        0x4750_4653 => Some("GPFS"),
        0x00c3_6400 => Some("Ceph"),
        0x1983_0326 => Some("BeeGFS"),
        0x0102_1997 => Some("9P"),
        0x6573_5546 => Some("FUSE"),
        _ => None,
    }
}

/// The user's name, if this process belongs to a systemd login whose end may kill the jobs or remove their shared memory.
/// systemd spares root.
pub fn user_without_lingering() -> Option<String> {
    std::env::var_os("XDG_SESSION_ID")?;
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??;
    (!user.uid.is_root() && !Path::new("/var/lib/systemd/linger").join(&user.name).exists()).then_some(user.name)
}

/// Whether a job that this process started would get a cgroup.
pub fn has_cgroups() -> bool {
    let Some(own) = Cgroup::own() else { return false };
    let cgroup = own.child(trial_id());
    if cgroup.create().is_none() {
        return false;
    }
    cgroup.remove();
    true
}

/// Whether such a job could be held to its `cpus` and `memory`. The error says why not.
pub fn can_enforce_limits() -> Result<(), String> {
    let created = LimitCgroups::create(Some(1), Some(Size(1 << 30)), trial_id(), Cgroup::own().as_ref());
    created.map_err(|error| error.to_string())?.remove();
    Ok(())
}

/// Names a cgroup that is created only as a test.
fn trial_id() -> AttemptId {
    AttemptId(std::process::id().into())
}

/// Whether an NVIDIA card is on the PCI bus, with or without a driver.
pub fn has_nvidia_card() -> bool {
    let read = |device: &Path, file| std::fs::read_to_string(device.join(file)).unwrap_or_default();
    let is_nvidia_card =
        |device: &Path| read(device, "vendor").trim() == "0x10de" && read(device, "class").starts_with("0x03");
    trainyard_content::disk::children("/sys/bus/pci/devices".as_ref()).iter().any(|device| is_nvidia_card(device))
}
