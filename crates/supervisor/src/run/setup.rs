//! Turning a new process into a supervisor.

use std::io;

use nix::sys::stat::{Mode, umask};

use crate::linux::cgroup::Cgroup;
use crate::linux::detach;
use crate::linux::process::ProcessIdentity;
use crate::linux::usage::OomKills;

/// The name that `ps` shows. It avoids the binary's name, so that `pkill trainyard` spares the jobs.
pub const PROCESS_NAME: &std::ffi::CStr = c"ty-supervisor";
const DEFAULT_UMASK: u32 = 0o022;

/// What a supervisor knows about its own process.
pub(crate) struct SupervisorProcess {
    pub(crate) identity: ProcessIdentity,
    /// Its v2 cgroup, under which its jobs get theirs.
    pub(crate) cgroup: Option<Cgroup>,
    pub(crate) oom_kills: Option<OomKills>,
}

impl SupervisorProcess {
    pub(crate) fn set_up() -> io::Result<Self> {
        detach::from_caller()?;
        umask(Mode::from_bits_truncate(DEFAULT_UMASK));
        nix::sys::prctl::set_name(PROCESS_NAME)?;
        // torchrun's workers leave the job's process group, and as a subreaper we still inherit them.
        nix::sys::prctl::set_child_subreaper(true)?;
        let cgroup = Cgroup::own();
        let oom_kills = OomKills::find(Cgroup::own_for("memory").iter().chain(&cgroup));
        Ok(Self { identity: ProcessIdentity::own()?, cgroup, oom_kills })
    }
}
