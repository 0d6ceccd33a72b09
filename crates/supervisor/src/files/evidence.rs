//! Who has written a file that lies outside the job's own folders.
//!
//! The job's journal says what its processes have written, and those of its peers whether they have written there
//! since. A file in no journal may have been written by a program that cannot load the library. It is the job's only
//! if no other job could have written it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, JobId, Timestamp};
use trainyard_preload::{FileWrites, Journal};
use trainyard_staging::WorkFolder;

use super::peers::{Peer, PeerReader, Peers};
use super::{TICK_MS, changed_at, is_metrics_file};

const NANOS_PER_MS: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    /// The job, by its journal or since the file is in a folder of its own.
    Job,
    /// The job, since the file changed while it ran and no other job could have written it.
    Presumed,
    /// The job wrote it, and then or meanwhile someone else did. That job, if it was one of this node's.
    Overwritten(Option<JobId>),
    /// It changed while the job ran beside this other one, or beside those of other nodes.
    Unknown(Option<JobId>),
    /// It has not changed while the job ran.
    Other,
}

impl Author {
    pub(crate) fn is_job(self) -> bool {
        matches!(self, Self::Job | Self::Presumed)
    }
}

/// What is to be said of the file, after its name.
impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WAY_OUT: &str = "have the job write it to {{output_dir}}";
        match self {
            Self::Job | Self::Presumed => f.write_str("is its own"),
            Self::Overwritten(Some(job)) => write!(f, "was also written by job {job}; {WAY_OUT}"),
            Self::Overwritten(None) => write!(f, "was overwritten by something else; {WAY_OUT}"),
            Self::Unknown(Some(job)) => {
                write!(f, "may be job {job}'s, and this job was not seen to write it; {WAY_OUT}")
            }
            Self::Unknown(None) => {
                write!(f, "may be from another node, and this job was not seen to write it; {WAY_OUT}")
            }
            Self::Other => f.write_str("was there before"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Evidence {
    pub(crate) journal: Journal,
    output_dir: PathBuf,
    /// Without links.
    cwd: PathBuf,
    earlier: Vec<(Timestamp, Timestamp)>,
    shares_filesystem: bool,
    peers: PeerReader,
    /// By their jobs' output folders.
    journals: BTreeMap<PathBuf, Journal>,
    /// The peers whose journals have been read since they ended.
    finished: BTreeSet<AttemptId>,
}

impl Evidence {
    /// With nothing read yet.
    pub(crate) fn new(assignment: &Assignment, cwd: PathBuf) -> Self {
        let Assignment { output_dir, earlier, local, .. } = assignment;
        let since = earlier.first().map_or_else(|| SystemTime::now().into(), |&(began, _)| began);
        Self {
            journal: Journal::at(WorkFolder::beside(output_dir).journal()),
            output_dir: output_dir.clone(),
            cwd,
            earlier: earlier.clone(),
            shares_filesystem: local.shares_filesystem,
            peers: Peers::of(output_dir.parent().unwrap_or(output_dir)).reader(since),
            journals: BTreeMap::new(),
            finished: BTreeSet::new(),
        }
    }

    pub(crate) fn running_peers(&self) -> usize {
        self.peers.seen.len() - self.finished.len()
    }

    pub(crate) fn catch_up(&mut self) {
        self.peers.catch_up();
        let unfinished = self.peers.seen.values().filter(|peer| !self.finished.contains(&peer.attempt));
        let peers: Vec<_> = unfinished.cloned().collect();
        for peer in peers.iter().filter(|peer| peer.output_dir != self.output_dir) {
            let journal = (self.journals.entry(peer.output_dir.clone()))
                .or_insert_with(|| Journal::at(WorkFolder::beside(&peer.output_dir).journal()));
            journal.catch_up();
            // In this order, whatever the peer has overwritten is in our journal by now.
            self.journal.catch_up();
            let is_stray = |path: &Path| path.starts_with(&self.cwd) && !path.starts_with(&peer.cwd);
            journal.retain(|path| self.journal.written(path).is_some() || is_metrics_file(path) || is_stray(path));
        }
        self.finished.extend(peers.iter().filter(|peer| peer.ended.is_some()).map(|peer| peer.attempt));
        self.journal.catch_up();
    }

    /// `path` has no links. `is_new` says that the file has changed since this attempt began.
    pub(crate) fn author(&self, path: &Path, file: &Metadata, is_new: bool) -> Author {
        if let Some(own) = self.journal.written(path) {
            let rival = self.others().find(|peer| self.has_written_over(peer, path, own));
            let is_as_left = own.is_as_left(file);
            return if rival.is_none() && is_as_left {
                Author::Job
            } else {
                Author::Overwritten(rival.map(|it| it.job))
            };
        }
        if !self.has_changed_under_job(file, is_new) {
            return Author::Other;
        }
        // An attempt under 0.1.0 kept no journal, and what it saved must not be lost to the job.
        let is_before_journal = !self.journal.covers((changed_at(file) + TICK_MS) * NANOS_PER_MS);
        match self.others().find(|peer| self.may_have_written(peer, path, changed_at(file))) {
            None if !self.shares_filesystem || is_before_journal => Author::Presumed,
            peer => Author::Unknown(peer.map(|peer| peer.job)),
        }
    }

    pub(crate) fn has_changed_under_job(&self, file: &Metadata, is_new: bool) -> bool {
        is_new || self.attempt_of(file).is_some()
    }

    pub(crate) fn attempt_of(&self, file: &Metadata) -> Option<usize> {
        self.earlier.iter().position(|(began, ended)| (began.0 - TICK_MS..=ended.0).contains(&changed_at(file)))
    }

    fn others(&self) -> impl Iterator<Item = &Peer> {
        self.peers.seen.values().filter(|peer| peer.output_dir != self.output_dir)
    }

    fn writing_of(&self, peer: &Peer, path: &Path) -> Option<FileWrites> {
        self.journals.get(&peer.output_dir)?.written(path)
    }

    fn has_written_over(&self, peer: &Peer, path: &Path, own: FileWrites) -> bool {
        let ran_since = peer.ended.is_none_or(|ended| ended.0 * NANOS_PER_MS > own.since);
        ran_since && self.writing_of(peer, path).is_some_and(|other| other.is_open || other.last_at > own.since)
    }

    fn may_have_written(&self, peer: &Peer, path: &Path, changed_at: i64) -> bool {
        let is_in_reach = path.starts_with(&peer.cwd) || !path.starts_with(&self.cwd);
        peer.ran_at(changed_at) && (is_in_reach || self.writing_of(peer, path).is_some())
    }
}

/// Tells what the node's jobs have written from what their users have.
pub(crate) struct JobWrites {
    peers: PeerReader,
    /// By their jobs' output folders, and read only when asked for.
    journals: BTreeMap<PathBuf, Journal>,
}

impl JobWrites {
    /// `outputs` is the node's folder of outputs.
    pub(crate) fn since(time: Timestamp, outputs: &Path) -> Self {
        let mut peers = Peers::of(outputs).reader(time);
        peers.catch_up();
        Self { peers, journals: BTreeMap::new() }
    }

    /// Whether the file is as some job has left it. `path` has no links.
    pub(crate) fn has(&mut self, path: &Path) -> bool {
        let Ok(file) = path.metadata() else { return false };
        self.peers.seen.values().filter(|peer| peer.ran_at(changed_at(&file))).any(|peer| {
            let journal = self.journals.entry(peer.output_dir.clone()).or_insert_with(|| {
                let mut journal = Journal::at(WorkFolder::beside(&peer.output_dir).journal());
                journal.catch_up();
                journal
            });
            journal.written(path).is_some_and(|writing| writing.is_as_left(&file))
        })
    }
}
