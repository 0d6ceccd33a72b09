//! Telling who has written a file that lies outside the job's own folders.
//!
//! A file is the job's if it is in the job's journal, still has the size and time with which the job closed it, and is in
//! no other attempt's journal for a later time. The other attempts are those that ran on the node meanwhile: see
//! [`super::registry`]. The size and time reveal any further writer, such as a run by hand or a job on another node.
//!
//! A file that is in no journal may have been written by a program that cannot load the preloaded library. It counts as
//! the job's only if no other job could have written it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, JobId, Timestamp};
use trainyard_preload::{FileWrites, Journal};
use trainyard_staging::WorkFolder;

use super::metrics::may_be_metrics_file;
use super::registry::{AttemptRegistry, RegisteredAttempt, RegistryReader};
use super::walk::{CLOCK_TICK_MS, ctime_ms};

const NANOS_PER_MS: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    /// The job wrote it, as its journal shows, or since the file is in a folder of its own.
    Job,
    /// The job must have written it, since it changed while the job ran and no other job could have.
    Presumed,
    /// The job wrote it, but so did someone else, later or at the same time. This has the other job, if it ran on this node.
    Overwritten(Option<JobId>),
    /// It changed while the job ran, but this other job, or one on another node, could have written it too.
    Unknown(Option<JobId>),
    /// It has not changed while the job ran.
    Preexisting,
}

impl Author {
    pub(crate) fn is_job(self) -> bool {
        matches!(self, Self::Job | Self::Presumed)
    }
}

/// The words that follow the file's name in a message.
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
            Self::Preexisting => f.write_str("was there before"),
        }
    }
}

#[derive(Clone)]
pub(super) struct WriteEvidence {
    pub(super) journal: Journal,
    output_dir: PathBuf,
    canonical_cwd: PathBuf,
    /// The start and end of each of the job's earlier attempts.
    earlier_attempts: Vec<(Timestamp, Timestamp)>,
    shares_filesystem: bool,
    registry: RegistryReader,
    /// The journals of other jobs, by their output folders.
    other_journals: BTreeMap<PathBuf, Journal>,
    /// The attempts whose journals have been read since they ended, and so need not be read again.
    fully_read: BTreeSet<AttemptId>,
}

impl WriteEvidence {
    /// Nothing is read until [`Self::catch_up`].
    pub(super) fn new(assignment: &Assignment, canonical_cwd: PathBuf) -> Self {
        let Assignment { output_dir, earlier, local, .. } = assignment;
        let since = earlier.first().map_or_else(|| SystemTime::now().into(), |&(began, _)| began);
        Self {
            journal: journal_of(output_dir),
            output_dir: output_dir.clone(),
            canonical_cwd,
            earlier_attempts: earlier.clone(),
            shares_filesystem: local.shares_filesystem,
            registry: AttemptRegistry::of(output_dir.parent().unwrap_or(output_dir)).reader(since),
            other_journals: BTreeMap::new(),
            fully_read: BTreeSet::new(),
        }
    }

    pub(super) fn running_attempts(&self) -> usize {
        self.registry.attempts.len() - self.fully_read.len()
    }

    pub(super) fn catch_up(&mut self) {
        self.registry.catch_up();
        for other in self.registry.attempts.values() {
            if self.fully_read.contains(&other.attempt) {
                continue;
            }
            if other.ended.is_some() {
                self.fully_read.insert(other.attempt);
            }
            if other.output_dir == self.output_dir {
                continue;
            }
            let journal =
                self.other_journals.entry(other.output_dir.clone()).or_insert_with(|| journal_of(&other.output_dir));
            journal.catch_up();
            // Ours is read second, so that it has every file that the other job has been seen to overwrite.
            self.journal.catch_up();
            let is_in_our_folder = |path: &Path| path.starts_with(&self.canonical_cwd) && !path.starts_with(&other.cwd);
            journal.retain(|path| {
                self.journal.written(path).is_some() || may_be_metrics_file(path) || is_in_our_folder(path)
            });
        }
        self.journal.catch_up();
    }

