//! The *table*, which tells the library where its files are, and which paths to show as they were recorded.
//!
//! The library maps the table into memory, so its layout is that of the structs in `c/preload.h`. A string is given as
//! its offset in the file, and ends in NUL.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

const SITECUSTOMIZE: &str = include_str!("../python/sitecustomize.py");
/// The package that a job with a `trainer` gets, by the names of its files.
const TRAINERS_PACKAGE: [(&str, &str); 10] = [
    ("__init__.py", include_str!("../python/trainyard_trainers/__init__.py")),
    ("hugging_face.py", include_str!("../python/trainyard_trainers/hugging_face.py")),
    ("identity.py", include_str!("../python/trainyard_trainers/identity.py")),
    ("ledger.py", include_str!("../python/trainyard_trainers/ledger.py")),
    ("lightning.py", include_str!("../python/trainyard_trainers/lightning.py")),
    ("optimizers.py", include_str!("../python/trainyard_trainers/optimizers.py")),
    ("resumed_job.py", include_str!("../python/trainyard_trainers/resumed_job.py")),
    ("sd_scripts.py", include_str!("../python/trainyard_trainers/sd_scripts.py")),
    ("shell.py", include_str!("../python/trainyard_trainers/shell.py")),
    ("ultralytics.py", include_str!("../python/trainyard_trainers/ultralytics.py")),
];
/// The name filter has one bit set for the last component of each entry, so that most paths need no lookup.
const NAME_FILTER_SIZE: usize = 8192;
const TABLE_HEADER_SIZE: usize = 8 * 4 + NAME_FILTER_SIZE;
const TABLE_ENTRY_SIZE: usize = 6 * 4;

/// The library's folder for one attempt.
#[derive(Clone, Debug)]
pub struct PreloadFolder(pub PathBuf);

impl PreloadFolder {
    /// The folder of private copies, each under the absolute path of its original. The library creates it when it loads.
    pub fn copies(&self) -> PathBuf {
        self.0.join("copies")
    }

    pub fn copy_of(&self, original: &Path) -> PathBuf {
        self.copies().join(original.strip_prefix("/").unwrap_or(original))
    }

    /// Whether the job has run a statically linked program of its project, or no program that loaded the library.
    pub fn has_run_static_program(&self) -> bool {
        !self.copies().exists() || self.0.join("static-program").exists()
    }

    /// Has the job's Python trainers save when they are stopped, and resume from the table's checkpoint.
    /// `attempt_values` is the JSON that `identity.py` reads.
    pub fn add_trainer_patches(&self, attempt_values: &str) -> io::Result<()> {
        let package = self.python().join("trainyard_trainers");
        fs::create_dir_all(&package)?;
        fs::write(self.python().join("attempt.json"), attempt_values)?;
        TRAINERS_PACKAGE.iter().try_for_each(|(name, source)| fs::write(package.join(name), source))
    }

    /// Whether those patches have given the checkpoint to a trainer.
    pub fn has_resumed(&self) -> bool {
        self.python().join("resumed").exists()
    }

    /// This file has one byte for each entry: its `enum state`.
    fn states(&self) -> PathBuf {
        self.0.join("states")
    }

