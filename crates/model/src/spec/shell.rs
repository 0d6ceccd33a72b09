//! Putting text into a shell line so that it stays text.

use std::borrow::Cow;

/// What runs a shell line, and what does where there is no bash.
pub const BASH: [&str; 4] = ["bash", "-o", "pipefail", "-c"];
pub const SH: [&str; 2] = ["sh", "-c"];

/// `text` as one word.
pub fn quote(text: &str) -> Cow<'_, str> {
    let plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./=:,@%+".contains(c));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")).into() }
}

/// A line that runs `argv`.
pub fn join(argv: &[String]) -> String {
    argv.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

/// `text` as it must be written after `line`, whose author may have left a quote open for it.
pub(super) fn quote_after(line: &str, text: &str) -> String {
    match (quote(text), open_quote(line)) {
        (Cow::Owned(quoted), Some(open)) => format!("{open}{quoted}{open}"),
        (quoted, _) => quoted.into_owned(),
    }
}

fn open_quote(line: &str) -> Option<char> {
    // Quotes, comments and command substitutions, innermost last.
    let mut open = Vec::new();
    let mut previous = ' ';
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (open.last(), c) {
            (Some('\''), '\'') | (Some('"'), '"') | (Some('('), ')') | (Some('#'), '\n') => drop(open.pop()),
            (Some('\'' | '#'), _) => {}
            (_, '\\') => drop(chars.next()),
            (Some('"'), '(') if previous == '$' => open.push(c),
            (None | Some('('), '\'' | '"' | '(') => open.push(c),
            (None | Some('('), '#') if previous.is_whitespace() => open.push(c),
            _ => {}
        }
        previous = c;
    }
    open.pop().filter(|c| matches!(c, '\'' | '"'))
}
