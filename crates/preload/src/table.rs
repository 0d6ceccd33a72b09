//! What the library is told: where its files are, and which paths it has to show as they were recorded.
//!
//! The library maps the table into memory, so the layout is that of the structs in `c/preload.h`. A text is given as
//! its offset in the file, and ends in NUL.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

const SITE: &str = include_str!("../python/sitecustomize.py");
/// The bytes of the filter that has a bit for each entry's last component.
const NAMES: usize = 8192;
const HEADER: usize = 8 * 4 + NAMES;
const ENTRY: usize = 6 * 4;

/// The folder that the library has for one attempt.
#[derive(Clone, Debug)]
pub struct Layout(pub PathBuf);

impl Layout {
    /// Under this, each private copy has the whole path of its original. The library makes it as it is loaded.
    pub fn copies(&self) -> PathBuf {
        self.0.join("copies")
    }

    pub fn copy_of(&self, original: &Path) -> PathBuf {
        self.copies().join(original.strip_prefix("/").unwrap_or(original))
    }

    /// Whether the job has started a program of its project that is statically linked, or only such programs.
    pub fn has_run_static_program(&self) -> bool {
        !self.copies().exists() || self.0.join("static-program").exists()
    }

    fn states(&self) -> PathBuf {
        self.0.join("states")
    }

    fn python(&self) -> PathBuf {
        self.0.join("python")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File(Code),
    Folder,
    /// Code that was not there at the submit, and that the job does not see.
    Added,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    /// The file that has the recorded bytes.
    pub object: PathBuf,
    pub size: u32,
    pub is_executable: bool,
    pub kind: Kind,
}

impl Code {
    /// That of its copy.
    pub fn mode(&self) -> u32 {
        if self.is_executable { 0o755 } else { 0o644 }
    }

    /// That of its copy.
    pub fn mtime(&self) -> SystemTime {
        match self.kind {
            Kind::Python(seconds) => UNIX_EPOCH + Duration::from_secs(seconds.into()),
            Kind::ShellScript | Kind::Compiled | Kind::Other => SystemTime::now(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Its copy gets this mtime. Python knows its bytecode by that, and must not take one version's for another's.
    Python(u32),
    ShellScript,
    /// A source from which a build may make files that later jobs would use.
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

pub struct Table<'a> {
    pub library: &'a Path,
    pub journal: &'a Path,
    /// Writes to it need no evidence.
    pub output_dir: &'a Path,
    /// The one that the attempt resumes from.
    pub checkpoint: Option<&'a Path>,
    /// By their whole paths, whose folders have no links.
    pub entries: &'a BTreeMap<String, Entry>,
    /// Those of the entries whose copies have been made already, and get the job's writes.
    pub private: &'a [&'a str],
}

impl Table<'_> {
    /// Fills the folder of `layout`.
    pub fn write(&self, layout: &Layout) -> io::Result<()> {
        fs::create_dir_all(layout.python())?;
        fs::write(layout.python().join("sitecustomize.py"), SITE)?;
        if let Some(checkpoint) = self.checkpoint {
            fs::write(layout.python().join("checkpoint"), checkpoint.as_os_str().as_bytes())?;
        }
        let state = |path: &String| if self.private.contains(&path.as_str()) { c::PRIVATE } else { c::RECORDED };
        fs::write(layout.states(), self.entries.keys().map(state).collect::<Vec<_>>())?;
        fs::write(layout.0.join("table"), self.encode(layout)?)
    }

    fn encode(&self, layout: &Layout) -> io::Result<Vec<u8>> {
        let mut texts = Texts { start: HEADER + ENTRY * self.entries.len(), bytes: Vec::new() };
        let mut header = vec![number(self.entries.len())?];
        let (copies, states, python) = (layout.copies(), layout.states(), layout.python());
        for path in [self.library, &layout.0, &copies, &states, self.journal, &python, self.output_dir] {
            header.push(texts.add(path)?);
        }

        let mut names = vec![0_u8; NAMES];
        let mut entries = Vec::new();
        for (path, entry) in self.entries {
            let bit = hash(path.rsplit('/').next().unwrap_or_default()) as usize % (8 * NAMES);
            names[bit / 8] |= 1 << (bit % 8);
            entries.push(texts.add(path.as_ref())?);
            entries.extend(match entry {
                Entry::File(code) => {
                    let (kind, mtime) = match code.kind {
                        Kind::Python(mtime) => (c::PLAIN, mtime),
                        Kind::ShellScript => (c::SHELL_SCRIPT, 0),
                        Kind::Compiled => (c::COMPILED, 0),
                        Kind::Other => (c::PLAIN, 0),
                    };
                    [texts.add(&code.object)?, code.size, code.mode(), mtime, kind]
                }
                Entry::Folder => [0, 0, 0, 0, c::FOLDER],
                Entry::Added => [0, 0, 0, 0, c::ADDED],
            });
        }
        let words = |words: Vec<u32>| words.into_iter().flat_map(u32::to_ne_bytes).collect();
        Ok([words(header), names, words(entries), texts.bytes].concat())
    }
}

struct Texts {
    start: usize,
    bytes: Vec<u8>,
}

impl Texts {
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
