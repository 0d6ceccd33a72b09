//! Tables with a header of names and rows of bare numbers.

use std::collections::VecDeque;

use crate::formats::{Meaning, Phase};

/// A run may alternate between a few tables, and print each header only once.
const MAX_HEADERS: usize = 4;
const MAX_LINE_LENGTH: usize = 1000;
/// The row with one of these labels is about all the data, and the others about one class each.
const SUMMARY_LABELS: [&str; 6] = ["all", "mean", "average", "avg", "overall", "macro avg"];

#[derive(Clone, Debug, PartialEq)]
struct Header {
    names: Vec<String>,
    /// The length of the logger's prefix, which the rows have too.
    prefix: usize,
}

/// The latest headers, newest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Tables(VecDeque<Header>);

impl Tables {
    /// Takes `line` as a header if it is a row of names: three that are set apart, or two of which one is known.
    /// Then it returns what the names mean together.
    pub(super) fn read_header(&mut self, line: &str) -> Option<Meaning> {
        if line.len() > MAX_LINE_LENGTH || !is_name(last_cell(line)) {
            return None;
        }
        let (prefix, body) = split_logger(line);
        if !may_have_columns(body.trim_ascii()) || !cells(body).all(is_name) {
            return None;
        }
        let mut meaning = Meaning::empty();
        for cell in cells(body) {
            meaning |= Meaning::of(cell.trim_matches(['(', ')']));
            if meaning.intersects(Meaning::PREPOSITION | Meaning::ELSEWHERE) {
                return None;
            }
        }
        if !meaning.intersects(Meaning::RESULT | Meaning::COUNTER) && spaced_names(body).len() < 3 {
            return None;
        }
        // The columns are set apart by wide gaps or marks, or else by single spaces. The first row will tell.
        for names in [words_as_names(body), spaced_names(body)] {
            let header = Header { names, prefix };
            if header.names.len() > 1 {
                self.0.retain(|known| *known != header);
                self.0.push_front(header);
            }
        }
        self.0.truncate(2 * MAX_HEADERS);
        Some(meaning)
    }

    /// If `line` is a row, writes it to `record` with the name before each value, and returns true. A row about a single
    /// class leaves `record` empty.
    pub(super) fn read_row(&self, line: &str, record: &mut String) -> bool {
        let ends_in_value = || is_value(last_cell(line)) || is_unit(last_cell(line));
        if self.0.is_empty() || line.len() > MAX_LINE_LENGTH || !ends_in_value() {
            return false;
        }
        let values = cells(line).rev().filter(|cell| !is_unit(cell)).take_while(|cell| is_value(cell)).count();
        if values < 2 {
            return false;
        }
        let (prefix, body) = split_logger(line);
        if let Some(header) = self.header_of_mixed_row(body, prefix, values) {
            record.clear();
            write_row(&header.names, cells(body), record);
            return true;
        }
        let labels = cells(body).filter(|cell| !is_unit(cell)).count().saturating_sub(values);
        let fits = |header: &&Header| {
            let has_room = header.names.len() == values || (labels > 0 && header.names.len() == values + 1);
            has_room && header.prefix.abs_diff(prefix) <= 2
        };
        let Some(header) = self.0.iter().find(fits) else { return false };
        record.clear();
        if labels > 0 {
            let label = cells(body).take(labels).collect::<Vec<_>>().join(" ").to_lowercase();
            match Phase::named_by(Meaning::of(&label)) {
                Some(_) => record.extend([&label, " | "]),
                None if SUMMARY_LABELS.contains(&label.as_str()) => record.push_str("val | "),
                None => return header.names.len() > values,
            }
        }
        let names = &header.names[header.names.len() - values..];
        write_row(names, cells(body).skip(labels).filter(|cell| !is_unit(cell)), record);
        true
    }

    /// Finds the header of a row that begins with a number and has words further on, as `3 | train | 0.2 | 0.9` does.
    fn header_of_mixed_row(&self, row: &str, prefix: usize, last_values: usize) -> Option<&Header> {
        let width = cells(row).next().filter(|first| is_value(first)).map(|_| cells(row).count())?;
        self.0
            .iter()
            .find(|header| width > last_values && header.names.len() == width && header.prefix.abs_diff(prefix) <= 2)
    }
}