    /// `path` must be canonical. `is_new` says that the file has changed since this attempt began.
    pub(super) fn author(&self, path: &Path, metadata: &Metadata, is_new: bool) -> Author {
        if let Some(own) = self.journal.written(path) {
            return match self.other_attempts().find(|other| self.has_written_over(other, path, own)) {
                None if own.is_as_left(metadata) => Author::Job,
                other => Author::Overwritten(other.map(|other| other.job)),
            };
        }
        if !self.has_changed_while_job_ran(metadata, is_new) {
            return Author::Preexisting;
        }
        // An attempt under 0.1.0 kept no journal, and what it saved must not be lost to the job.
        let is_before_journal = !self.journal.covers((ctime_ms(metadata) + CLOCK_TICK_MS) * NANOS_PER_MS);
        match self.other_attempts().find(|other| self.may_have_written(other, path, ctime_ms(metadata))) {
            None if !self.shares_filesystem || is_before_journal => Author::Presumed,
            other => Author::Unknown(other.map(|other| other.job)),
        }
    }

    /// Whether the file has last changed during this attempt, or during an earlier one.
    pub(super) fn has_changed_while_job_ran(&self, metadata: &Metadata, is_new: bool) -> bool {
        is_new || self.attempt_of(metadata).is_some()
    }

    pub(super) fn attempt_of(&self, metadata: &Metadata) -> Option<usize> {
        let changed_at = ctime_ms(metadata);
        self.earlier_attempts
            .iter()
            .position(|(began, ended)| (began.0 - CLOCK_TICK_MS..=ended.0).contains(&changed_at))
    }

    /// The attempts of other jobs.
    fn other_attempts(&self) -> impl Iterator<Item = &RegisteredAttempt> {
        self.registry.attempts.values().filter(|other| other.output_dir != self.output_dir)
    }

    fn writes_by(&self, other: &RegisteredAttempt, path: &Path) -> Option<FileWrites> {
        self.other_journals.get(&other.output_dir)?.written(path)
    }

    fn has_written_over(&self, other: &RegisteredAttempt, path: &Path, own: FileWrites) -> bool {
        let ran_since = other.ended.is_none_or(|ended| ended.0 * NANOS_PER_MS > own.since);
        ran_since && self.writes_by(other, path).is_some_and(|writes| writes.is_open || writes.last_at > own.since)
    }

    /// A job is assumed not to write into another project's folder, unless its journal shows that it has.
    fn may_have_written(&self, other: &RegisteredAttempt, path: &Path, changed_at: i64) -> bool {
        let is_in_reach = path.starts_with(&other.cwd) || !path.starts_with(&self.canonical_cwd);
        other.ran_at(changed_at) && (is_in_reach || self.writes_by(other, path).is_some())
    }
}

/// Tells the files that the node's jobs have written from those that their users have edited.
pub(crate) struct NodeWrites {
    registry: RegistryReader,
    /// The jobs' journals by their output folders. Each is read when it is first needed.
    journals: BTreeMap<PathBuf, Journal>,
}

impl NodeWrites {
    /// `outputs` is the node's folder of outputs.
    pub(crate) fn since(time: Timestamp, outputs: &Path) -> Self {
        let mut registry = AttemptRegistry::of(outputs).reader(time);
        registry.catch_up();
        Self { registry, journals: BTreeMap::new() }
    }

    /// Whether the file at the canonical `path` is as some job has left it.
    pub(crate) fn is_written_by_a_job(&mut self, path: &Path) -> bool {
        let Ok(metadata) = path.metadata() else { return false };
        for attempt in self.registry.attempts.values().filter(|attempt| attempt.ran_at(ctime_ms(&metadata))) {
            let journal = self.journals.entry(attempt.output_dir.clone()).or_insert_with(|| {
                let mut journal = journal_of(&attempt.output_dir);
                journal.catch_up();
                journal
            });
            if journal.written(path).is_some_and(|writes| writes.is_as_left(&metadata)) {
                return true;
            }
        }
        false
    }
}

fn journal_of(output_dir: &Path) -> Journal {
    Journal::at(WorkFolder::beside(output_dir).journal())
}
