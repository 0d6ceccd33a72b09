//! Putting text into a shell line so that it stays text.

mod context;
#[cfg(test)]
mod tests;
mod values;

use std::borrow::Cow;

pub(super) use context::is_shell_line_next;
pub(super) use values::LineBuilder;

pub const SHELLS: [&str; 8] = ["sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh"];
/// The command that runs a shell line, and its fallback where there is no bash.
pub const BASH: [&str; 4] = ["bash", "-o", "pipefail", "-c"];
pub const SH: [&str; 2] = ["sh", "-c"];

/// Quotes `text` so that a shell reads it as one word.
pub fn quote(text: &str) -> Cow<'_, str> {
    if is_plain(text) { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")).into() }
}

/// A line that runs `argv`.
pub fn join(argv: &[String]) -> String {
    argv.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

/// Whether a shell reads `text` as one word without quotes.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./=:,@%+".contains(c))
}