fn write_row<'a>(names: &[String], cells: impl Iterator<Item = &'a str>, record: &mut String) {
    for (name, cell) in names.iter().zip(cells) {
        record.extend([name, ": ", cell, " | "]);
    }
}

/// This is the quick test that most lines fail.
fn last_cell(line: &str) -> &str {
    let line = line.trim_end_matches(|c| c == ' ' || is_separator(c));
    let start = line.bytes().rposition(|byte| matches!(byte, b' ' | b'\t' | b'|' | b',')).map_or(0, |at| at + 1);
    &line[start..]
}

/// Single spaces part the words of prose too, so a header with no other gaps must begin with its counter.
#[expect(clippy::needless_bitwise_bool, reason = "without branches, the loop is vectorised")]
fn may_have_columns(header: &str) -> bool {
    let bytes = header.as_bytes();
    let has_gaps = bytes.iter().zip(bytes.iter().skip(1)).fold(false, |found, (&byte, &next)| {
        found
            | (byte == b'\t')
            | (byte == b'|')
            | (byte == 0xe2)
            | ((byte == b' ') & (next == b' '))
            | ((byte == b',') & (next != b' '))
    });
    has_gaps || cells(header).next().is_some_and(|first| Meaning::of(first).intersects(Meaning::COUNTER))
}

fn is_separator(c: char) -> bool {
    matches!(c, '\t' | '|' | ',' | '│' | '┃' | '║')
}

fn cells(line: &str) -> impl DoubleEndedIterator<Item = &str> {
    // Where other marks part the cells, a comma is that of `5,000`.
    let has_other_marks = line.contains(',') && (line.contains(['|', '\t']) || line.contains("  "));
    let parts = line.split(move |c| c == ' ' || (is_separator(c) && (c != ',' || !has_other_marks)));
    parts.map(|cell| cell.trim_end_matches(',')).filter(|cell| !cell.is_empty())
}

fn is_name(cell: &str) -> bool {
    let has_value = cell.bytes().any(|byte| byte == b'=' || byte == b':') && !cell.contains('@');
    !has_value && cell.starts_with(|c: char| c.is_alphabetic() || matches!(c, '(' | '#')) && !cell.ends_with('.')
}

fn is_value(cell: &str) -> bool {
    let is_number = matches!(cell.as_bytes(), [b'0'..=b'9', ..] | [b'-' | b'.', b'0'..=b'9', ..])
        && !cell.ends_with([']', ')', ':']);
    is_number || matches!(cell, "nan" | "inf" | "-inf" | "-" | "N/A" | "None")
}

fn is_unit(cell: &str) -> bool {
    matches!(cell, "s" | "ms" | "%")
}

/// Returns the length of what a logger has put before a line, and the rest.
fn split_logger(line: &str) -> (usize, &str) {
    let bytes = line.as_bytes();
    let ends_prefix =
        |&at: &usize| bytes.get(at + 1) == Some(&b' ') && (bytes[at] != b'-' || line[..at].ends_with("INFO "));
    let length = memchr::memrchr3_iter(b':', b']', b'-', bytes).find(ends_prefix).map_or(0, |at| at + 1);
    (length, &line[length..])
}

/// Each word is a column, except that `Train Loss` is one.
fn words_as_names(header: &str) -> Vec<String> {
    let mut words = cells(header);
    let mut names = Vec::new();
    while let Some(word) = words.next() {
        let meaning = Meaning::of(word);
        let second = if !meaning.is_empty() && Meaning::PHASE.contains(meaning) { words.next() } else { None };
        names.push(plain_name(&second.map_or_else(|| word.to_owned(), |second| format!("{word} {second}"))));
    }
    names
}

fn spaced_names(header: &str) -> Vec<String> {
    let columns = header.split(is_separator).flat_map(|part| part.split("  "));
    columns.map(str::trim).filter(|name| !name.is_empty()).map(plain_name).collect()
}

/// Ultralytics brackets a group of columns: `Box(P  R  mAP50)`.
fn plain_name(name: &str) -> String {
    if name.contains('(') == name.contains(')') { name.to_owned() } else { name.replace('(', "_").replace(')', "") }
}
