//! The attempt folder: all that an agent and a supervisor share.
//!
//! | Entry | Written by | Meaning |
//! |---|---|---|
//! | a lock on the folder | supervisor | It is alive, and the attempt has not ended. |
//! | `spec.json` | agent | The format's version and the [`Assignment`]. It is replaced with the grant. |
//! | `preparing.json` | supervisor | [`Preparing`]. This comes before the marker, and may be repeated. |
//! | `staged.json` | supervisor | What its preparation has come to. |
//! | `facts.jsonl` | supervisor | See [`trainyard_formats::manifest`]. |
//! | `start` | whoever comes first | The start marker: a file with a supervisor's [`Claim`], or a cancel's folder. |
//! | `log`, `times` | supervisor | See [`trainyard_formats::log`]. |
//! | a lock on `log` | supervisor | It has yet to finish `feed` and `artifacts.json`. |
//! | `feed`, `artifacts.json` | supervisor | See [`trainyard_formats::feed`] and [`trainyard_formats::artifact`]. |
//! | `skip-hashes` | agent | A cancel does not want to wait for the hashes in `artifacts.json`. |
//! | `series*`, `reading.json` | agent | What it has read: see [`trainyard_formats::series`]. |
//! | `exit.reserve` | supervisor | Room for the exit record. |
//! | `exit.json` | supervisor | The [`Ending`]. An empty or torn one counts as absent. |
//!
//! On a cluster the two are on different hosts, and further files take the place of the locks.

pub(crate) mod feed;
pub(crate) mod format1;
pub(crate) mod log;
mod spec_file;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};
use trainyard_formats::manifest::FACTS_FILE;
use trainyard_model::job::{Ending, ExternalJob, Start};
use trainyard_model::manifest::Fact;
use trainyard_model::sync::{Assignment, Preparation};

use crate::launch::container::Container;
use crate::linux::cgroup::Cgroup;
use crate::linux::process::Identity;
use crate::prepare::stage::Supplies;

/// Of these folders, and of all else in a node's work folder.
pub const FORMAT: u32 = 2;
pub(crate) const SPEC: &str = "spec.json";
const PREPARING: &str = "preparing.json";
pub(crate) const STAGED: &str = "staged.json";
pub(crate) const MARKER: &str = "start";
const RESERVE: &str = "exit.reserve";
pub(crate) const RECORD: &str = "exit.json";
const SKIP_HASHES: &str = "skip-hashes";
const RESERVED_BYTES: usize = 4096;

/// A newer one is `Unsupported`.
pub fn check_format(found: u32) -> io::Result<()> {
    let refusal = || format!("it has format {found}, and this trainyard knows {FORMAT} at most; upgrade it");
    (found <= FORMAT).then_some(()).ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, refusal()))
}

/// Who won the start marker, and where its job's processes are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub supervisor: Identity,
    pub start: Start,
    /// Release 0.1.0 wrote this under the name of the only scheduler that it knew.
    #[serde(default, alias = "slurm", skip_serializing_if = "Option::is_none")]
    pub external: Option<ExternalJob>,
    pub(crate) cgroup: Option<Cgroup>,
    /// Those of version 1 that hold it to its limits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) limiters: Vec<Cgroup>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) container: Option<Container>,
    /// On a second line, added once the job has been started.
    #[serde(skip)]
    pub(crate) job: Option<Traces>,
}

impl Claim {
    pub fn new(supervisor: Identity, start: Start) -> Self {
        Self { supervisor, start, external: None, cgroup: None, limiters: Vec::new(), container: None, job: None }
    }

