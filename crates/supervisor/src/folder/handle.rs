//! An open attempt folder: its lock, and reading and writing its files.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};
use trainyard_formats::manifest::FACTS_FILE;
use trainyard_model::job::NewTimeLimit;
use trainyard_model::manifest::Fact;
use trainyard_model::saves::Saves;
use trainyard_model::sync::{Assignment, Preparation};

use super::spec_file;
use crate::linux::process::ProcessIdentity;
use crate::prepare::outcome::StagingOutcome;

pub(crate) const SPEC_FILE: &str = "spec.json";
pub(crate) const STAGED_FILE: &str = "staged.json";
const PREPARING_FILE: &str = "preparing.json";
pub(crate) const SAVES_FILE: &str = "saves.json";
const TIME_LIMIT_FILE: &str = "time-limit.json";
const DIVERGED_FILE: &str = "diverged";
const SKIP_HASHES_FILE: &str = "skip-hashes";

/// How far a supervisor has come with its preparation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preparing {
    pub supervisor: ProcessIdentity,
    pub preparation: Preparation,
    /// The commit that the job's `rev` has been resolved to.
    pub commit: Option<String>,
}

/// The folder is held by a descriptor, so it stays the same one if it is moved, or is removed and created again.
pub struct Folder {
    pub(super) path: PathBuf,
    pub(crate) dir: File,
}

