//! The pieces of text from which every view is built. Colours are the terminal's own, so they suit a light one and a
//! dark one.

use std::fmt::Display;

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use trainyard_phrases::{Tone, escape_controls};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// All that users and jobs have written passes through here.
pub(super) fn plain(text: impl Display) -> Span<'static> {
    escape_controls(&text.to_string().replace('\t', "    ")).into()
}

pub(super) fn toned((text, tone): (impl Display, Tone)) -> Span<'static> {
    let style = match tone {
        Tone::Dim => Style::new().dim(),
        Tone::Good => Style::new().green(),
        Tone::Bad => Style::new().red(),
        Tone::Busy => Style::new().cyan(),
        // Yellow cannot be read on white.
        Tone::Notable => Style::new().magenta(),
    };
    plain(text).style(style)
}

/// A title, with a line to the right edge.
pub(super) fn rule(title: Vec<Span<'static>>, width: u16) -> Line<'static> {
    title.into_iter().chain([format!(" {}", "─".repeat(width.into())).dim()]).collect()
}

pub(super) fn bar(percent: usize, width: usize) -> [Span<'static>; 2] {
    let full = (percent.min(100) * width + 50) / 100;
    ["━".repeat(full).cyan(), "─".repeat(width - full).dim()]
}

/// Breaks a line into rows, at a space if there is one near the edge.
pub(super) fn wrap(line: &str, width: usize, max_rows: usize) -> Vec<String> {
    let mut rows = Vec::new();
    let mut row = String::new();
    let mut used = 0;
    for c in plain(line).content.chars() {
        if used + c.width().unwrap_or(0) > width {
            if rows.len() + 1 == max_rows {
                break;
            }
            let word =
                row.split_off(row.rfind(' ').map(|at| at + 1).filter(|at| row.len() - at < 20).unwrap_or(row.len()));
            used = word.width();
            rows.push(std::mem::replace(&mut row, word));
        }
        used += c.width().unwrap_or(0);
        row.push(c);
    }
    rows.push(row);
    rows
}
