//! An attempt folder on a filesystem that a login node shares with the compute nodes. No lock and no pid means anything
//! on the other side, and what one side writes may reach the other late.
//!
//! | Entry | Written by | Meaning |
//! |---|---|---|
//! | `pulse` | supervisor | Created exclusively, in place of the lock. It changes for as long as the supervisor lives. |
//! | `preempted` | supervisor | When the job ended, Slurm had chosen it for preemption. |
//! | `done.json` | supervisor | It has finished, and its files have these lengths. |
//! | `batch.sh`, `slurm.json` | agent | What it has given to Slurm, and what it knows of that. |
//! | `slurm.out` | Slurm | What the supervisor and Slurm itself have printed. |

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
use trainyard_formats::manifest::FACTS_FILE;
use trainyard_formats::{artifact, feed, log};
use trainyard_model::job::Ending;

use super::{Claim, Folder, MARKER, RECORD, SPEC, STAGED, format1, parse_claim, parse_record};

const PULSE: &str = "pulse";
const DONE: &str = "done.json";
const PREEMPTED: &str = "preempted";
const NOTES: &str = "slurm.json";
/// What the agent reads while it grows. The times go before the log, as they are written.
const GROWING: [&str; 7] = [MARKER, log::MARKS_FILE, log::TEXT_FILE, feed::FILE, FACTS_FILE, artifact::FILE, PREEMPTED];

type Lengths = BTreeMap<String, u64>;

/// What the folder shows from another host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Glimpse {
    pub race: Race,
    pub ending: Option<Ending>,
    /// The supervisor has finished, and all that it wrote has arrived.
    pub is_whole: bool,
    pub is_preempted: bool,
    /// Only a change of this means anything.
    pub pulse: Vec<u8>,
}

/// Who has won the start marker.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Race {
    #[default]
    Open,
    /// The attempt never ran and never will.
    Barred,
    /// The claim may have yet to arrive.
    Claimed(Option<Box<Claim>>),
}

/// The agent's side.
impl Folder {
    pub fn glimpse(&self) -> io::Result<Glimpse> {
        let race = match self.read(MARKER) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => Race::Barred,
            marker => marker?.map_or(Race::Open, |marker| Race::Claimed(parse_claim(&marker).map(Box::new))),
        };
        if !matches!(race, Race::Claimed(_)) {
            return Ok(Glimpse { race, ..Glimpse::default() });
        }
        // Opening the files also has NFS look at them again, which keeps the log live for whoever reads it.
        let (promised, lengths) = (self.parse::<Lengths>(DONE)?, self.lengths(|_, _| Ok(()))?);
        let ending = self.read(RECORD)?.as_deref().and_then(parse_record);
        let is_preempted = lengths.contains_key(PREEMPTED);
        let is_whole = ending.is_some() && promised == Some(lengths);
        Ok(Glimpse { race, ending, is_whole, is_preempted, pulse: self.read(PULSE)?.unwrap_or_default() })
    }

    /// Competes for the start marker, and says whether it has won.
    pub fn bar(&self) -> io::Result<bool> {
        match rustix::fs::mkdirat(&self.dir, MARKER, Mode::RWXU) {
            Err(rustix::io::Errno::EXIST) => Ok(false),
            made => Ok(made.map(|()| true)?),
        }
    }

    pub fn notes<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let Some(bytes) = self.read(NOTES)? else { return Ok(None) };
        let mut notes: serde_json::Value = serde_json::from_slice(&bytes)?;
        if let Some(ending) = notes.get_mut("ending") {
            format1::upgrade_ending(ending);
        }
        Ok(Some(serde_json::from_value(notes)?))
    }

    /// Synced, and the spec with them: the job outlives this host.
    pub fn keep_notes(&self, notes: &impl Serialize) -> io::Result<()> {
        self.open_file(SPEC, OFlags::RDONLY)?.sync_all()?;
        self.open_file(STAGED, OFlags::RDONLY).map_or(Ok(()), |staged| staged.sync_all())?;
        self.replace_durably(NOTES, notes)
    }
}

/// The supervisor's side.
impl Folder {
    /// Gives the pulse's file to the first supervisor alone. Slurm may start a job twice.
    pub(crate) fn enter(&self) -> io::Result<Option<File>> {
        match self.open_file(PULSE, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            file => file.map(Some),
        }
    }

    /// Sends on what has grown since `sent`, which NFS would keep on this host for half a minute.
    pub(crate) fn beat(&self, pulse: &File, count: u64, sent: &mut Lengths) -> io::Result<()> {
        let beaten = pulse.write_all_at(&count.to_le_bytes(), 0).and_then(|()| pulse.sync_data());
        let has_grown = |name: &str, file: &File| Ok::<_, io::Error>(sent.get(name) != Some(&file.metadata()?.len()));
        *sent = self.lengths(|name, file| if has_grown(name, file)? { file.sync_data() } else { Ok(()) })?;
        beaten
    }

    pub(crate) fn note_preemption(&self) -> io::Result<()> {
        self.create_file(PREEMPTED).map(drop)
    }

    pub(crate) fn leave(&self) -> io::Result<()> {
        self.replace_durably(DONE, &self.lengths(|_, file| file.sync_data())?)
    }
}

impl Folder {
    /// Each is measured before `then` gets it.
    fn lengths(&self, then: impl Fn(&str, &File) -> io::Result<()>) -> io::Result<Lengths> {
        let mut lengths = Lengths::new();
        for name in GROWING {
            let file = match self.open_file(name, OFlags::RDONLY) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                file => file?,
            };
            lengths.insert(name.to_owned(), file.metadata()?.len());
            then(name, &file)?;
        }
        Ok(lengths)
    }

    fn parse<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        Ok(self.read(name)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    fn replace_durably(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let draft = format!("{name}.new");
        let file = self.create_file(&draft)?;
        file.write_all_at(&serde_json::to_vec(value)?, 0).and_then(|()| file.sync_data())?;
        rustix::fs::renameat(&self.dir, &draft, &self.dir, name)?;
        self.sync()
    }
}
