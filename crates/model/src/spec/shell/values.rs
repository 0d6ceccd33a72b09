//! Filling a shell line so that each value stays text.
//!
//! A value that could mean anything to a shell never goes into the line. It is assigned to a variable before the line,
//! where the quoting is known, and the line only names that variable.

use std::cell::LazyCell;
use std::fmt::Write;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::place::Place;
use super::{is_plain, quote};

const RESERVED: [&str; 13] =
    ["case", "do", "done", "elif", "else", "esac", "fi", "for", "if", "in", "then", "until", "while"];

/// Where bash may take a text for a sum or for a variable's name, in which it runs a subscript such as `a[$(id)]`.
static EVALUATING: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let brackets = r"\(\(|\$\[|\[\[|\w\[|\$\{!|\$\{[\w@*]+:[^-=+?]";
    let builtins = r"\b(let|declare|typeset|local|read|unset|mapfile)\s|(printf|test|\[)\s+-v\b|\b(RANDOM|OPTIND)=";
    RegexBuilder::new(&format!("{brackets}|{builtins}")).unicode(false).build().ok()
});

/// A line as far as it has been filled.
pub(in crate::spec) struct Filling<'a> {
    /// Whether the template has anything that is [`EVALUATING`]. Few values need the answer.
    evaluates: LazyCell<bool, Box<dyn FnOnce() -> bool + 'a>>,
    line: String,
    /// The values of `_ty_1` and so on.
    variables: Vec<&'a str>,
}

impl<'a> Filling<'a> {
    pub(in crate::spec) fn of(template: &'a str) -> Self {
        let evaluates = move || EVALUATING.as_ref().is_none_or(|regex| regex.is_match(template.as_bytes()));
        Self { evaluates: LazyCell::new(Box::new(evaluates)), line: String::new(), variables: Vec::new() }
    }

    pub(in crate::spec) fn push_code(&mut self, code: &str) {
        self.line.push_str(code);
    }

    /// Whether each of these could come next.
    pub(in crate::spec) fn check_values<'v>(
        &self,
        mut values: impl Iterator<Item = &'v str>,
    ) -> Result<(), &'static str> {
        let place = Place::after(&self.line);
        values.try_for_each(|value| self.check(&place, value))
    }

    /// The error says why the value cannot be text there.
    pub(in crate::spec) fn push_value(&mut self, value: &'a str) -> Result<(), &'static str> {
        let place = Place::after(&self.line);
        self.check(&place, value)?;
        match place {
            Place::Open { is_simple } => {
                self.disarm_end();
                let is_word = is_simple && is_plain(value) && !self.is_syntax(value);
                if (is_word || is_number(value)) && !self.ends_in_name() {
                    self.line.push_str(value);
                } else {
                    self.push_variable(value);
                }
            }
            Place::Quoted(opener) if !is_plain(value) || opener != "'" => {
                self.line.push('\'');
                self.push_variable(value);
                self.line.push_str(opener);
            }
            _ => self.line.push_str(value),
        }
        Ok(())
    }

    fn check(&self, place: &Place, value: &str) -> Result<(), &'static str> {
        let is_inert = is_plain(value) || value.is_empty();
        let line_so_far = || self.line.rsplit('\n').next().unwrap_or_default().trim_start_matches('\t');
        let may_run = ["$(", "${", "`"].iter().any(|code| value.contains(code)) || value.ends_with('$');
        match place {
            Place::Arithmetic if !is_number(value) => Err("in a sum, only a number is not code"),
            Place::Code if !is_inert => {
                Err("another shell reads that place as code; pass it as an argument, or in a variable by env")
            }
            Place::Verbatim(_) if !is_inert => {
                Err("the shell expands nothing there, as in a quoted here-document; pass it in a variable by env")
            }
            Place::Verbatim(Some(end)) if !value.is_empty() && end.starts_with(&[line_so_far(), value].concat()) => {
                Err("it could end the here-document")
            }
            _ if may_run && *self.evaluates => {
                Err("the line has sums or subscripts, in which bash could run it; move those to a script")
            }
            _ => Ok(()),
        }
    }

    /// A `$` or a backslash just before a value stands for itself.
    fn disarm_end(&mut self) {
        let is_escaped = |text: &str| (text.len() - text.trim_end_matches('\\').len()) % 2 == 1;
        if is_escaped(&self.line) {
            self.line.push('\\');
        } else if self.line.strip_suffix('$').is_some_and(|before| !is_escaped(before) && !before.ends_with('$')) {
            self.line.insert(self.line.len() - 1, '\\');
        }
    }

    /// Whether a plain word could be one of the shell's own here.
    fn is_syntax(&self, value: &str) -> bool {
        RESERVED.contains(&value) || (value.starts_with(['-', '=']) && self.line.contains("[["))
    }

    /// Whether it ends as `$name` does, which the value would lengthen.
    fn ends_in_name(&self) -> bool {
        let before = self.line.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        before.ends_with('$') && before.len() < self.line.len()
    }

    /// This form is one word, and no pattern, with double quotes around it or without.
    fn push_variable(&mut self, value: &'a str) {
        let known = self.variables.iter().position(|known| *known == value);
        if known.is_none() {
            self.variables.push(value);
        }
        let number = known.map_or(self.variables.len(), |at| at + 1);
        let _ = write!(self.line, r#"${{_ty_{number}+"$_ty_{number}"}}"#);
    }

    pub(in crate::spec) fn finish(self) -> String {
        let assign = |(number, value)| format!("_ty_{number}={}; ", quote(value));
        (1..).zip(self.variables).map(assign).chain([self.line]).collect()
    }
}

fn is_number(value: &str) -> bool {
    let digits = value.strip_prefix('-').unwrap_or(value);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}
