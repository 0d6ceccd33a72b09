//! The folders of a node, and the lock that keeps a second agent out of them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use trainyard_content::disk;
use trainyard_model::{AttemptId, Size};
use trainyard_supervisor::{Folder, WORK_DIR_FORMAT, check_format, lease, outputs};

use crate::error::WorkDirError;

const ID_FILE: &str = "work-id";
const FORMAT_FILE: &str = "format";
/// Files that other hosts write are looked at no more often than this, to spare a shared filesystem.
const SHARED_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct WorkDir {
    pub root: PathBuf,
    /// The parent of the jobs' output folders, which their owners have to reach.
    pub outputs: PathBuf,
    /// Each owner has a folder in the cache, and has to reach that too.
    pub cache: PathBuf,
    /// The jobs run on other hosts, which write to these folders over a shared filesystem.
    pub is_shared: bool,
}

impl WorkDir {
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), outputs: root.join("outputs"), cache: root.join("cache"), is_shared: false }
    }

    /// Returns how often to look at a file that grows, given how often that is on a local disk.
    pub(crate) fn poll_interval(&self, on_local_disk: Duration) -> Duration {
        if self.is_shared { SHARED_POLL_INTERVAL } else { on_local_disk }
    }

    /// Returns the folder of the attempts that are not yet settled. Only these are read at a start, however long the
    /// history.
    pub fn attempts(&self) -> PathBuf {
        self.root.join("attempts")
    }

    /// Returns where a settled attempt's folder goes, with its log.
    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    /// Returns the random id that the first agent to run here has written.
    pub fn id(&self) -> Option<String> {
        fs::read_to_string(self.root.join(ID_FILE)).ok()
    }

    pub fn is_in_use(&self) -> bool {
        File::open(self.root.join(ID_FILE)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Makes the folders, and locks them for as long as the returned file is open. Also returns their id.
    pub(crate) fn claim(&self) -> Result<(File, String), WorkDirError> {
        self.refuse_if_newer()?;
        outputs::create_root(&self.outputs)?;
        fs::create_dir_all(self.attempts())?;
        fs::create_dir_all(self.logs())?;
        let mut file = File::options().read(true).append(true).create(true).open(self.root.join(ID_FILE))?;
        if !lease::try_lock_file(&file)? {
            return Err(WorkDirError::InUse);
        }
        // A full disk must not keep the agent from starting.
        let _ = disk::replace(&self.root.join(FORMAT_FILE), format!("{WORK_DIR_FORMAT}\n").as_bytes());
        let mut id = io::read_to_string(&file)?;
        if id.is_empty() {
            id = format!("{:016x}", getrandom::u64().map_err(WorkDirError::NoRandomness)?);
            file.write_all(id.as_bytes())?;
            file.sync_all()?;
        }
        Ok((file, id))
    }

    /// The reconciler would take what it cannot read for damage, and clear it away.
    fn refuse_if_newer(&self) -> io::Result<()> {
        let written = fs::read_to_string(self.root.join(FORMAT_FILE)).ok();
        if let Some(format) = written.and_then(|text| text.trim().parse().ok()) {
            check_format(format)?;
        }
        for path in disk::children(&self.attempts()) {
            if let Err(error) = Folder::open(&path).and_then(|folder| folder.assignment())
                && error.kind() == io::ErrorKind::Unsupported
            {
                return Err(error);
            }
        }
        Ok(())
    }

    pub(crate) fn attempt(&self, id: AttemptId) -> PathBuf {
        self.attempts().join(id.to_string())
    }

    pub(crate) fn settled(&self, id: AttemptId) -> PathBuf {
        self.logs().join(id.to_string())
    }

    pub fn unsettled(&self) -> io::Result<Vec<AttemptId>> {
        let entries = fs::read_dir(self.attempts())?.collect::<io::Result<Vec<_>>>()?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    /// Describes the first of the disks that has less than `least` free, if one has.
    pub(crate) fn disk_shortage(&self, least: Size) -> Option<String> {
        [&self.root, &self.outputs, &self.cache].into_iter().find_map(|folder| {
            let free =
                disk::free_space(folder).filter(|&free| free < least.0).map(|free| Size(free).short_of(least))?;
            let folder = folder.display();
            Some(format!(
                "{folder} has {free} free, below [node] min_free_disk = {least}; `trainyard prune` makes room"
            ))
        })
    }

    /// Whether an attempt's files would fit.
    pub(crate) fn has_room(&self) -> bool {
        let trial = self.attempts().join("room");
        let written = fs::create_dir_all(self.attempts()).and_then(|()| fs::write(&trial, vec![0; 256 * 1024]));
        fs::remove_file(trial).and(written).is_ok()
    }
}
