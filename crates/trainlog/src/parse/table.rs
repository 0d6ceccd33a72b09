//! Runs that print a header of names once, and then rows of bare numbers.

use super::names::{self, NameRole};
use super::parsed::ParsedFrame;
use super::tokens::{LineToken, LineTokens};

/// The columns of the last header.
#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnTable(Vec<(String, NameRole)>);

impl ColumnTable {
    /// Takes `line` as the header if it has only names, with a counter first and a loss among the others.
    pub(crate) fn read_header(&mut self, line: &str) {
        let is_name =
            |cell: &str| cell.starts_with(|c: char| c.is_ascii_alphabetic()) && !cell.contains([':', '=', ',']);
        // A header begins with "epoch", "step" or "iter", or with a border. 0xe2 is the first byte of `│` and `┃`.
        let may_be_header =
            matches!(line.trim_ascii_start().as_bytes(), [b'E' | b'e' | b'S' | b's' | b'I' | b'i' | b'|' | 0xe2, ..]);
        if !may_be_header || !cells(line).all(is_name) {
            return;
        }
        let mut words = cells(line).take(64).map(str::to_ascii_lowercase);
        let mut columns = Vec::new();
        while let Some(mut name) = words.next() {
            // `Train Loss` is one name.
            if name != "loss"
                && names::begins_name(&name)
                && let Some(second) = words.next()
            {
                name = format!("{name}_{second}");
            }
            let role = names::role(&name);
            columns.push((name, role));
        }
        let begins_with_counter = matches!(columns.first(), Some((_, NameRole::Step | NameRole::Epoch)));
        if begins_with_counter && columns.iter().any(|(_, role)| matches!(role, NameRole::Loss(_))) {
            self.0 = columns;
        }
    }

    /// Adds the values of `line` to `parsed` if it is a row of the table. Returns whether it is.
    #[expect(clippy::cast_precision_loss)]
    pub(crate) fn read_row(&self, line: &str, parsed: &mut ParsedFrame) -> bool {
        let is_value =
            |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit() || c == '-') || matches!(cell, "nan" | "inf");
        if self.0.is_empty() || !cells(line).all(is_value) || cells(line).count() != self.0.len() {
            return false;
        }
        for ((name, role), cell) in self.0.iter().zip(cells(line)) {
            let (value, is_whole, of) = match LineTokens::new(cell).next() {
                Some(LineToken::Number { value, is_whole }) => (value, is_whole, None),
                Some(LineToken::Fraction(at, of)) => (at as f64, true, Some(of)),
                _ => continue,
            };
            let start = parsed.names.len();
            parsed.names.push_str(name);
            parsed.add_pending(start, *role, value, is_whole, of);
        }
        true
    }
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', '\t', '|', '│', '┃']).filter(|cell| !cell.is_empty())
}
