//! A job's cgroup, which holds every one of its descendants, even after the supervisor has died.
//!
//! A job gets one wherever the daemon may create a cgroup under its own, on Linux 5.7 or later.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trainyard_model::AttemptId;

/// cgroup v2 is mounted at the first of these, or at the second on a host that also has v1.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cgroup(pub(crate) PathBuf);

impl Cgroup {
    /// The v2 cgroup of this process.
    pub(crate) fn own() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let mount = MOUNTS.iter().map(Path::new).find(|mount| mount.join("cgroup.controllers").exists())?;
        Some(Self(mount.join(path)))
    }

    /// The cgroup of this process in the v1 hierarchy that has `controller`.
    pub(crate) fn own_for(controller: &str) -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let mut hierarchies = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        let (_, path) = hierarchies.find(|(names, _)| names.split(',').any(|name| name == controller))?;
        Some(Self(Path::new(MOUNTS[0]).join(controller).join(path)))
    }

    pub(crate) fn child(&self, attempt: AttemptId) -> Self {
        Self(self.0.join(format!("trainyard-{attempt}")))
    }

    /// Returns the open folder, or `None` if no part of the tree has been delegated to this user, which is common.
    pub(crate) fn create(&self) -> Option<File> {
        // It may exist already, with limits on it. Opening it tells whether it is there.
        let _ = fs::create_dir(&self.0);
        File::open(&self.0).ok()
    }

    pub(crate) fn members(&self) -> Vec<i32> {
        let pids = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        pids.lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// Kills all members. Unlike a round of signals, this cannot be outrun by forking.
    pub(crate) fn kill(&self) {
        // The file exists only since Linux 5.14, so callers signal the processes too.
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
    }

    /// Removes the cgroup and those below it, as far as they have no members.
    pub(crate) fn remove(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                Self(entry.path()).remove();
            }
        }
        // It may never have been created. One that stays behind does no harm.
        let _ = fs::remove_dir(&self.0);
    }
}
