//! What a client does differently on Linux and on macOS.
//!
//! This is the only code that asks which system it is built for. The daemon's crates need Linux and are not built
//! elsewhere, so they make their calls directly.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub use macos::*;
use rustix::fs::{FileType, Mode, RawMode};
use rustix::process::Resource;

/// The resource limits that people raise for a training. A job takes them from the shell that submits it.
pub const CARRIED_LIMITS: [(&str, Resource); 4] = [
    ("nofile", Resource::Nofile),
    ("memlock", Resource::Memlock),
    ("stack", Resource::Stack),
    ("core", Resource::Core),
];

pub fn host_name() -> std::io::Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

/// The type of a file by the mode that the standard library gives. The system's own modes have only 16 bits on macOS.
pub fn file_type(mode: u32) -> FileType {
    RawMode::try_from(u64::from(mode)).map_or(FileType::Unknown, FileType::from_raw_mode)
}

/// For an instant, the process has a stricter umask.
fn read_umask_by_setting_it() -> Mode {
    let mask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
    rustix::process::umask(mask);
    mask
}
