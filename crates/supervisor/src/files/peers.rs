//! Which attempts have run on this node, when, and in which folder. By that a job learns who else may have written a
//! file.
//!
//! `running` has a file for each attempt that runs. `ended` has one for each hour, with a line for each attempt that
//! ended in it, so a job reads only what has happened in its own time.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::{AttemptId, JobId, Timestamp};

use super::TICK_MS;

const HOUR_MS: i64 = 3_600_000;
/// A job whose attempts lie further apart still knows its files by their stamps.
const HOURS_KEPT: i64 = 30 * 24;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub(crate) attempt: AttemptId,
    pub(crate) job: JobId,
    pub(crate) output_dir: PathBuf,
    /// Without links.
    pub(crate) cwd: PathBuf,
    pub(crate) began: Timestamp,
    pub(crate) ended: Option<Timestamp>,
}

impl Peer {
    /// `time` is that of a file.
    pub(crate) fn ran_at(&self, time: i64) -> bool {
        self.began.0 - TICK_MS <= time && self.ended.is_none_or(|ended| time <= ended.0)
    }
}

/// The list. Supervisors read it as their jobs' owners, so anyone may.
#[derive(Clone, Debug)]
pub struct Peers(PathBuf);

/// The list as far as it has been read.
#[derive(Clone, Debug)]
pub(crate) struct PeerReader {
    peers: Peers,
    hour: i64,
    offset: u64,
    pub(crate) seen: BTreeMap<AttemptId, Peer>,
}

fn hour_of(time: Timestamp) -> i64 {
    time.0 / HOUR_MS
}

impl Peers {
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

    pub(crate) fn join(&self, peer: &Peer) -> io::Result<()> {
        if !self.ended().exists() {
            [self.running(), self.ended()].iter().try_for_each(fs::create_dir_all)?;
        }
        fs::write(self.running().join(peer.attempt.to_string()), serde_json::to_vec(peer)?)
    }

    /// Does nothing for an attempt that has not joined, or has left.
    pub fn leave(&self, attempt: AttemptId) {
        let path = self.running().join(attempt.to_string());
        if let Some(peer) = read_peer(&path) {
            // On a full disk the others miss it, and still have the stamps of their files.
            let _ = self.note_end(peer);
        }
        let _ = fs::remove_file(path);
    }

    fn note_end(&self, peer: Peer) -> io::Result<()> {
        let now = SystemTime::now().into();
        let path = self.ended().join(hour_of(now).to_string());
        let mut file = File::options().append(true).create(true).open(path)?;
        if file.metadata()?.len() == 0 {
            file.set_permissions(Permissions::from_mode(0o644))?;
            self.forget_before(hour_of(now) - HOURS_KEPT)?;
        }
        file.write_all((serde_json::to_string(&Peer { ended: Some(now), ..peer })? + "\n").as_bytes())
    }

    fn forget_before(&self, hour: i64) -> io::Result<()> {
        let is_old = |path: &PathBuf| {
            path.file_name().and_then(|name| name.to_str()?.parse::<i64>().ok()).is_some_and(|own| own < hour)
        };
        disk::children(&self.ended()).into_iter().filter(is_old).try_for_each(|path| disk::remove(&path))
    }

    pub(crate) fn reader(self, since: Timestamp) -> PeerReader {
        let oldest = hour_of(SystemTime::now().into()) - HOURS_KEPT;
        PeerReader { peers: self, hour: hour_of(since).max(oldest), offset: 0, seen: BTreeMap::new() }
    }
}

fn read_peer(path: &Path) -> Option<Peer> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl PeerReader {
    /// The running ones first, since one that leaves is noted as ended before it is taken off those.
    pub(crate) fn catch_up(&mut self) {
        for path in disk::children(&self.peers.running()) {
            let attempt = path.file_name().and_then(|name| name.to_str()?.parse().ok());
            if attempt.is_some_and(|attempt| !self.seen.contains_key(&attempt)) {
                self.seen.extend(read_peer(&path).map(|peer| (peer.attempt, peer)));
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
        let mut file = File::open(self.peers.ended().join(self.hour.to_string()))?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.offset))?;
        file.read_to_end(&mut bytes)?;
        for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            self.offset += line.len() as u64;
            self.seen.extend(serde_json::from_slice::<Peer>(line).ok().map(|peer| (peer.attempt, peer)));
        }
        Ok(())
    }
}
