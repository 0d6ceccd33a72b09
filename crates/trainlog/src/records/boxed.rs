//! Boxes with one `| name | value |` on each line, as Stable-Baselines3, Spinning Up and `Trainer.test` print them.

use std::fmt::Write as _;

/// The rest of a larger box is dropped.
const MAX_RECORD_LENGTH: usize = 8 * 1024;

/// The rows of the box that is being printed.
#[derive(Clone, Debug, Default)]
pub(super) struct OpenBox {
    record: String,
    /// A row such as `| train/ | |`, whose name goes before those of the indented rows below it.
    section: String,
}

impl OpenBox {
    /// Adds `line` if it is a row. Returns whether it is.
    pub(super) fn read_row(&mut self, line: &str) -> bool {
        let Some(inside) = line.trim_ascii_start().strip_prefix(['|', '│']).and_then(|it| it.strip_suffix(['|', '│']))
        else {
            return false;
        };
        let Some((padded, value)) = inside.split_once(['|', '│']) else { return false };
        let name = padded.trim();
        let value = value.trim();
        if !name.starts_with(char::is_alphabetic) || value.contains(['|', '│']) {
            return false;
        }
        if value.is_empty() {
            name.clone_into(&mut self.section);
        } else if value.trim_end_matches('%').parse::<f64>().is_err() {
            // This is a header, unless the box has begun.
            return !self.record.is_empty();
        } else if self.record.len() < MAX_RECORD_LENGTH {
            let section = if padded.starts_with("  ") && self.section.ends_with('/') { &self.section } else { "" };
            // Writing to a string cannot fail.
            let _ = write!(self.record, "{section}{name}: {value} | ");
        }
        true
    }

    /// Ends the box. If it has rows, moves them to `record` as one line, and returns true.
    pub(super) fn close(&mut self, record: &mut String) -> bool {
        if self.record.is_empty() {
            return false;
        }
        std::mem::swap(&mut self.record, record);
        self.record.clear();
        self.section.clear();
        true
    }
}
