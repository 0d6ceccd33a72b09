//! Errors in a request or a file, collected by field so that the user sees all of them at once.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value};

use crate::redact::Redactor;

/// Everything that is wrong with a spec, keyed like `time_limit` or `env.HOME`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldErrors(pub BTreeMap<String, String>);

impl FieldErrors {
    pub fn single(field: &str, problem: impl Into<String>) -> Self {
        let mut errors = Self::default();
        errors.add(field, problem);
        errors
    }

    /// Adds a problem, unless the field has one already.
    pub fn add(&mut self, field: &str, problem: impl Into<String>) {
        self.0.entry(shortened(field)).or_insert_with(|| shortened(&problem.into()));
    }

    /// Adds the problem of a check that has failed. Returns whether the check has passed.
    pub fn note(&mut self, field: &str, check: Result<(), impl Into<String>>) -> bool {
        check.map_err(|problem| self.add(field, problem)).is_ok()
    }

    /// Reads a nested table. The errors of `read` are named `PREFIX.FIELD`.
    pub fn within<T>(&mut self, prefix: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let mut inner = Self::default();
        let result = read(&mut inner);
        for (field, problem) in inner.0 {
            self.add(&format!("{prefix}.{field}"), problem);
        }
        result
    }

    /// Removes `key` from `keys`, and returns its value. A value that is not text is an error.
    pub fn take_text(&mut self, keys: &mut Map<String, Value>, key: &str) -> Option<String> {
        let text = serde_json::from_value::<Option<String>>(keys.remove(key)?);
        text.map_err(|_| self.add(key, "expected text in quotes")).ok()?
    }

    /// Returns `value` if there are no errors.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

/// Hides secrets and cuts out the middle. A message may quote input of any length, and ends with what was expected.
fn shortened(text: &str) -> String {
    const KEPT: usize = 400;
    let mut text = Redactor::default().hide(text).into_owned();
    if text.len() > 2 * KEPT {
        text.replace_range(text.floor_char_boundary(KEPT)..text.ceil_char_boundary(text.len() - KEPT), "…");
    }
    text
}

impl fmt::Display for FieldErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|(field, problem)| format!("{field}: {problem}")).collect();
        f.write_str(&lines.join("; "))
    }
}

impl std::error::Error for FieldErrors {}

/// The error for an unknown key. It suggests the nearest of the `known` ones.
pub fn unknown_key(key: &str, known: &[&str]) -> String {
    unknown("key", key, known)
}

pub fn unknown(noun: &str, key: &str, known: &[&str]) -> String {
    let key: String = key.chars().take(64).collect::<String>().to_lowercase();
    let nearest =
        known.iter().map(|known| (strsim::jaro_winkler(&key, known), known)).max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((similarity, nearest)) if similarity > 0.8 => format!("unknown {noun} (did you mean {nearest}?)"),
        None => format!("unknown {noun} (there are none)"),
        _ => format!("unknown {noun} (known: {})", known.join(", ")),
    }
}

/// serde names Rust's types; people know those of JSON and TOML.
pub(super) fn without_rust_types(error: &serde_json::Error) -> String {
    (error.to_string().replace("expected u16", "expected a whole number from 0 to 65535"))
        .replace("expected i32", "expected a whole number")
        .replace("expected u32", "expected a whole number of at least 1")
        .replace("expected u64", "expected a whole number")
        .replace("expected a JSON number", "expected a number")
        .replace("expected a string", "expected a string in quotes")
        .replace("expected a sequence", "expected a list of strings")
        .replace("expected a map", "expected a table of strings")
}