    pub(crate) fn remove_cgroups(&self) {
        self.cgroup.iter().chain(&self.limiters).for_each(Cgroup::remove);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preparing {
    pub supervisor: Identity,
    pub preparation: Preparation,
    /// What it has resolved `rev` to.
    pub commit: Option<String>,
}

/// What the job's processes can be known by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Traces {
    pub(crate) main: Identity,
    /// The inode of the pipe that is their stdout and stderr.
    pub(crate) pipe: u64,
}

/// What a folder says of its attempt. A claim is absent if it is yet to be written, or was lost with the power.
#[derive(Debug, PartialEq)]
pub enum Condition {
    Unclaimed,
    /// Unclaimed, with a supervisor at work.
    Preparing(Preparing),
    Supervised(Option<Claim>),
    Ended(Option<Claim>, Ending),
    /// Its supervisor died without leaving an exit record.
    Abandoned(Option<Claim>),
}

/// Held by descriptor, so that it stays the same folder if it is moved, or is removed and made again.
pub struct Folder {
    path: PathBuf,
    pub(crate) dir: File,
}

impl Folder {
    /// Nothing is synced: after a power loss the server starts no attempt of the earlier boot.
    pub fn create(path: &Path, assignment: &Assignment) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let folder = Self::open(path)?;
        // Unless the supervisor of an earlier agent has it, and is at work.
        if assignment.spec.has_preparation() && folder.try_lock()? {
            folder.remove(PREPARING);
            folder.unlock();
        }
        folder.create_file(SPEC)?.write_all(&spec_file::encode(assignment)?)?;
        Ok(folder)
    }

    pub fn replace_assignment(&self, assignment: &Assignment) -> io::Result<()> {
        self.replace_bytes(SPEC, &spec_file::encode(assignment)?)
    }

    pub(crate) fn note(&self, preparing: &Preparing) -> io::Result<()> {
        self.replace(PREPARING, preparing)
    }

    pub(crate) fn keep_supplies(&self, supplies: &Supplies) -> io::Result<()> {
        self.replace(STAGED, supplies)
    }

    pub(crate) fn supplies(&self) -> io::Result<Supplies> {
        Ok(serde_json::from_slice(&self.read(STAGED)?.ok_or(io::ErrorKind::NotFound)?)?)
    }

    /// On a full disk they are left out. Each begins with a line's end, so a torn one spoils no other.
    pub(crate) fn add_facts(&self, facts: &[Fact]) {
        let lines: String =
            facts.iter().flat_map(serde_json::to_string).flat_map(|line| ["\n".to_owned(), line]).collect();
        let file = self.open_file(FACTS_FILE, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND);
        let _ = file.and_then(|mut file| file.write_all(lines.as_bytes()));
    }

    pub fn facts(&self) -> Vec<Fact> {
        trainyard_formats::manifest::parse_facts(&self.read(FACTS_FILE).ok().flatten().unwrap_or_default())
    }

    fn replace(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        self.replace_bytes(name, &serde_json::to_vec(value)?)
    }

