use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use trainyard_content::disk;
use trainyard_model::{AttemptId, Size};
use trainyard_supervisor::{FORMAT, Folder, check_format, lease, outputs};

const ID: &str = "work-id";
const FORMAT_FILE: &str = "format";

/// A node's folders.
#[derive(Clone, Debug)]
pub struct WorkDir {
    pub root: PathBuf,
    /// Where its jobs' output folders go. Their owners have to reach it.
    pub outputs: PathBuf,
    /// Each owner has a folder in it, and has to reach that too.
    pub cache: PathBuf,
    /// The compute nodes of a Slurm cluster share it, and run the jobs.
    pub is_for_slurm: bool,
}

impl WorkDir {
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), outputs: root.join("outputs"), cache: root.join("cache"), is_for_slurm: false }
    }

    /// How often to look at a file that grows, if that is `locally` on a disk of our own.
    pub(crate) fn pace(&self, locally: Duration) -> Duration {
        if self.is_for_slurm { Duration::from_secs(1) } else { locally }
    }

    /// The attempts that the server has not yet settled. Only these are read at a start, however long the history.
    pub fn attempts(&self) -> PathBuf {
        self.root.join("attempts")
    }

    /// Where a settled attempt's folder goes, with its log.
    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    /// Once an agent has run there.
    pub fn id(&self) -> Option<String> {
        fs::read_to_string(self.root.join(ID)).ok()
    }

    pub fn is_in_use(&self) -> bool {
        File::open(self.root.join(ID)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Makes its folders, and locks it for as long as the file is open. Also gives its id.
    pub(crate) fn claim(&self) -> io::Result<(File, String)> {
        self.refuse_if_newer()?;
        outputs::create_root(&self.outputs)?;
        [self.attempts(), self.logs()].iter().try_for_each(fs::create_dir_all)?;
        let mut file = File::options().read(true).append(true).create(true).open(self.root.join(ID))?;
        if !lease::take_file(&file)? {
            return Err(io::Error::other("another agent is running there"));
        }
        // A full disk must not keep the agent from starting.
        let _ = disk::replace(&self.root.join(FORMAT_FILE), format!("{FORMAT}\n").as_bytes());
        let mut id = io::read_to_string(&file)?;
        if id.is_empty() {
            id = format!("{:016x}", getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?);
            file.write_all(id.as_bytes()).and_then(|()| file.sync_all())?;
        }
        Ok((file, id))
    }

    /// The reconciler would take what it cannot read for damage, and clear it away.
    fn refuse_if_newer(&self) -> io::Result<()> {
        let written = fs::read_to_string(self.root.join(FORMAT_FILE)).ok();
        written.and_then(|text| text.trim().parse().ok()).map_or(Ok(()), check_format)?;
        let mut errors =
            disk::children(&self.attempts()).into_iter().filter_map(|it| Folder::open(&it).ok()?.assignment().err());
        errors.find(|error| error.kind() == io::ErrorKind::Unsupported).map_or(Ok(()), Err)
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

    /// Which of its disks has less than `least` free, if one has.
    pub(crate) fn shortage(&self, least: Size) -> Option<String> {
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
