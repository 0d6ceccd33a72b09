//! Tables that fit the terminal, and that may be printed in parts.

use std::collections::{BTreeMap, BinaryHeap};
use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::{DIM, PLAIN, escape_controls, shorten, terminal_size};

const COLUMN_GAP: usize = 2;
/// Narrower than this, a column says nothing.
const MIN_COLUMN_WIDTH: usize = 8;
/// A table whose cells take more bytes than this is printed in parts.
pub(crate) const PART_SIZE: usize = 32 << 20;

pub(crate) struct Cell {
    pub(super) text: String,
    pub(super) style: Style,
}

impl Cell {
    pub(crate) fn styled(text: impl Display, style: Style) -> Self {
        Self { text: escape_controls(&text.to_string()), style }
    }

    /// How many bytes the cell takes.
    pub(crate) fn memory(&self) -> usize {
        size_of::<Self>() + self.text.len()
    }
}

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::styled(text, PLAIN)
    }
}

/// Aligned columns, of which those that are empty are left out.
pub(crate) struct TextTable<'a, Row> {
    pub(crate) headings: &'a [&'a str],
    /// The columns that give way to a narrow terminal, each with its share of the room.
    pub(crate) elastic: &'a [(&'a str, usize)],
    pub(crate) rows: Vec<Row>,
}

impl<Row: AsRef<[Cell]>> TextTable<'_, Row> {
    pub(crate) fn print(&self) -> io::Result<()> {
        self.print_part(&mut Vec::new())
    }

    /// Goes on with a table whose columns have had the widths `so_far`. Only a new column brings the headings again.
    pub(crate) fn print_part(&self, so_far: &mut Vec<usize>) -> io::Result<()> {
        let room = terminal_size().map_or(usize::MAX, |(columns, _)| columns);
        let mut out = BufWriter::new(anstream::stdout().lock());
        self.render(&mut out, room, so_far)?;
        out.flush()
    }

    fn render(&self, out: &mut impl Write, room: usize, so_far: &mut Vec<usize>) -> io::Result<()> {
        let mut has_new_column = so_far.is_empty();
        so_far.resize(self.headings.len(), 0);
        for (width, needed) in so_far.iter_mut().zip(self.natural_widths()) {
            has_new_column |= *width == 0 && needed > 0;
            *width = needed.max(*width);
        }
        let widths = self.fit(so_far.clone(), room);
        if has_new_column {
            let headings: Vec<_> = self.headings.iter().map(|heading| Cell::styled(heading, DIM)).collect();
            write_row(out, &headings, &widths)?;
        }
        for row in &self.rows {
            write_row(out, row.as_ref(), &widths)?;
        }
        Ok(())
    }

    /// How many of its columns, from the first on, fit the room when nothing gives way.
    pub(crate) fn columns_within(&self, room: usize) -> usize {
        let mut used = 0;
        let fits = |width: &usize| {
            if *width > 0 {
                used += width + COLUMN_GAP;
            }
            used.saturating_sub(COLUMN_GAP) <= room
        };
        self.natural_widths().into_iter().take_while(fits).count()
    }

    fn natural_widths(&self) -> Vec<usize> {
        let mut widths = vec![0; self.headings.len()];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row.as_ref()) {
                *width = cell.text.width().max(*width);
            }
        }
        for (width, heading) in widths.iter_mut().zip(self.headings).filter(|(width, _)| **width > 0) {
            *width = escape_controls(heading).width().max(*width);
        }
        widths
    }

    /// Narrows the elastic column that is widest for its share, until all fit the room.
    fn fit(&self, mut widths: Vec<usize>, room: usize) -> Vec<usize> {
        let total: usize = widths.iter().filter(|&&width| width > 0).map(|width| width + COLUMN_GAP).sum();
        let shares: BTreeMap<_, _> = self.elastic.iter().copied().collect();
        let mut widest = BinaryHeap::new();
        for (at, heading) in self.headings.iter().enumerate().filter(|&(at, _)| widths[at] > MIN_COLUMN_WIDTH) {
            widest.extend(shares.get(heading).map(|&share| (widths[at] / share, at, share)));
        }
        for _ in room..total.saturating_sub(COLUMN_GAP) {
            let Some((_, at, share)) = widest.pop() else { break };
            widths[at] -= 1;
            if widths[at] > MIN_COLUMN_WIDTH {
                widest.push((widths[at] / share, at, share));
            }
        }
        widths
    }
}

fn write_row(out: &mut impl Write, row: &[Cell], widths: &[usize]) -> io::Result<()> {
    // Padding is written before the next cell, so that no line ends in spaces.
    let mut line = String::new();
    let mut padding = 0;
    for (Cell { text, style }, &width) in row.iter().zip(widths).filter(|(_, width)| **width > 0) {
        let content = shorten(text, width);
        if !content.is_empty() {
            // Writing to a string cannot fail.
            let _ = write!(line, "{}{style}{content}{style:#}", " ".repeat(std::mem::take(&mut padding)));
        }
        padding += width.saturating_sub(content.width()) + COLUMN_GAP;
    }
    line.push('\n');
    out.write_all(line.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(table: &TextTable<impl AsRef<[Cell]>>, room: usize, so_far: &mut Vec<usize>) -> String {
        let mut bytes = Vec::new();
        table.render(&mut bytes, room, so_far).unwrap();
        anstream::adapter::strip_str(&String::from_utf8(bytes).unwrap()).to_string()
    }

    #[test]
    fn a_further_part_keeps_the_widths_and_has_headings_only_for_a_new_column() {
        let mut so_far = Vec::new();
        let parts = [["100", "", "a"], ["2", "", "b"], ["3", "0", "c"]].map(|row| {
            let table = TextTable { headings: &["ID", "GPU", "NOTE"], elastic: &[], rows: vec![row.map(Cell::from)] };
            rendered(&table, usize::MAX, &mut so_far)
        });
        assert_eq!(parts, ["ID   NOTE\n100  a\n", "2    b\n", "ID   GPU  NOTE\n3    0    c\n"]);
    }

    #[test]
    fn columns_align_by_their_width_on_screen_and_fit_the_room() {
        let rows = [["1", "訓練の実験その一", "", "a very long note indeed"], ["22", "e\x1b[2Jval", "", ""]];
        let table = TextTable {
            headings: &["ID", "NAME", "EMPTY", "NOTE"],
            elastic: &[("NAME", 1), ("NOTE", 1)],
            rows: rows.map(|row| row.map(Cell::from)).into(),
        };
        let render = |room| rendered(&table, room, &mut Vec::new());
        assert_eq!(
            render(usize::MAX),
            "ID  NAME              NOTE\n1   訓練の実験その一  a very long note indeed\n22  e\\u{1b}[2Jval\n"
        );
        assert_eq!(render(26), "ID  NAME        NOTE\n1   訓練の実…   a very lo…\n22  e\\u{1b}[2…\n");
    }
}
