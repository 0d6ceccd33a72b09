//! Writing the lines of a log. On a terminal, those that may yet be redrawn are shown below the rest and replaced.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use trainyard_model::{JobId, Timestamp};
use trainyard_sdk::{Connection, LogMode, LogReader, LogSink};
use trainyard_trainlog::ScreenLine;
use unicode_width::UnicodeWidthStr;

use super::job::local_time;
use super::{shorten, terminal_size};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LogFormat {
    Raw,
    Plain,
    Timestamps,
    Json,
}

pub(crate) struct LogPrinter {
    out: BufWriter<StdoutLock<'static>>,
    format: LogFormat,
    is_mid_line: bool,
}

/// Makes a reader that prints a job's log to stdout.
pub(crate) fn reader(connection: &Connection, job: JobId, format: LogFormat) -> LogReader<'_, LogPrinter> {
    let mode = match format {
        LogFormat::Raw => LogMode::Raw,
        LogFormat::Plain => LogMode::Lines,
        LogFormat::Timestamps | LogFormat::Json => LogMode::TimedLines,
    };
    let out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
    LogReader::new(connection, job, mode, LogPrinter { out, format, is_mid_line: false })
}

impl LogSink for LogPrinter {
    fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes)
    }

    fn line(&mut self, line: &ScreenLine, attempt: u32, time: Option<Timestamp>) -> io::Result<()> {
        erase_live(&mut self.out)?;
        if self.format == LogFormat::Json {
            let record = serde_json::json!({ "attempt": attempt, "time": time, "text": line.text });
            return writeln!(self.out, "{record}");
        }
        if let (Some(time), false) = (time, self.is_mid_line) {
            write!(self.out, "{}  ", local_time(time))?;
        }
        self.is_mid_line = line.unfinished;
        self.out.write_all(line.text.as_bytes())?;
        self.out.write_all(if line.unfinished { b"" } else { b"\n" })
    }

    /// Brings the screen up to date, with `live` as the lines that are still changing.
    fn caught_up<'a>(&mut self, live: impl Iterator<Item = &'a ScreenLine>) -> io::Result<()> {
        erase_live(&mut self.out)?;
        let redraws = self.format != LogFormat::Json
            && !self.is_mid_line
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        if let Some((columns, rows)) = terminal_size().filter(|_| redraws) {
            // A line that wrapped or scrolled away could not be erased.
            for line in live.take(rows.max(2) - 1) {
                writeln!(self.out, "{}", fit(&line.text, columns))?;
                LIVE_LINES.fetch_add(1, Ordering::Relaxed);
            }
        }
        self.out.flush()
    }
}

/// How many lines are on screen only for now. Remarks go to the same screen, so they need to know.
static LIVE_LINES: AtomicUsize = AtomicUsize::new(0);

pub(super) fn erase_live(terminal: &mut impl Write) -> io::Result<()> {
    match LIVE_LINES.swap(0, Ordering::Relaxed) {
        0 => Ok(()),
        lines => write!(terminal, "\r\x1b[{lines}A\x1b[J"),
    }
}

/// Cuts from the middle, since a bar has its count at the start and its loss at the end.
fn fit(line: &str, columns: usize) -> String {
    let line = line.replace('\t', " ");
    if line.width() <= columns {
        return line;
    }
    let head = shorten(&line, columns / 3);
    let backwards = shorten(&line.chars().rev().collect::<String>(), columns.saturating_sub(head.width()) + 1);
    head.chars().chain(backwards.chars().rev().skip(1)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wide_bar_keeps_both_its_ends() {
        assert_eq!(super::fit("epoch 1: ████████████████████ loss=0.41", 24), "epoch 1…██████ loss=0.41");
    }
}
