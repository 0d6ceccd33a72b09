//! A cgroup holds every descendant of a job, even after the supervisor has died.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trainyard_model::AttemptId;

/// Where version 2 is mounted: alone, or beside version 1.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    /// This process's own.
    pub(crate) fn own() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let mount = MOUNTS.iter().map(Path::new).find(|mount| mount.join("cgroup.controllers").exists())?;
        Some(Self(mount.join(path)))
    }

    pub(crate) fn child(&self, attempt: AttemptId) -> Self {
        Self(self.0.join(format!("trainyard-{attempt}")))
    }

    /// Gives nothing to a user who has not been delegated a part of the tree, which is common.
    pub(crate) fn create(&self) -> Option<File> {
        fs::create_dir(&self.0).and_then(|()| File::open(&self.0)).ok()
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
