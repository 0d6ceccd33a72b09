//! The start marker, for which a start and a cancel compete. A supervisor creates it as a file, and a cancel as a folder.
//! Both are exclusive, so only one of them can win.

use std::fs::{self, File};
use std::io::{self, Write};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use trainyard_model::job::{ExternalJob, Start};

use super::handle::Folder;
use crate::launch::container::Container;
use crate::linux::cgroup::Cgroup;
use crate::linux::process::ProcessIdentity;

pub(crate) const START_MARKER: &str = "start";

/// The content of the start marker: which supervisor has won it, and how to find the job's processes if that dies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartRecord {
    pub supervisor: ProcessIdentity,
    pub start: Start,
    /// Release 0.1.0 wrote this under the name of the only scheduler that it knew.
    #[serde(default, alias = "slurm", skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::format1::read_external_job")]
    pub external: Option<ExternalJob>,
    pub(crate) cgroup: Option<Cgroup>,
    /// The v1 cgroups that enforce the job's limits.
    #[serde(default, rename = "limiters", skip_serializing_if = "Vec::is_empty")]
    pub(crate) v1_cgroups: Vec<Cgroup>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) container: Option<Container>,
    /// This is on a second line, which is added once the job has been started.
    #[serde(skip)]
    pub(crate) job: Option<JobProcesses>,
}

impl StartRecord {
    pub fn new(supervisor: ProcessIdentity, start: Start) -> Self {
        Self { supervisor, start, external: None, cgroup: None, v1_cgroups: Vec::new(), container: None, job: None }
    }

    pub(crate) fn remove_cgroups(&self) {
        for cgroup in self.cgroup.iter().chain(&self.v1_cgroups) {
            cgroup.remove();
        }
    }
}

/// What a job's processes can be recognised by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobProcesses {
    pub(crate) main: ProcessIdentity,
    /// The inode of the pipe that is their stdout and stderr.
    pub(crate) pipe: u64,
}

/// The start marker, in the hands of the supervisor that has won it.
pub(crate) struct MarkerFile(File);

impl MarkerFile {
    pub(crate) fn append_line(&self, value: &impl Serialize) -> io::Result<()> {
        (&self.0).write_all((serde_json::to_string(value)? + "\n").as_bytes())
    }
}

impl Folder {
    /// Competes for the start marker as a supervisor. If `start_record` cannot be written, the marker is taken back.
    pub(crate) fn claim(&self, start_record: &StartRecord) -> io::Result<MarkerFile> {
        let marker = MarkerFile(self.open_file(START_MARKER, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
        if let Err(error) = marker.append_line(start_record) {
            self.remove(START_MARKER);
            return Err(error);
        }
        Ok(marker)
    }

    /// Whether a supervisor has won the start marker. Fails with `IsADirectory` if a cancel has.
    pub(super) fn is_claimed(&self) -> io::Result<bool> {
        Ok(self.read(START_MARKER)?.is_some())
    }

    /// Competes for the start marker on behalf of a cancel, and returns whether it has won.
    pub(crate) fn bar_start(&self) -> io::Result<bool> {
        match rustix::fs::mkdirat(&self.dir, START_MARKER, Mode::RWXU) {
            Ok(()) => Ok(true),
            Err(rustix::io::Errno::EXIST) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether a cancel has won the start marker.
    pub(crate) fn is_start_barred(&self) -> bool {
        self.is_claimed().is_err_and(|error| error.kind() == io::ErrorKind::IsADirectory)
    }

    /// Cancels the attempt if it has not started. Returns true if it never ran and never will, and its folder is gone.
    pub fn withdraw(self) -> io::Result<bool> {
        if !self.try_lock()? {
            // A supervisor may be on its way to the marker. It will find that taken, and the folder goes once it has left.
            self.bar_start()?;
            return Ok(false);
        }
        // On a full disk no marker can be created. Our lock then keeps supervisors out until the spec is gone too.
        if matches!(self.bar_start(), Ok(false)) {
            return Ok(false);
        }
        fs::remove_dir_all(&self.path)?;
        Ok(true)
    }
}

pub(crate) fn parse_start_record(marker: &[u8]) -> Option<StartRecord> {
    let mut lines = marker.split(|&byte| byte == b'\n');
    let start_record = serde_json::from_slice(lines.next()?).ok()?;
    Some(StartRecord { job: lines.next().and_then(|line| serde_json::from_slice(line).ok()), ..start_record })
}
