//! Filling a shell line so that each value stays text.
//!
//! While the line has had only words and plain quotes, a value is put in quotes. After anything else, one that could
//! mean something to a shell stays out of the line. It is assigned to a variable before the line, where the quoting is
//! known, and the line only names that variable.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::context::ShellContext;
use super::{is_plain, quote};

/// After any of these, only a parser could be sure of the quoting.
const COMPLEX_SYNTAX: [&str; 9] = ["<<", "`", "$(", "${", "$'", "$[", "((", "[[", "#"];
const RESERVED_WORDS: [&str; 13] =
    ["case", "do", "done", "elif", "else", "esac", "fi", "for", "if", "in", "then", "until", "while"];

/// Where bash may take a text for a sum or for a variable's name, in which it runs a subscript such as `a[$(id)]`.
static EVALUATING: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let brackets = r"\(\(|\$\[|\[\[|\w\[|\$\{!|\$\{[\w@*]+:[^-=+?]";
    let builtins = r"\b(let|declare|typeset|local|read|unset|mapfile)\s|(printf|test|\[)\s+-v\b|\b(RANDOM|OPTIND)=";
    RegexBuilder::new(&format!("{brackets}|{builtins}")).unicode(false).build().ok()
});

/// Where a line has some shell read a variable, a pipe or a file that it writes.
static RUNNING_TEXT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let variable = r#"(\beval|sh\s+-\w*c)\s+"?\$\{?[A-Za-z_]"#;
    let pipe = r"\|\s*(\S*/)?((ba|da|z|k)?sh(\s+-\S*)*\s*($|[;&|)\n])|(ssh|sbatch|parallel)\b)";
    let file = r"(>|\btee\s)\s*\S+\.(sh|bash|sbatch|slurm)\b";
    RegexBuilder::new(&format!("{variable}|{pipe}|{file}")).unicode(false).build().ok()
});

/// A line as far as it has been filled.
pub(in crate::spec) struct LineBuilder<'a> {
    template: &'a str,
    line: String,
    is_complex: bool,
    /// Where a number ends that stands as a word of its own.
    end_of_number: Option<usize>,
    /// The values of `_ty_1` and so on.
    variables: Vec<&'a str>,
}

impl<'a> LineBuilder<'a> {
    pub(in crate::spec) fn of(template: &'a str) -> Self {
        Self { template, line: String::new(), is_complex: false, end_of_number: None, variables: Vec::new() }
    }

    pub(in crate::spec) fn push_code(&mut self, code: &str) {
        // Without quotes, the shell would take the number for a file descriptor.
        if self.end_of_number == Some(self.line.len()) && code.starts_with(['<', '>']) {
            self.line.push_str("''");
        }
        self.is_complex |= COMPLEX_SYNTAX.iter().any(|mark| code.contains(mark));
        self.line.push_str(code);
    }

    /// Whether the template matches `pattern`. Few values need the answer, so most commands never compile the patterns.
    fn has(&self, pattern: &LazyLock<Option<Regex>>) -> bool {
        pattern.as_ref().is_none_or(|regex| regex.is_match(self.template.as_bytes()))
    }

    fn context(&self, is_all_plain: bool) -> ShellContext {
        ShellContext::after(&self.line, !is_all_plain && self.has(&RUNNING_TEXT))
    }

