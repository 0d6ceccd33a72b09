//! A TOML file as keys and values, with the place of each key.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};
use trainyard_model::api::MAX_REQUEST;

/// After so many, the parser is more likely confused than right.
const MAX_SYNTAX_ERRORS: usize = 10;

/// A line break within a string would keep its carriage return, and a shell would take that for part of a word.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_REQUEST.0 + 1).read_to_end(&mut bytes)? as u64 > MAX_REQUEST.0 {
        return Err(io::Error::other(format!("it is above the limit of {MAX_REQUEST}")));
    }
    let text = String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// For people.
    pub(crate) name: String,
    pub(crate) text: String,
    /// The offset of each key, by its path like `params.steps.min`.
    places: BTreeMap<String, usize>,
}

impl Source {
    /// The error has a line for each slip. It quotes no value, which may be a secret.
    pub(crate) fn parse(name: String, text: &str) -> Result<(Self, Map<String, Value>), String> {
        let mut source = Self { name, text: text.to_owned(), places: BTreeMap::new() };
        let (table, errors) = DeTable::parse_recoverable(text);
        let mut slips: Vec<_> =
            errors.iter().map(|it| (it.span().map_or(0, |span| span.start), it.message())).collect();
        slips.sort_by_key(|&(at, _)| at);
        slips.truncate(100);
        slips.dedup_by_key(|&mut (at, _)| source.position(at).0);
        let describe = |&(at, message): &(usize, &str)| {
            let (line, _) = source.position(at);
            // An editor may not show it, as with a no-break space, or show it much like a plain quote.
            let odd =
                text.lines().nth(line - 1).and_then(|line| line.chars().find(|c| !c.is_ascii() && !c.is_alphabetic()));
            let odd = odd.map(|c| format!("; the line has the character {c:?} (U+{:04X})", u32::from(c)));
            format!("{}: {message}{}", source.place(at), odd.unwrap_or_default())
        };
        if !slips.is_empty() {
            return Err(slips.iter().take(MAX_SYNTAX_ERRORS).map(describe).collect::<Vec<_>>().join("\n"));
        }
        let keys = source.table(table.get_ref(), "");
        Ok((source, keys))
    }

    pub(crate) fn has(&self, field: &str) -> bool {
        self.places.contains_key(field)
    }

    /// Of the key, or else of the nearest table around it that is not at the top.
    pub(crate) fn offset(&self, field: &str) -> Option<usize> {
        let around = field.rmatch_indices('.').map(|(at, _)| &field[..at]).filter(|path| path.contains('.'));
        [field].into_iter().chain(around).find_map(|path| self.places.get(path).copied())
    }

    /// Like `job.toml:3:1`.
    pub(crate) fn place(&self, offset: usize) -> String {
        let (line, column) = self.position(offset);
        format!("{}:{line}:{column}", self.name)
    }

    fn position(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        (before.matches('\n').count() + 1, before.rsplit('\n').next().unwrap_or_default().chars().count() + 1)
    }

    fn table(&mut self, table: &DeTable<'_>, prefix: &str) -> Map<String, Value> {
        let entries = table.iter().map(|(key, value)| {
            let path = format!("{prefix}{}", key.get_ref());
            self.places.insert(path.clone(), key.span().start);
            (key.get_ref().to_string(), self.value(value.get_ref(), &path))
        });
        entries.collect()
    }

    /// What JSON has no form for stays text.
    fn value(&mut self, value: &DeValue<'_>, path: &str) -> Value {
        match value {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Integer(number) => {
                i64::from_str_radix(number.as_str(), number.radix()).map_or_else(|_| number.as_str().into(), Into::into)
            }
            DeValue::Float(number) => {
                let finite = number.as_str().parse::<f64>().ok().filter(|it| it.is_finite());
                finite.map_or_else(|| number.as_str().into(), Into::into)
            }
            DeValue::Boolean(truth) => (*truth).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Array(items) => items.iter().map(|item| self.value(item.get_ref(), path)).collect(),
            DeValue::Table(table) => self.table(table, &format!("{path}.")).into(),
        }
    }
}
