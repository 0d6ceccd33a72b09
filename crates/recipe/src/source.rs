//! A TOML file as keys and values, with the place of each key.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};
use trainyard_model::api::MAX_REQUEST;

/// The most syntax errors to report. After these, the parser is more likely confused than right.
const MAX_SYNTAX_ERRORS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum ReadTextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is above the limit of {MAX_REQUEST}")]
    TooLarge,
    #[error("it is not UTF-8 text; save it as UTF-8")]
    NotUtf8(#[from] std::string::FromUtf8Error),
}

/// Reads a text file without its byte order mark, and with Unix line ends. A line break within a TOML string would
/// otherwise keep its carriage return, and a shell would take that for part of a word.
pub fn read_text(path: &Path) -> Result<String, ReadTextError> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_REQUEST.0 + 1).read_to_end(&mut bytes)? as u64 > MAX_REQUEST.0 {
        return Err(ReadTextError::TooLarge);
    }
    let text = String::from_utf8(bytes)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

#[derive(Clone, Debug)]
pub(crate) struct TomlSource {
    /// The file's name in error messages.
    pub(crate) name: String,
    pub(crate) text: String,
    /// The offset of each key, by its path like `params.steps.min`.
    offsets: BTreeMap<String, usize>,
}

impl TomlSource {
    /// The error has a line for each syntax error. It quotes no value, which may be a secret.
    pub(crate) fn parse(name: String, text: &str) -> Result<(Self, Map<String, Value>), String> {
        let mut source = Self { name, text: text.to_owned(), offsets: BTreeMap::new() };
        let (table, errors) = DeTable::parse_recoverable(text);
        let mut syntax_errors: Vec<_> =
            errors.iter().map(|it| (it.span().map_or(0, |span| span.start), it.message())).collect();
        syntax_errors.sort_by_key(|&(at, _)| at);
        syntax_errors.truncate(100);
        syntax_errors.dedup_by_key(|&mut (at, _)| source.position(at).0);
        let describe = |&(at, message): &(usize, &str)| {
            let (line, _) = source.position(at);
            // An editor may not show it, as with a no-break space, or show it much like a plain quote.
            let odd =
                text.lines().nth(line - 1).and_then(|line| line.chars().find(|c| !c.is_ascii() && !c.is_alphabetic()));
            let odd = odd.map(|c| format!("; the line has the character {c:?} (U+{:04X})", u32::from(c)));
            format!("{}: {message}{}", source.location(at), odd.unwrap_or_default())
        };
        if !syntax_errors.is_empty() {
            return Err(syntax_errors.iter().take(MAX_SYNTAX_ERRORS).map(describe).collect::<Vec<_>>().join("\n"));
        }
        let keys = source.table(table.get_ref(), "");
        Ok((source, keys))
    }

    pub(crate) fn has(&self, field: &str) -> bool {
        self.offsets.contains_key(field)
    }

    /// The offset of a key, or else of the nearest table around it that is not at the top level.
    pub(crate) fn offset(&self, field: &str) -> Option<usize> {
        let around = field.rmatch_indices('.').map(|(at, _)| &field[..at]).filter(|path| path.contains('.'));
        [field].into_iter().chain(around).find_map(|path| self.offsets.get(path).copied())
    }

    /// Formats an offset like `job.toml:3:1`.
    pub(crate) fn location(&self, offset: usize) -> String {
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
            self.offsets.insert(path.clone(), key.span().start);
            (key.get_ref().to_string(), self.value(value.get_ref(), &path))
        });
        entries.collect()
    }

    /// Converts a value to JSON. One that JSON has no form for becomes a string.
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