/// The agent's side.
impl Folder {
    /// Nothing is synced: after a power loss, the server starts no attempt of the earlier boot.
    pub fn create(path: &Path, assignment: &Assignment) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let folder = Self::open(path)?;
        // The report of an earlier preparation is outdated, unless an earlier agent's supervisor is still at it.
        if assignment.spec.has_preparation() && folder.try_lock()? {
            folder.remove(PREPARING_FILE);
            folder.unlock();
        }
        folder.create_file(SPEC_FILE)?.write_all(&spec_file::encode(assignment)?)?;
        Ok(folder)
    }

    /// This is how a preparing attempt is granted its GPUs.
    pub fn replace_assignment(&self, assignment: &Assignment) -> io::Result<()> {
        self.replace(SPEC_FILE, &spec_file::encode(assignment)?)
    }

    pub(super) fn read_preparing(&self) -> io::Result<Option<Preparing>> {
        Ok(self.read(PREPARING_FILE)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn facts(&self) -> Vec<Fact> {
        trainyard_formats::manifest::parse_facts(&self.read(FACTS_FILE).ok().flatten().unwrap_or_default())
    }

    /// Blocks while a supervisor has the folder. This needs no pid, and works on any kernel, so it also serves for a
    /// supervisor that an earlier agent has started.
    pub fn wait_for_supervisor(self) -> io::Result<()> {
        self.dir.lock_shared()
    }

    /// Blocks until the supervisor has copied the last metrics and hashed the outputs, or has died.
    pub fn wait_for_inventory(&self) -> io::Result<()> {
        self.open_file(trainyard_formats::log::TEXT_FILE, OFlags::RDONLY)?.lock_shared()
    }

    /// Asks the supervisor to stop hashing the job's outputs.
    pub fn skip_hashes(&self) -> io::Result<()> {
        self.create_file(SKIP_HASHES_FILE).map(drop)
    }

    /// The supervisor reads this on `SIGUSR2`, and before it stops the job at its limit.
    pub fn write_time_limit(&self, limit: NewTimeLimit) -> io::Result<()> {
        self.replace(TIME_LIMIT_FILE, &serde_json::to_vec(&limit)?)
    }

    /// While a job has diverged, a stop kills it. What it saved on its stop signal could replace its last good checkpoint.
    pub fn set_diverged(&self, has_diverged: bool) -> io::Result<()> {
        if has_diverged {
            self.create_file(DIVERGED_FILE)?;
        } else {
            self.remove(DIVERGED_FILE);
        }
        Ok(())
    }

    /// Returns `None` for a job without checkpoints, and if the supervisor is just writing the file.
    pub fn saves(&self) -> Option<Saves> {
        serde_json::from_slice(&self.read(SAVES_FILE).ok()??).ok()
    }

    /// Moves the folder of an ended attempt to `to`, without the two files that have the job's environment in them.
    pub fn retire(self, to: &Path) -> io::Result<()> {
        self.remove(SPEC_FILE);
        self.remove(STAGED_FILE);
        fs::rename(&self.path, to)
    }
}

/// The supervisor's side.
impl Folder {
    pub(crate) fn write_preparing(&self, preparing: &Preparing) -> io::Result<()> {
        self.replace(PREPARING_FILE, &serde_json::to_vec(preparing)?)
    }

    pub(crate) fn write_staging_outcome(&self, outcome: &StagingOutcome) -> io::Result<()> {
        self.replace(STAGED_FILE, &serde_json::to_vec(outcome)?)
    }

    pub(crate) fn staging_outcome(&self) -> io::Result<StagingOutcome> {
        Ok(serde_json::from_slice(&self.read(STAGED_FILE)?.ok_or(io::ErrorKind::NotFound)?)?)
    }

    /// Each fact is written with a newline before it, so that a torn one cannot spoil the next.
    pub(crate) fn add_facts(&self, facts: &[Fact]) {
        let lines: String =
            facts.iter().flat_map(serde_json::to_string).flat_map(|line| ["\n".to_owned(), line]).collect();
        let file = self.open_file(FACTS_FILE, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND);
        // On a full disk the manifest lacks these facts, which is no reason to fail the job.
        let _ = file.and_then(|mut file| file.write_all(lines.as_bytes()));
    }

    pub(crate) fn new_time_limit(&self) -> Option<NewTimeLimit> {
        serde_json::from_slice(&self.read(TIME_LIMIT_FILE).ok()??).ok()
    }

    pub(crate) fn has_diverged(&self) -> bool {
        self.open_file(DIVERGED_FILE, OFlags::RDONLY).is_ok()
    }

    pub(crate) fn should_skip_hashes(&self) -> bool {
        self.open_file(SKIP_HASHES_FILE, OFlags::RDONLY).is_ok()
    }

    /// Makes the folder's entries, and its own entry in its parent, survive a power loss.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.dir.sync_all()?;
        self.open_file("..", OFlags::RDONLY)?.sync_all()
    }
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), dir: File::open(path)? })
    }

    pub fn assignment(&self) -> io::Result<Assignment> {
        spec_file::decode(&self.read(SPEC_FILE)?.ok_or(io::ErrorKind::NotFound)?)
    }

    /// Returns whether it got the lock.
    pub(crate) fn try_lock(&self) -> io::Result<bool> {
        was_acquired(self.dir.try_lock())
    }

    /// Tests the lock by holding it for an instant.
    pub(super) fn is_locked(&self) -> io::Result<bool> {
        let is_free = was_acquired(self.dir.try_lock_shared())?;
        if is_free {
            self.unlock();
        }
        Ok(!is_free)
    }

    pub(crate) fn unlock(&self) {
        // If this fails, the lock still ends when the folder is closed.
        let _ = self.dir.unlock();
    }

    /// Creates a file, or empties it.
    pub(crate) fn create_file(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)
    }

    pub(crate) fn open_file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        Ok(rustix::fs::openat(&self.dir, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Returns `None` if there is no such file.
    pub(crate) fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let mut file = match self.open_file(name, OFlags::RDONLY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// Writes a file atomically, without a sync.
    pub(super) fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let temp_name = format!("{name}.new");
        self.create_file(&temp_name)?.write_all(bytes)?;
        Ok(rustix::fs::renameat(&self.dir, &temp_name, &self.dir, name)?)
    }

    pub(crate) fn remove(&self, name: &str) {
        // Every caller removes a file that need not exist.
        let _ = rustix::fs::unlinkat(&self.dir, name, AtFlags::empty());
    }
}

fn was_acquired(outcome: Result<(), TryLockError>) -> io::Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