    fn replace_bytes(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = format!("{name}.new");
        self.create_file(&draft)?.write_all(bytes)?;
        Ok(rustix::fs::renameat(&self.dir, &draft, &self.dir, name)?)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), dir: File::open(path)? })
    }

    pub fn assignment(&self) -> io::Result<Assignment> {
        spec_file::decode(&self.read(SPEC)?.ok_or(io::ErrorKind::NotFound)?)
    }

    /// The order matters. A supervisor locks, claims, records and unlocks, so a marker, then no lock, then no record
    /// can only mean that it died.
    pub fn inspect(&self) -> io::Result<Condition> {
        let claimed = match self.is_claimed() {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
                return Ok(Condition::Ended(None, Ending::Withdrawn));
            }
            claimed => claimed?,
        };
        let preparing =
            if claimed { None } else { self.read(PREPARING)?.and_then(|it| serde_json::from_slice(&it).ok()) };
        // Before either, a look at the lock could keep a supervisor from taking it.
        let supervised =
            (claimed || preparing.is_some()) && !locked(self.dir.try_lock_shared().inspect(|()| self.unlock()))?;
        // Read only now: the supervisor may since have filled the marker, or taken it back for want of room.
        let marker = self.read(MARKER)?;
        let claim = marker.as_deref().and_then(parse_claim);
        Ok(match self.read(RECORD)?.as_deref().and_then(parse_record) {
            Some(ending) => Condition::Ended(claim, ending),
            None if !claimed || marker.is_none() => {
                preparing.filter(|_| supervised).map_or(Condition::Unclaimed, Condition::Preparing)
            }
            None if supervised => Condition::Supervised(claim),
            None => Condition::Abandoned(claim),
        })
    }

    /// Blocks while a supervisor has the folder.
    pub fn wait_for_supervisor(self) -> io::Result<()> {
        self.dir.lock_shared()
    }

    /// Blocks until the supervisor has copied the last metrics and hashed the outputs, or has died.
    pub fn wait_for_inventory(&self) -> io::Result<()> {
        self.open_file(trainyard_formats::log::TEXT_FILE, OFlags::RDONLY)?.lock_shared()
    }

    pub fn skip_hashes(&self) -> io::Result<()> {
        self.create_file(SKIP_HASHES).map(drop)
    }

    pub(crate) fn is_to_skip_hashes(&self) -> bool {
        self.open_file(SKIP_HASHES, OFlags::RDONLY).is_ok()
    }

    /// Competes for the start marker on behalf of a cancel, and returns whether it has won.
    pub(crate) fn bar(&self) -> io::Result<bool> {
        match rustix::fs::mkdirat(&self.dir, MARKER, Mode::RWXU) {
            Ok(()) => Ok(true),
            Err(rustix::io::Errno::EXIST) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether a cancel has won the start marker.
    pub(crate) fn is_barred(&self) -> bool {
        self.is_claimed().is_err_and(|error| error.kind() == io::ErrorKind::IsADirectory)
    }

    /// Competes for the start marker. True means that the attempt never ran and never will, and the folder is gone.
    pub fn withdraw(self) -> io::Result<bool> {
        if !self.try_lock()? {
            // A supervisor is on its way to the marker. It finds that taken, and the folder goes once it has left.
            self.bar()?;
            return Ok(false);
        }
        match rustix::fs::mkdirat(&self.dir, MARKER, Mode::RWXU) {
            Err(rustix::io::Errno::EXIST) => Ok(false),
            // On a full disk there is no marker, and the lock keeps supervisors out until there is no spec either.
            _ => fs::remove_dir_all(&self.path).map(|()| true),
        }
    }

    /// Moves the folder of an ended attempt to `to`, without the environment in its spec.
    pub fn retire(self, to: &Path) -> io::Result<()> {
        self.remove(SPEC);
        self.remove(STAGED);
        fs::rename(&self.path, to)
    }

    pub(crate) fn try_lock(&self) -> io::Result<bool> {
        locked(self.dir.try_lock())
    }

    pub(crate) fn unlock(&self) {
        let _ = self.dir.unlock();
    }

    pub(crate) fn is_claimed(&self) -> io::Result<bool> {
        Ok(self.read(MARKER)?.is_some())
    }

    /// Whether another supervisor has had it. One whose preparation failed has left a record and no marker.
    pub(crate) fn is_spent(&self) -> io::Result<bool> {
        Ok(self.is_claimed()? || self.read(RECORD)?.as_deref().and_then(parse_record).is_some())
    }

    /// Wins the start marker, or leaves it as it was.
    pub(crate) fn claim(&self, claim: &Claim) -> io::Result<Marker> {
        let marker = Marker(self.open_file(MARKER, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
        marker.append(claim).inspect_err(|_| self.remove(MARKER))?;
        Ok(marker)
    }

    /// Writes the bytes that the exit record will overwrite, so that a disk that fills up later cannot keep it out.
    pub(crate) fn reserve(&self) -> io::Result<File> {
        let mut file = self.create_file(RESERVE)?;
        file.write_all(&[b' '; RESERVED_BYTES])?;
        Ok(file)
    }

    pub(crate) fn record(&self, reserve: &File, ending: &Ending) -> io::Result<()> {
        reserve.write_all_at(&serde_json::to_vec(ending)?, 0)?;
        Ok(rustix::fs::renameat(&self.dir, RESERVE, &self.dir, RECORD)?)
    }

    /// Makes the folder's entries, and its own entry in its parent, survive a power loss.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.dir.sync_all()?;
        self.open_file("..", OFlags::RDONLY)?.sync_all()
    }

    pub(crate) fn create_file(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)
    }

    pub(crate) fn continue_file(&self, name: &str) -> io::Result<File> {
        self.open_file(name, OFlags::WRONLY | OFlags::CREATE)
    }

    pub(crate) fn open_file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        Ok(rustix::fs::openat(&self.dir, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub(crate) fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        match self.open_file(name, OFlags::RDONLY) {
            Ok(mut file) => file.read_to_end(&mut bytes).map(|_| Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn remove(&self, name: &str) {
        let _ = rustix::fs::unlinkat(&self.dir, name, AtFlags::empty());
    }
}

pub(crate) struct Marker(File);

impl Marker {
    pub(crate) fn append(&self, value: &impl Serialize) -> io::Result<()> {
        (&self.0).write_all((serde_json::to_string(value)? + "\n").as_bytes())
    }
}

pub(crate) fn parse_claim(marker: &[u8]) -> Option<Claim> {
    let mut lines = marker.split(|&byte| byte == b'\n');
    let claim = serde_json::from_slice(lines.next()?).ok()?;
    Some(Claim { job: lines.next().and_then(|line| serde_json::from_slice(line).ok()), ..claim })
}

/// A record that is whole but not understood, as after a downgrade, must not pass for a dead supervisor.
pub(crate) fn parse_record(record: &[u8]) -> Option<Ending> {
    let mut record = serde_json::from_slice(record).ok()?;
    format1::upgrade_ending(&mut record);
    let unreadable = |error| Ending::Lost { summary: format!("this version cannot read its {RECORD}: {error}") };
    Some(serde_json::from_value(record).unwrap_or_else(unreadable))
}

fn locked(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use trainyard_model::Timestamp;

    use super::*;

    fn claim() -> Claim {
        Claim::new(Identity::own().unwrap(), Start::new(Timestamp(0), 1))
    }

    fn two_views(root: &Path) -> (Folder, Folder) {
        let path = root.join("attempt");
        fs::create_dir(&path).unwrap();
        (Folder::open(&path).unwrap(), Folder::open(&path).unwrap())
    }

    #[test]
    fn a_folder_tells_a_live_supervisor_from_a_dead_one_and_an_ended_one() {
        let root = tempfile::tempdir().unwrap();
        let (agent, supervisor) = two_views(root.path());
        assert_eq!(agent.inspect().unwrap(), Condition::Unclaimed);

        assert!(supervisor.try_lock().unwrap());
        let reserve = supervisor.reserve().unwrap();
        supervisor.claim(&claim()).unwrap();
        assert_eq!(agent.inspect().unwrap(), Condition::Supervised(Some(claim())));

        supervisor.unlock();
        assert_eq!(agent.inspect().unwrap(), Condition::Abandoned(Some(claim())));

        // What a power loss makes of a record that was not yet synced.
        supervisor.create_file(RECORD).unwrap();
        assert_eq!(agent.inspect().unwrap(), Condition::Abandoned(Some(claim())));

        supervisor.create_file(RECORD).unwrap().write_all(br#"{"kind": "of a later version"}"#).unwrap();
        let Condition::Ended(_, Ending::Lost { summary }) = agent.inspect().unwrap() else { panic!("not ended") };
        assert!(summary.starts_with("this version cannot read"));

        let ending =
            Ending::Unstartable { cause: trainyard_model::FailureKind::Start, summary: "x".repeat(2 * RESERVED_BYTES) };
        supervisor.record(&reserve, &ending).unwrap();
        assert_eq!(agent.inspect().unwrap(), Condition::Ended(Some(claim()), ending));
    }

    #[test]
    fn a_failed_preparation_keeps_a_second_supervisor_out() {
        let root = tempfile::tempdir().unwrap();
        let (first, second) = two_views(root.path());
        assert!(!second.is_spent().unwrap());
        first.record(&first.reserve().unwrap(), &Ending::CalledOff).unwrap();
        assert!(second.is_spent().unwrap());
    }

    #[test]
    fn a_cancel_that_was_cut_short_still_counts() {
        let root = tempfile::tempdir().unwrap();
        let (agent, supervisor) = two_views(root.path());
        fs::create_dir(agent.path.join(MARKER)).unwrap();
        assert!(supervisor.claim(&claim()).is_err());
        assert_eq!(agent.inspect().unwrap(), Condition::Ended(None, Ending::Withdrawn));
    }

    #[test]
    fn only_one_of_start_and_cancel_wins() {
        let root = tempfile::tempdir().unwrap();
        let (agent, supervisor) = two_views(root.path());
        assert!(agent.withdraw().unwrap());
        assert!(supervisor.claim(&claim()).is_err());

        let (agent, supervisor) = two_views(root.path());
        supervisor.claim(&claim()).unwrap();
        assert!(!agent.withdraw().unwrap());
        assert!(supervisor.claim(&claim()).is_err());
        assert!(supervisor.is_claimed().unwrap());
    }
}
