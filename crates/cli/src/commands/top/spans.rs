//! The pieces of text from which every view is built. Colours are the terminal's own, so they suit a light one and a
//! dark one.

use std::fmt::Display;

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use trainyard_phrases::{Tone, escape_controls};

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