    fn python(&self) -> PathBuf {
        self.0.join("python")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableEntry {
    File(RecordedFile),
    Folder,
    /// Code that was added after the submit, and is hidden from the job.
    Added,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordedFile {
    /// The file in the store that has the recorded bytes.
    pub object: PathBuf,
    pub size: u32,
    pub is_executable: bool,
    pub kind: CodeKind,
}

impl RecordedFile {
    /// The mode of the file's private copy.
    pub fn mode(&self) -> u32 {
        if self.is_executable { 0o755 } else { 0o644 }
    }

    /// The mtime of the file's private copy.
    pub fn mtime(&self) -> SystemTime {
        match self.kind {
            CodeKind::Python(seconds) => UNIX_EPOCH + Duration::from_secs(seconds.into()),
            CodeKind::ShellScript | CodeKind::Compiled | CodeKind::Other => SystemTime::now(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    /// The copy gets this mtime, which differs between versions. Python validates its bytecode by the mtime, and must not
    /// take one version's for another's.
    Python(u32),
    ShellScript,
    /// A source file from which a build may make files that later jobs would use.
    Compiled,
    Other,
}

/// `enum kind` and `enum state` of `c/preload.h`.
mod c {
    pub(super) const PLAIN: u32 = 0;
    pub(super) const SHELL_SCRIPT: u32 = 1;
    pub(super) const COMPILED: u32 = 2;
    pub(super) const FOLDER: u32 = 3;
    pub(super) const ADDED: u32 = 4;

    pub(super) const RECORDED: u8 = 0;
    pub(super) const PRIVATE: u8 = 2;
}

pub struct PreloadTable<'a> {
    pub library: &'a Path,
    pub journal: &'a Path,
    /// Writes in this folder are not recorded in the journal.
    pub output_dir: &'a Path,
    /// The checkpoint that the attempt resumes from.
    pub checkpoint: Option<&'a Path>,
    /// The keys are absolute paths whose folders are canonical.
    pub entries: &'a BTreeMap<String, TableEntry>,
    /// The entries whose private copies exist already, and receive the job's writes.
    pub private: &'a [&'a str],
}

impl PreloadTable<'_> {
    /// Writes the table and the library's other inputs into the folder of `folder`.
    pub fn write(&self, folder: &PreloadFolder) -> io::Result<()> {
        fs::create_dir_all(folder.python())?;
        fs::write(folder.python().join("sitecustomize.py"), SITECUSTOMIZE)?;
        if let Some(checkpoint) = self.checkpoint {
            fs::write(folder.python().join("checkpoint"), checkpoint.as_os_str().as_bytes())?;
        }
        let state = |path: &String| if self.private.contains(&path.as_str()) { c::PRIVATE } else { c::RECORDED };
        fs::write(folder.states(), self.entries.keys().map(state).collect::<Vec<_>>())?;
        fs::write(folder.0.join("table"), self.encode(folder)?)
    }

    fn encode(&self, folder: &PreloadFolder) -> io::Result<Vec<u8>> {
        let mut strings =
            StringArea { start: TABLE_HEADER_SIZE + TABLE_ENTRY_SIZE * self.entries.len(), bytes: Vec::new() };
        let mut header = vec![number(self.entries.len())?];
        let copies = folder.copies();
        let states = folder.states();
        let python = folder.python();
        for path in [self.library, &folder.0, &copies, &states, self.journal, &python, self.output_dir] {
            header.push(strings.add(path)?);
        }

        let mut names = vec![0_u8; NAME_FILTER_SIZE];
        let mut entries = Vec::new();
        for (path, entry) in self.entries {
            let bit = hash(path.rsplit('/').next().unwrap_or_default()) as usize % (8 * NAME_FILTER_SIZE);
            names[bit / 8] |= 1 << (bit % 8);
            entries.push(strings.add(path.as_ref())?);
            entries.extend(match entry {
                TableEntry::File(code) => {
                    let (kind, mtime) = match code.kind {
                        CodeKind::Python(mtime) => (c::PLAIN, mtime),
                        CodeKind::ShellScript => (c::SHELL_SCRIPT, 0),
                        CodeKind::Compiled => (c::COMPILED, 0),
                        CodeKind::Other => (c::PLAIN, 0),
                    };
                    [strings.add(&code.object)?, code.size, code.mode(), mtime, kind]
                }
                TableEntry::Folder => [0, 0, 0, 0, c::FOLDER],
                TableEntry::Added => [0, 0, 0, 0, c::ADDED],
            });
        }
        let words = |words: Vec<u32>| words.into_iter().flat_map(u32::to_ne_bytes).collect();
        Ok([words(header), names, words(entries), strings.bytes].concat())
    }
}

/// The strings at the end of the table.
struct StringArea {
    start: usize,
    bytes: Vec<u8>,
}

impl StringArea {
    /// Returns the string's offset in the file.
    fn add(&mut self, path: &Path) -> io::Result<u32> {
        let offset = number(self.start + self.bytes.len());
        self.bytes.extend(path.as_os_str().as_bytes());
        self.bytes.push(0);
        offset
    }
}

fn number(value: usize) -> io::Result<u32> {
    u32::try_from(value).map_err(|_| io::ErrorKind::FileTooLarge.into())
}

/// FNV-1a, as in `c/setup.c`.
fn hash(name: &str) -> u32 {
    name.bytes().fold(2_166_136_261, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619))
}
