//! A cgroup holds every descendant of a job, even after the supervisor has died.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trainyard_model::AttemptId;

/// Where version 2 is mounted: alone, or beside version 1.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cgroup(pub(crate) PathBuf);

impl Cgroup {
    /// This process's own.
    pub(crate) fn own() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let mount = MOUNTS.iter().map(Path::new).find(|mount| mount.join("cgroup.controllers").exists())?;
        Some(Self(mount.join(path)))
    }

    /// This process's own in the hierarchy of version 1 that has `controller`.
    pub(crate) fn own_for(controller: &str) -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let mut hierarchies = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        let (_, path) = hierarchies.find(|(names, _)| names.split(',').any(|name| name == controller))?;
        Some(Self(Path::new(MOUNTS[0]).join(controller).join(path)))
    }

    pub(crate) fn child(&self, attempt: AttemptId) -> Self {
        Self(self.0.join(format!("trainyard-{attempt}")))
    }

    /// Gives nothing to a user who has not been delegated a part of the tree, which is common.
    pub(crate) fn create(&self) -> Option<File> {
        let _ = fs::create_dir(&self.0);
        File::open(&self.0).ok()
    }

    pub(crate) fn members(&self) -> Vec<i32> {
        let pids = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        pids.lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// Unlike a round of signals, this cannot be outrun by forking. It does nothing before Linux 5.14.
    pub(crate) fn kill(&self) {
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
    }

    /// The kernel refuses while it has members.
    pub(crate) fn remove(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                Self(entry.path()).remove();
            }
        }
        let _ = fs::remove_dir(&self.0);
    }
}
