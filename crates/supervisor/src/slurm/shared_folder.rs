//! An attempt folder on a filesystem that a login node shares with the compute nodes. No lock and no pid means anything
//! on the other side, and what one side writes may reach the other late.
//!
//! | Entry | Written by | Meaning |
//! |---|---|---|
//! | `pulse` | supervisor | The heartbeat file. It is created exclusively, and changes while the supervisor lives. |
//! | `preempted` | supervisor | When the job ended, Slurm had chosen it for preemption. |
//! | `done.json` | supervisor | The supervisor has finished, and its files have these lengths. |
//! | `batch.sh`, `slurm.json` | agent | The script that the agent has given to Slurm, and its notes on that submission. |
//! | `slurm.out` | Slurm | What the supervisor and Slurm itself have printed. |

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use trainyard_formats::manifest::FACTS_FILE;
use trainyard_formats::{artifact, feed, log};
use trainyard_model::job::Ending;

use crate::folder::{
    EXIT_RECORD, Folder, HANG_AT_STOP_FILE, SPEC_FILE, STAGED_FILE, START_MARKER, StartRecord, format1, parse_record,
    parse_start_record,
};

/// How often a supervisor gives a sign of life, and flushes what its files have gained.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);

const HEARTBEAT_FILE: &str = "pulse";
const DONE_FILE: &str = "done.json";
const PREEMPTED_FILE: &str = "preempted";
const NOTES_FILE: &str = "slurm.json";
/// The files that the agent reads while they grow. The times go before the log, as they are written.
const GROWING_FILES: [&str; 8] = [
    START_MARKER,
    log::MARKS_FILE,
    log::TEXT_FILE,
    feed::FEED_FILE,
    FACTS_FILE,
    artifact::ARTIFACTS_FILE,
    PREEMPTED_FILE,
    HANG_AT_STOP_FILE,
];

pub(super) type FileLengths = BTreeMap<String, u64>;

/// What an attempt's folder shows from the login node at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FolderSnapshot {
    pub marker: StartMarker,
    /// The exit record.
    pub ending: Option<Ending>,
    /// The supervisor has finished, and all that it wrote has arrived.
    pub is_complete: bool,
    pub is_preempted: bool,
    /// The contents of the heartbeat file. Only a change of them means anything.
    pub heartbeat: Vec<u8>,
}

/// Who has won the start marker.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum StartMarker {
    #[default]
    Absent,
    /// A cancel has, so the attempt never ran and never will.
    Barred,
    /// A supervisor has. Its start record may have yet to arrive.
    Claimed(Option<Box<StartRecord>>),
}

pub struct SharedFolder(pub(super) Folder);

/// The agent's side.
impl SharedFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Folder::open(path).map(Self)
    }

    pub fn snapshot(&self) -> io::Result<FolderSnapshot> {
        let marker = match self.0.read(START_MARKER) {
            Ok(Some(bytes)) => StartMarker::Claimed(parse_start_record(&bytes).map(Box::new)),
            Ok(None) => StartMarker::Absent,
            Err(error) if error.kind() == ErrorKind::IsADirectory => StartMarker::Barred,
            Err(error) => return Err(error),
        };
        if !matches!(marker, StartMarker::Claimed(_)) {
            return Ok(FolderSnapshot { marker, ..FolderSnapshot::default() });
        }
        let final_lengths = self.0.read(DONE_FILE)?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        // Opening the files also has NFS look at them again, which keeps the log live for whoever reads it.
        let lengths = self.measure_files(|_, _| Ok(()))?;
        let ending = self.0.read(EXIT_RECORD)?.as_deref().and_then(parse_record);
        Ok(FolderSnapshot {
            marker,
            is_preempted: lengths.contains_key(PREEMPTED_FILE),
            is_complete: ending.is_some() && final_lengths == Some(lengths),
            ending,
            heartbeat: self.0.read(HEARTBEAT_FILE)?.unwrap_or_default(),
        })
    }

    /// Competes for the start marker, and returns whether it has won.
    pub fn bar_start(&self) -> io::Result<bool> {
        self.0.bar_start()
    }

    pub fn read_notes<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let Some(bytes) = self.0.read(NOTES_FILE)? else { return Ok(None) };
        let mut notes: serde_json::Value = serde_json::from_slice(&bytes)?;
        if let Some(ending) = notes.get_mut("ending") {
            format1::upgrade_ending(ending);
        }
        Ok(Some(serde_json::from_value(notes)?))
    }

    /// Syncs the notes, and the spec with them, because the job outlives this host.
    pub fn write_notes(&self, notes: &impl Serialize) -> io::Result<()> {
        self.0.open_file(SPEC_FILE, OFlags::RDONLY)?.sync_all()?;
        if let Ok(staged) = self.0.open_file(STAGED_FILE, OFlags::RDONLY) {
            staged.sync_all()?;
        }
        self.replace_durably(NOTES_FILE, notes)
    }
}

/// The supervisor's side.
impl SharedFolder {
    /// Returns the heartbeat file to the first supervisor alone. Slurm may start a job twice.
    pub(super) fn create_heartbeat_file(&self) -> io::Result<Option<File>> {
        match self.0.open_file(HEARTBEAT_FILE, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            file => file.map(Some),
        }
    }

    /// Also flushes the files that have grown since `flushed`, which NFS would keep on this host for half a minute.
    pub(super) fn write_heartbeat(&self, file: &File, count: u64, flushed: &mut FileLengths) -> io::Result<()> {
        let written = file.write_all_at(&count.to_le_bytes(), 0).and_then(|()| file.sync_data());
        *flushed = self.measure_files(|name, file| {
            let has_grown = flushed.get(name) != Some(&file.metadata()?.len());
            if has_grown { file.sync_data() } else { Ok(()) }
        })?;
        written
    }

    pub(super) fn record_preemption(&self) -> io::Result<()> {
        self.0.create_file(PREEMPTED_FILE).map(drop)
    }

    pub(super) fn record_completion(&self) -> io::Result<()> {
        self.replace_durably(DONE_FILE, &self.measure_files(|_, file| file.sync_data())?)
    }
}

impl SharedFolder {
    /// Each file is measured before `visit` gets it.
    fn measure_files(&self, visit: impl Fn(&str, &File) -> io::Result<()>) -> io::Result<FileLengths> {
        let mut lengths = FileLengths::new();
        for name in GROWING_FILES {
            let file = match self.0.open_file(name, OFlags::RDONLY) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                file => file?,
            };
            lengths.insert(name.to_owned(), file.metadata()?.len());
            visit(name, &file)?;
        }
        Ok(lengths)
    }

    fn replace_durably(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let draft = format!("{name}.new");
        let file = self.0.create_file(&draft)?;
        file.write_all_at(&serde_json::to_vec(value)?, 0)?;
        file.sync_data()?;
        rustix::fs::renameat(&self.0.dir, &draft, &self.0.dir, name)?;
        self.0.sync()
    }
}
