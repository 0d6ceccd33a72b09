//! What people see. Data goes to stdout and remarks to stderr; anstream drops the colours off a terminal and under
//! `NO_COLOR`.

mod array;
pub(crate) mod chart;
pub(crate) mod job;
pub(crate) mod log;
mod observer;
pub(crate) mod sweep;
mod table;

use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
pub(crate) use array::JsonArray;
pub(crate) use observer::TerminalObserver;
use serde::Serialize;
pub(crate) use table::{Cell, PART_SIZE, TextTable};
pub(crate) use trainyard_model::joined;
use trainyard_model::metrics::Number;
use trainyard_phrases::Tone;
pub(crate) use trainyard_phrases::escape_controls;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const BUSY: Style = AnsiColor::Cyan.on_default();
pub(crate) const NOTABLE: Style = AnsiColor::Yellow.on_default();

pub(crate) fn toned((text, tone): (impl std::fmt::Display, Tone)) -> Cell {
    let style = match tone {
        Tone::Dim => DIM,
        Tone::Good => GOOD,
        Tone::Bad => BAD,
        Tone::Busy => BUSY,
        Tone::Notable => NOTABLE,
    };
    Cell::styled(text, style)
}

pub(crate) fn remark(text: &str) {
    print_labelled("", PLAIN, text);
}

pub(crate) fn warning(text: &str) {
    print_labelled("warning: ", NOTABLE, text);
}

pub(crate) fn error(text: &str) {
    print_labelled("error: ", BAD.bold(), text);
}

fn print_labelled(label: &str, style: Style, text: &str) {
    // Both results are dropped, since there is nowhere to report that stderr cannot be written.
    if io::stderr().is_terminal() {
        let _ = log::erase_live(&mut io::stderr());
    }
    let lines: Vec<_> = text.split('\n').map(escape_controls).collect();
    let _ = writeln!(anstream::stderr(), "{style}{label}{style:#}{}", lines.join("\n"));
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    io::stdout().write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

/// Prints labels and values in two columns. A value is never cut, since it may be a path to copy.
pub(crate) fn fields(fields: &[(&str, Cell)]) -> io::Result<()> {
    let width = fields.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let mut out = anstream::stdout().lock();
    for (label, Cell { text, style }) in fields {
        writeln!(out, "{DIM}{label:width$}{DIM:#}  {style}{text}{style:#}")?;
    }
    Ok(())
}

/// The fields that have a value.
pub(crate) fn present<'a>(
    fields: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> impl Iterator<Item = (&'a str, Cell)> {
    fields.into_iter().filter_map(|(label, value)| Some((label, value?.into())))
}

/// Only the first of `values` gets the label.
pub(crate) fn listed(label: &str, values: impl Iterator<Item = Cell>) -> impl Iterator<Item = (&str, Cell)> {
    [label].into_iter().chain(std::iter::repeat("")).zip(values)
}

/// Makes a field of CSV. A spreadsheet would run text that looks like a formula, and text may come from a job's output.
pub(crate) fn csv_text(text: &str) -> String {
    let is_number = text.parse().is_ok_and(f64::is_finite);
    let text = escape_controls(text);
    let text =
        if text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number { format!("'{text}") } else { text };
    if text.contains([',', '"', ';']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

pub(crate) fn csv_line(fields: &[String]) -> String {
    fields.iter().map(|field| csv_text(field)).collect::<Vec<_>>().join(",")
}

/// A number with every digit, or else nothing.
pub(crate) fn csv_number(value: Option<Number>) -> String {
    value.map(|value| serde_json::json!(value).to_string().replace('"', "")).unwrap_or_default()
}

/// Cuts `text` to at most `width` columns.
pub(crate) fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// The columns and rows of stdout, if it is a terminal.
pub(crate) fn terminal_size() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0)?;
    Some((size.ws_col.into(), size.ws_row.into()))
}