    /// Checks that each of `values` could come next.
    pub(in crate::spec) fn check_values<'v>(
        &self,
        mut values: impl Iterator<Item = &'v str> + Clone,
    ) -> Result<(), &'static str> {
        let context = self.context(values.clone().all(is_plain));
        values.try_for_each(|value| self.check(&context, value))
    }

    /// The error says why the value cannot be text there.
    pub(in crate::spec) fn push_value(&mut self, value: &'a str) -> Result<(), &'static str> {
        let context = self.context(is_plain(value) || value.is_empty());
        self.check(&context, value)?;
        match context {
            // As in `${DATA_{{split}}}`.
            ShellContext::Open { .. } if self.before_name().ends_with("${") => self.line.push_str(value),
            ShellContext::Open { is_simple, is_in_double_quotes } => {
                self.escape_end();
                let is_word = is_simple && is_plain(value) && !self.is_syntax(value);
                if (is_word || is_number(value)) && !self.ends_in_name() {
                    let is_alone = is_simple && !is_in_double_quotes && self.line.ends_with(char::is_whitespace);
                    self.line.push_str(value);
                    self.end_of_number = (is_alone && is_number(value)).then_some(self.line.len());
                } else if self.is_complex {
                    self.push_variable(value);
                } else {
                    let double = if is_in_double_quotes { "\"" } else { "" };
                    self.line.extend([double, "'", &value.replace('\'', r"'\''"), "'", double]);
                }
            }
            ShellContext::Quoted(_) if !self.is_complex => self.line.push_str(&value.replace('\'', r"'\''")),
            ShellContext::Quoted(opener) if !is_plain(value) || opener != "'" => {
                self.line.push('\'');
                self.push_variable(value);
                self.line.push_str(opener);
            }
            _ => self.line.push_str(value),
        }
        Ok(())
    }

    fn check(&self, context: &ShellContext, value: &str) -> Result<(), &'static str> {
        let is_non_secret = is_plain(value) || value.is_empty();
        let line_so_far = || self.line.rsplit('\n').next().unwrap_or_default().trim_start_matches('\t');
        let may_run = ["$(", "${", "`"].iter().any(|code| value.contains(code)) || value.ends_with('$');
        match context {
            ShellContext::Open { .. } if self.before_name().ends_with("${") && !value.chars().all(is_in_name) => {
                Err("it would be part of a variable's name")
            }
            ShellContext::Open { .. } if self.ends_in_name() && self.line.ends_with('_') => {
                Err("it could be part of the variable's name before it; write ${NAME}{{…}} or ${NAME{{…}}}")
            }
            ShellContext::Arithmetic if !is_number(value) => Err("in a sum, only a number is not code"),
            ShellContext::Code if !is_non_secret => {
                Err("another shell reads that place as code; pass it as an argument, or in a variable by env")
            }
            ShellContext::Verbatim(_) if !is_non_secret => {
                Err("the shell expands nothing there, as in a quoted here-document; pass it in a variable by env")
            }
            ShellContext::Verbatim(Some(end))
                if !value.is_empty() && end.starts_with(&[line_so_far(), value].concat()) =>
            {
                Err("it could end the here-document")
            }
            _ if may_run && self.has(&EVALUATING) => {
                Err("the line has sums or subscripts, in which bash could run it; move those to a script")
            }
            _ => Ok(()),
        }
    }

    /// A `$` or a backslash just before a value stands for itself.
    fn escape_end(&mut self) {
        let is_escaped = |text: &str| (text.len() - text.trim_end_matches('\\').len()) % 2 == 1;
        if is_escaped(&self.line) {
            self.line.push('\\');
        } else if self.line.strip_suffix('$').is_some_and(|before| !is_escaped(before) && !before.ends_with('$')) {
            self.line.insert(self.line.len() - 1, '\\');
        }
    }

    /// Whether a plain word could be one of the shell's own here.
    fn is_syntax(&self, value: &str) -> bool {
        RESERVED_WORDS.contains(&value) || (value.starts_with(['-', '=']) && self.line.contains("[["))
    }

    /// Whether the line ends in `$name`, which a value would lengthen.
    fn ends_in_name(&self) -> bool {
        self.before_name().ends_with('$') && self.before_name().len() < self.line.len()
    }

    fn before_name(&self) -> &str {
        self.line.trim_end_matches(is_in_name)
    }

    /// This form is one word, and no pattern, with double quotes around it or without.
    fn push_variable(&mut self, value: &'a str) {
        let known = self.variables.iter().position(|known| *known == value);
        if known.is_none() {
            self.variables.push(value);
        }
        let number = known.map_or(self.variables.len(), |at| at + 1);
        // Writing to a string cannot fail.
        let _ = write!(self.line, r#"${{_ty_{number}+"$_ty_{number}"}}"#);
    }

    pub(in crate::spec) fn finish(self) -> String {
        // An exported function that names one may run in another shell.
        let assign = |(number, value)| format!("export _ty_{number}={}; ", quote(value));
        (1..).zip(self.variables).map(assign).chain([self.line]).collect()
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_number(value: &str) -> bool {
    let digits = value.strip_prefix('-').unwrap_or(value);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}
