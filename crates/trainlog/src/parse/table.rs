//! Runs that print a header of names once, and then rows of bare numbers.

use super::Statement;
use super::names::{self, Role};
use super::tokens::{Token, Tokens};

#[derive(Clone, Debug, Default)]
pub(crate) struct Table(Vec<(String, Role)>);

impl Table {
    /// Takes `line` as the header if it is names alone: a counter first, and a loss among them.
    pub(crate) fn read_header(&mut self, line: &str) {
        let is_name =
            |cell: &str| cell.starts_with(|c: char| c.is_ascii_alphabetic()) && !cell.contains([':', '=', ',']);
        let begins_like_one =
            matches!(line.trim_ascii_start().as_bytes(), [b'E' | b'e' | b'S' | b's' | b'I' | b'i' | b'|' | 0xe2, ..]);
        if begins_like_one && cells(line).all(is_name) {
            let mut words = cells(line).take(64).map(str::to_ascii_lowercase);
            let mut columns = Vec::new();
            while let Some(word) = words.next() {
                // `Train Loss` is one name.
                let second = (word != "loss" && names::begins_name(&word)).then(|| words.next()).flatten();
                let name = second.map_or_else(|| word.clone(), |second| format!("{word}_{second}"));
                columns.push((name.clone(), names::role(&name)));
            }
            if matches!(columns.first(), Some((_, Role::Step | Role::Epoch)))
                && columns.iter().any(|(_, role)| matches!(role, Role::Loss(_)))
            {
                self.0 = columns;
            }
        }
    }

    /// Says whether `line` is a row.
    #[expect(clippy::cast_precision_loss)]
    pub(crate) fn read_row(&self, line: &str, statement: &mut Statement) -> bool {
        let is_value =
            |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit() || c == '-') || matches!(cell, "nan" | "inf");
        if self.0.is_empty() || !cells(line).all(is_value) || cells(line).count() != self.0.len() {
            return false;
        }
        for ((name, role), cell) in self.0.iter().zip(cells(line)) {
            let (value, is_whole, of) = match Tokens::new(cell).next() {
                Some(Token::Number { value, is_whole }) => (value, is_whole, None),
                Some(Token::Fraction(at, of)) => (at as f64, true, Some(of)),
                _ => continue,
            };
            let start = statement.names.len();
            statement.names.push_str(name);
            statement.take(start, *role, value, is_whole, of);
        }
        true
    }
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', '\t', '|', '│', '┃']).filter(|cell| !cell.is_empty())
}
