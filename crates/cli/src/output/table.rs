use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::{DIM, PLAIN, harmless, shorten, terminal_size};

const GAP: usize = 2;
/// Narrower than this, a column says nothing.
const NARROWEST: usize = 8;

pub(crate) struct Cell {
    pub(super) text: String,
    pub(super) style: Style,
}

impl Cell {
    pub(crate) fn styled(text: impl Display, style: Style) -> Self {
        Self { text: harmless(&text.to_string()), style }
    }
}

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::styled(text, PLAIN)
    }
}

/// Aligned columns, of which those that are empty are left out.
pub(crate) struct Table<'a, Row> {
    pub(crate) headings: &'a [&'a str],
    /// The columns that give way to a narrow terminal, each with its share of the room.
    pub(crate) elastic: &'a [(&'a str, usize)],
    pub(crate) rows: Vec<Row>,
}

impl<Row: AsRef<[Cell]>> Table<'_, Row> {
    pub(crate) fn print(&self) -> io::Result<()> {
        let room = terminal_size().map_or(usize::MAX, |(columns, _)| columns);
        anstream::stdout().write_all(self.render(room).as_bytes())
    }

    fn render(&self, room: usize) -> String {
        let widths = self.widths(room);
        let mut text = String::new();
        let headings: Vec<_> = self.headings.iter().map(|heading| Cell::styled(heading, DIM)).collect();
        for row in [headings.as_slice()].into_iter().chain(self.rows.iter().map(Row::as_ref)) {
            // Padding is written before the next cell, so that no line ends in spaces.
            let mut padding = 0;
            for (Cell { text: content, style }, width) in
                row.iter().zip(widths.iter().copied()).filter(|&(_, width)| width > 0)
            {
                let content = shorten(content, width);
                if !content.is_empty() {
                    let _ = write!(text, "{}{style}{content}{style:#}", " ".repeat(std::mem::take(&mut padding)));
                }
                padding += width.saturating_sub(content.width()) + GAP;
            }
            text.push('\n');
        }
        text
    }

    /// The columns that it takes when nothing gives way.
    pub(crate) fn width(&self) -> usize {
        self.widths(usize::MAX)
            .iter()
            .filter(|&&width| width > 0)
            .map(|width| width + GAP)
            .sum::<usize>()
            .saturating_sub(GAP)
    }

    fn widths(&self, room: usize) -> Vec<usize> {
        let natural = |(at, heading): (usize, &&str)| {
            let widest = self.rows.iter().map(|row| row.as_ref()[at].text.width()).max().unwrap_or(0);
            if widest == 0 { 0 } else { widest.max(harmless(heading).width()) }
        };
        let mut widths: Vec<_> = self.headings.iter().enumerate().map(natural).collect();
        let total: usize = widths.iter().filter(|&&width| width > 0).map(|width| width + GAP).sum();
        for _ in room..total.saturating_sub(GAP) {
            let column = |&(heading, share)| Some((self.headings.iter().position(|it| *it == heading)?, share));
            let elastic = self.elastic.iter().filter_map(column).filter(|&(at, _)| widths[at] > NARROWEST);
            let Some((widest, _)) = elastic.max_by_key(|&(at, share)| widths[at] / share) else { break };
            widths[widest] -= 1;
        }
        widths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_by_their_width_on_screen_and_fit_the_room() {
        let rows = [["1", "訓練の実験その一", "", "a very long note indeed"], ["22", "e\x1b[2Jval", "", ""]];
        let table = Table {
            headings: &["ID", "NAME", "EMPTY", "NOTE"],
            elastic: &[("NAME", 1), ("NOTE", 1)],
            rows: rows.map(|row| row.map(Cell::from)).into(),
        };
        let render = |room| anstream::adapter::strip_str(&table.render(room)).to_string();
        assert_eq!(
            render(usize::MAX),
            "ID  NAME              NOTE\n1   訓練の実験その一  a very long note indeed\n22  e\\u{1b}[2Jval\n"
        );
        assert_eq!(render(26), "ID  NAME        NOTE\n1   訓練の実…   a very lo…\n22  e\\u{1b}[2…\n");
    }
}
