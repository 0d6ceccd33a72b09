//! Writing the lines of a log. On a terminal, those that may yet be redrawn are shown below the rest and replaced.

use std::io::{self, BufWriter, StdoutLock, Write};

use trainyard_model::Timestamp;
use trainyard_trainlog::Line;

use super::job::local_time;
use super::{shorten, terminal_size};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Raw,
    Plain,
    Timestamps,
    Json,
}

pub(crate) struct LogWriter {
    out: BufWriter<StdoutLock<'static>>,
    format: Format,
    /// How many lines are on screen only for now.
    live: usize,
    in_line: bool,
}

impl LogWriter {
    pub(crate) fn new(format: Format) -> Self {
        Self { out: BufWriter::with_capacity(64 * 1024, io::stdout().lock()), format, live: 0, in_line: false }
    }

    pub(crate) fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes)
    }

    pub(crate) fn line(&mut self, line: &Line, attempt: u32, time: Option<Timestamp>) -> io::Result<()> {
        self.erase_live()?;
        if self.format == Format::Json {
            let record = serde_json::json!({ "attempt": attempt, "time": time, "text": line.text });
            return writeln!(self.out, "{record}");
        }
        if let (Some(time), false) = (time, self.in_line) {
            write!(self.out, "{}  ", local_time(time))?;
        }
        self.in_line = line.unfinished;
        self.out.write_all(line.text.as_bytes())?;
        self.out.write_all(if line.unfinished { b"" } else { b"\n" })
    }

    /// Brings the screen up to date, with `live` as the lines that are still changing.
    pub(crate) fn show<'a>(&mut self, live: impl Iterator<Item = &'a Line>) -> io::Result<()> {
        self.erase_live()?;
        let redraws =
            self.format != Format::Json && !self.in_line && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        if let Some((columns, rows)) = terminal_size().filter(|_| redraws) {
            // A line that wrapped or scrolled away could not be erased.
            for line in live.take(rows.max(2) - 1) {
                writeln!(self.out, "{}", shorten(&line.text.replace('\t', " "), columns))?;
                self.live += 1;
            }
        }
        self.out.flush()
    }

    fn erase_live(&mut self) -> io::Result<()> {
        match std::mem::take(&mut self.live) {
            0 => Ok(()),
            lines => write!(self.out, "\r\x1b[{lines}A\x1b[J"),
        }
    }
}
