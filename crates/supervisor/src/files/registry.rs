//! A registry of the attempts that have run on this node: when, and in which folder. From it a job learns who else may
//! have written a file.
//!
//! It is plain files in `.peers`, in the node's folder of outputs. `running` has a file for each attempt that runs.
//! `ended` has a file for each hour, with a line for each attempt that ended in it, so a job reads only its own time.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::{AttemptId, JobId, Timestamp};

use super::walk::CLOCK_TICK_MS;

const HOUR_MS: i64 = 3_600_000;
/// A job whose attempts lie further apart than this still recognises its files by their sizes and times.
const HOURS_KEPT: i64 = 30 * 24;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RegisteredAttempt {
    pub(crate) attempt: AttemptId,
    pub(crate) job: JobId,
    pub(crate) output_dir: PathBuf,
    /// The canonical working folder.
    pub(crate) cwd: PathBuf,
    pub(crate) began: Timestamp,
    pub(crate) ended: Option<Timestamp>,
}

impl RegisteredAttempt {
    /// `time` is a file's ctime, in milliseconds.
    pub(crate) fn ran_at(&self, time: i64) -> bool {
        self.began.0 - CLOCK_TICK_MS <= time && self.ended.is_none_or(|ended| time <= ended.0)
    }
}

/// The registry. Supervisors read it with the rights of their jobs' owners, so anyone may.
#[derive(Clone, Debug)]
pub struct AttemptRegistry(PathBuf);

/// The registry, as far as it has been read.
#[derive(Clone, Debug)]
pub(crate) struct RegistryReader {
    registry: AttemptRegistry,
    hour: i64,
    offset: u64,
    pub(crate) attempts: BTreeMap<AttemptId, RegisteredAttempt>,
}

fn hour_of(time: Timestamp) -> i64 {
    time.0 / HOUR_MS
}

impl AttemptRegistry {
    /// `outputs` is the node's folder of outputs.
    pub fn of(outputs: &Path) -> Self {
        Self(outputs.join(".peers"))
    }

    fn running(&self) -> PathBuf {
        self.0.join("running")
    }

    fn ended(&self) -> PathBuf {
        self.0.join("ended")
    }

    pub(crate) fn register(&self, attempt: &RegisteredAttempt) -> io::Result<()> {
        if !self.ended().exists() {
            fs::create_dir_all(self.running())?;
            fs::create_dir_all(self.ended())?;
        }
        fs::write(self.running().join(attempt.attempt.to_string()), serde_json::to_vec(attempt)?)
    }

    /// Records that an attempt has ended. It does nothing for one that is not registered as running.
    pub fn unregister(&self, attempt: AttemptId) {
        let path = self.running().join(attempt.to_string());
        if let Some(entry) = read_entry(&path) {
            // On a full disk, other jobs do not learn of this attempt. They still have the sizes and times of their files.
            let _ = self.append_ended(entry);
        }
        // The file is absent if the attempt never started.
        let _ = fs::remove_file(path);
    }

    fn append_ended(&self, entry: RegisteredAttempt) -> io::Result<()> {
        let now = SystemTime::now().into();
        let path = self.ended().join(hour_of(now).to_string());
        let mut file = File::options().append(true).create(true).open(path)?;
        if file.metadata()?.len() == 0 {
            file.set_permissions(Permissions::from_mode(0o644))?;
            self.forget_before(hour_of(now) - HOURS_KEPT)?;
        }
        file.write_all((serde_json::to_string(&RegisteredAttempt { ended: Some(now), ..entry })? + "\n").as_bytes())
    }

    fn forget_before(&self, hour: i64) -> io::Result<()> {
        for path in disk::children(&self.ended()) {
            let own_hour = path.file_name().and_then(|name| name.to_str()?.parse::<i64>().ok());
            if own_hour.is_some_and(|own_hour| own_hour < hour) {
                disk::remove(&path)?;
            }
        }
        Ok(())
    }

    pub(crate) fn reader(self, since: Timestamp) -> RegistryReader {
        let oldest = hour_of(SystemTime::now().into()) - HOURS_KEPT;
        RegistryReader { registry: self, hour: hour_of(since).max(oldest), offset: 0, attempts: BTreeMap::new() }
    }
}

fn read_entry(path: &Path) -> Option<RegisteredAttempt> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl RegistryReader {
    /// Reads the running attempts first. One that ends is added to `ended` before it leaves `running`, so none is missed.
    pub(crate) fn catch_up(&mut self) {
        for path in disk::children(&self.registry.running()) {
            let attempt = path.file_name().and_then(|name| name.to_str()?.parse().ok());
            if attempt.is_some_and(|attempt| !self.attempts.contains_key(&attempt)) {
                self.attempts.extend(read_entry(&path).map(|entry| (entry.attempt, entry)));
            }
        }
        let now = hour_of(SystemTime::now().into());
        loop {
            // In most hours no attempt ends, and there is no file.
            let _ = self.read_hour();
            if self.hour >= now {
                break;
            }
            self.hour += 1;
            self.offset = 0;
        }
    }

    fn read_hour(&mut self) -> io::Result<()> {
        let mut file = File::open(self.registry.ended().join(self.hour.to_string()))?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.offset))?;
        file.read_to_end(&mut bytes)?;
        for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            self.offset += line.len() as u64;
            self.attempts
                .extend(serde_json::from_slice::<RegisteredAttempt>(line).ok().map(|entry| (entry.attempt, entry)));
        }
        Ok(())
    }
}
