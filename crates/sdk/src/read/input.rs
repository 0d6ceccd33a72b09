//! Opening the file that is to be read, and telling what it is.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;
use trainyard_model::spec::shell;

use crate::{Environment, Error, Result};

const CHUNK_BYTES: u64 = 64 * 1024;
/// So many bytes at the start of a file tell its format.
const HEAD_BYTES: usize = 64;
/// The first record of every TensorBoard event file has these words.
const EVENT_FILE_MARK: &[u8] = b"brain.Event:";
/// The first bytes of the files that are no plain text, what such a file is, and a command that makes it plain.
const PACKED_FORMATS: [(&[u8], &str, &str); 8] = [
    (b"\x1f\x8b", "is compressed with gzip", "gzip -dc"),
    (b"BZh9", "is compressed with bzip2", "bzip2 -dc"),
    (b"\xfd7zXZ", "is compressed with xz", "xz -dc"),
    (b"\x28\xb5\x2f\xfd", "is compressed with zstd", "zstd -dc"),
    (b"PK\x03\x04", "is a zip archive", "unzip -p"),
    (b"\xff\xfe\0\0", "is UTF-32 text", "iconv -f utf-32 -t utf-8"),
    (b"\xff\xfe", "is UTF-16 text", "iconv -f utf-16 -t utf-8"),
    (b"\xfe\xff", "is UTF-16 text", "iconv -f utf-16 -t utf-8"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    /// What a job has printed.
    Log,
    /// A file such as `metrics_from` names.
    Metrics,
}

pub(super) struct Input<R> {
    /// What messages call the input.
    name: PathBuf,
    /// The absolute path of a file. The names of its folders may tell which trainer has written it.
    path: Option<PathBuf>,
    /// The bytes that have been read and not yet passed on.
    chunk: Vec<u8>,
    rest: R,
}

impl Input<File> {
    pub(super) fn open(path: &Path, environment: &Environment) -> Result<Self> {
        let absolute = environment.folder()?.join(path);
        if absolute.is_dir() {
            return Err(Error::Usage(format!("{} is a folder; name one log or metrics file in it", path.display())));
        }
        let file = File::open(&absolute).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if path.to_str().is_some_and(|text| text.parse::<u32>().is_ok()) => {
                let id = path.display();
                Error::Usage(format!(
                    "there is no file {id}; for a job, run: trainyard logs {id} --raw | trainyard read -"
                ))
            }
            io::ErrorKind::NotFound => Error::Usage(format!("there is no file {}", path.display())),
            _ => Error::cannot("open", path)(error),
        })?;
        Self::begin(file, path.to_owned(), Some(absolute))
    }
}

impl<R: Read> Input<R> {
    pub(super) fn of_stream(stream: R, name: &str) -> Result<Self> {
        Self::begin(stream, name.into(), None)
    }

    fn begin(rest: R, name: PathBuf, path: Option<PathBuf>) -> Result<Self> {
        let mut input = Self { name, path, chunk: Vec::new(), rest };
        input.read_chunk()?;
        input.check_format()?;
        if input.chunk.starts_with("\u{feff}".as_bytes()) {
            input.chunk.drain(.."\u{feff}".len());
        }
        Ok(input)
    }

    /// Refuses a file in which the readers would find nothing, and says how to convert it.
    fn check_format(&self) -> Result<()> {
        let name = self.name.to_string_lossy();
        let argument = if self.path.is_some() { format!(" {}", shell::quote(&name)) } else { String::new() };
        if self.file_name() == "trainer_state.json" {
            return Err(Error::Usage(format!(
                "{name} is a Trainer's whole state; run: jq -c '.log_history[]'{argument} | trainyard read - --as metrics"
            )));
        }
        let Some((problem, command)) = packed_format(self.head()) else { return Ok(()) };
        Err(Error::Usage(format!("{name} {problem}; run: {command}{argument} | trainyard read -")))
    }

    fn head(&self) -> &[u8] {
        &self.chunk[..self.chunk.len().min(HEAD_BYTES)]
    }

    fn file_name(&self) -> String {
        self.path.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy().to_lowercase()
    }

    fn has_events(&self) -> bool {
        self.head().windows(EVENT_FILE_MARK.len()).any(|window| window == EVENT_FILE_MARK)
    }

    pub(super) fn kind(&self) -> FileKind {
        let name = self.file_name();
        let is_table =
            name.rsplit_once('.').is_some_and(|(_, ending)| ["csv", "tsv", "jsonl", "ndjson"].contains(&ending));
        if is_table || name.contains("tfevents") || self.has_events() { FileKind::Metrics } else { FileKind::Log }
    }

    /// The path under which a metrics file is announced to its reader, which knows an event file by its name.
    pub(super) fn metrics_path(&self) -> String {
        let path = self.path.as_ref().unwrap_or(&self.name).to_string_lossy();
        if self.has_events() && !self.file_name().contains("tfevents") {
            format!("{path} (tfevents)")
        } else {
            path.into()
        }
    }

    pub(super) fn for_each_chunk(mut self, mut take: impl FnMut(&[u8])) -> Result<()> {
        while !self.chunk.is_empty() {
            take(&self.chunk);
            self.read_chunk()?;
        }
        Ok(())
    }

    fn read_chunk(&mut self) -> Result<()> {
        self.chunk.clear();
        let read = self.rest.by_ref().take(CHUNK_BYTES).read_to_end(&mut self.chunk);
        read.map(drop).map_err(Error::cannot("read", &self.name))
    }
}

/// Returns what a file with this start is, and a command that makes plain text of it.
fn packed_format(head: &[u8]) -> Option<(&'static str, &'static str)> {
    if let Some(&(_, problem, command)) = PACKED_FORMATS.iter().find(|(mark, ..)| head.starts_with(mark)) {
        return Some((problem, command));
    }
    // Without its mark, UTF-16 shows by the zero byte beside each ASCII character.
    match head {
        [1..=255, 0, 1..=255, 0, 1..=255, 0, ..] => Some(("is UTF-16 text", "iconv -f utf-16le -t utf-8")),
        [0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => Some(("is UTF-16 text", "iconv -f utf-16be -t utf-8")),
        _ => None,
    }
}
