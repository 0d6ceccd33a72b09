//! The one boundary between what a job has, and what is shown of it.
//!
//! The store and the agents hold true values. Answers, pages, manifests, notifications and trackers are made of
//! [`Redacted`] ones, which only a [`Redactor`] makes. A secret is recognised only while it is whole, so whoever
//! shortens a text calls [`Redactor::hide`] first.

mod finder;
pub(crate) mod keys;
mod names;
mod records;
mod scan;
#[cfg(test)]
mod tests;
mod truncate;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::spec::{Origin, ParamType, Placeholders, Program, Spec, Table, placeholder_names};
use crate::sync::Assignment;
use finder::SecretFinder;
use names::SecretRule;
use scan::{SecretMatch, SecretMatches, is_placeholder};

/// What stands in a secret's place.
pub const HIDDEN: &str = "<hidden>";
/// A shorter secret is hidden only where it was given, since it would be found in every other word.
const MIN_SEARCHED_LENGTH: usize = 6;
const MIN_DECLARED_LENGTH: usize = finder::MIN_SECRET_LENGTH;
/// A line of a longer secret, such as a private key, is a secret by itself from this length on.
const MIN_SECRET_LINE: usize = 16;
/// What Python's `quote_plus` encodes.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b'-').remove(b'~');

/// A value that has been through a [`Redactor`], here or on the server that sent it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Redacted<T>(T);

/// What may hold a secret.
pub trait Redact {
    fn redact(&mut self, redactor: &Redactor);
}

/// Knows the secrets of one submit. The default knows none, and hides only those that a text itself gives away.
#[derive(Clone, Default, PartialEq)]
pub struct Redactor {
    secrets: Arc<Secrets>,
    is_for_others: bool,
}

#[derive(Default, PartialEq)]
struct Secrets {
    /// The secrets while they are being collected. Then they move to `finder`.
    values: BTreeSet<String>,
    finder: SecretFinder,
    /// The types of the parameters that have one.
    kinds: BTreeMap<String, ParamType>,
    /// For the parameters that stand where a secret belongs, as in `--hf_token {{t}}`.
    rules_by_position: BTreeMap<String, SecretRule>,
}

/// The secrets among the variables that a job inherits. Many submits share them.
#[derive(Clone, Default)]
pub struct Inherited(BTreeSet<String>);

impl Inherited {
    pub fn of(origin: Option<&Origin>) -> Self {
        let mut secrets = Secrets::default();
        if let Some(origin) = origin {
            secrets.learn_variables(&origin.env);
        }
        Self(secrets.values)
    }
}

impl Redactor {
    /// A redactor for a job, or for all jobs of a sweep.
    pub fn new(spec: &Spec, Inherited(values): Inherited) -> Self {
        let mut secrets = Secrets { values, ..Secrets::default() };
        secrets.learn_spec(spec);
        secrets.finder = SecretFinder::new(std::mem::take(&mut secrets.values));
        Self { secrets: secrets.into(), is_for_others: false }
    }

    /// A redactor for a text that belongs to no job. It knows the secrets among these variables.
    pub fn of_variables(variables: &Table) -> Self {
        let mut secrets = Secrets::default();
        secrets.learn_variables(variables);
        secrets.finder = SecretFinder::new(std::mem::take(&mut secrets.values));
        Self { secrets: secrets.into(), is_for_others: false }
    }

    /// A redactor for the job of an attempt, on its node.
    pub fn of(assignment: &Assignment) -> Self {
        Self::new(&assignment.spec, Inherited::of(assignment.origin.as_ref()))
    }

    /// For a reader who may not see the job's log: it also withholds the variables, and any words from the log.
    #[must_use]
    pub fn for_others(self) -> Self {
        Self { is_for_others: true, ..self }
    }

    /// The approximate memory in use, in bytes.
    pub fn memory(&self) -> usize {
        self.secrets.finder.memory()
    }

    pub fn redact<T: Redact>(&self, mut value: T) -> Redacted<T> {
        value.redact(self);
        Redacted(value)
    }

    pub fn redact_each<T: Redact>(&self, values: impl IntoIterator<Item = T>) -> Vec<Redacted<T>> {
        values.into_iter().map(|value| self.redact(value)).collect()
    }

    /// A job's name. A parameter is hidden before it is filled in.
    pub fn name(&self, spec: Spec) -> Redacted<String> {
        self.redact(Placeholders::default().show(self.redact(spec).0).name)
    }

    /// The values of some parameters.
    pub fn params(&self, mut params: Table) -> Redacted<Table> {
        keys::parameters(&mut params, self);
        Redacted(params)
    }

    /// `text` without its secrets.
    pub fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.hide_with(text, scan::in_text(text))
    }

    /// As [`Self::hide`], for the value of a parameter.
    pub fn hide_param<'a>(&self, name: &str, value: &'a str) -> Cow<'a, str> {
        self.hide_with(value, self.secrets.in_param(name, value))
    }

    /// As [`Self::hide`], for a line that a tool may have cut short in the middle of a secret.
    fn hide_quotation(&self, line: &mut String) {
        line.redact(self);
        let kept = line.trim_end_matches(['…', '.']);
        let mut starts = kept.char_indices().map(|(at, _)| at).take_while(|at| kept.len() - at >= MIN_SEARCHED_LENGTH);
        if let Some(at) = starts.find(|&at| self.secrets.finder.begins_a_secret(&kept[at..])) {
            line.replace_range(at..kept.len(), HIDDEN);
        }
    }

    /// Hides the secrets that it knows, and those that were `found` in `text`.
    fn hide_with<'a>(&self, text: &'a str, found: SecretMatches) -> Cow<'a, str> {
        // A placeholder is no secret. Its value is, and is hidden before it is filled in.
        let mut found: Vec<_> =
            found.into_iter().map(|it| it.range).filter(|range| !is_placeholder(&text[range.clone()])).collect();
        found.extend(self.secrets.finder.find_all(text));
        if found.is_empty() {
            return text.into();
        }
        found.sort_by_key(|range| range.start);
        let mut shown = String::new();
        let mut done = 0;
        for range in found {
            if range.start >= done {
                shown.extend([&text[done..range.start], HIDDEN]);
            }
            done = done.max(range.end);
        }
        (shown + &text[done..]).into()
    }
}

impl Secrets {
    fn learn_spec(&mut self, spec: &Spec) {
        let (command, shell) = match &spec.program {
            Program::Command(argv) => (argv.as_slice(), None),
            Program::Shell(line) => (Default::default(), Some(line)),
        };
        let backend_options = spec.backend_options().map(|(_, options)| options);
        for argv in [command, &spec.resume_arg].into_iter().chain(backend_options) {
            for (argument, found) in argv.iter().zip(scan::in_arguments(argv)) {
                self.learn(argument, found);
            }
        }
        for text in shell.into_iter().chain(&spec.setup).chain(&spec.wait_for).chain(&spec.repo).chain([&spec.name]) {
            self.learn(text, scan::in_text(text));
        }
        for (name, value) in &spec.tag {
            self.learn(value, scan::in_value(SecretRule::for_name(name), value));
        }
        self.learn_variables(&spec.env);
        self.learn_params(spec);
    }

    fn learn_variables(&mut self, variables: &Table) {
        // An exported function of bash is code, whose local variables may have any name.
        for (name, value) in variables.iter().filter(|(name, _)| !name.starts_with("BASH_FUNC_")) {
            let rule = SecretRule::for_variable(name);
            self.learn(value, scan::in_value(rule, value));
            // No shell expands a variable's value.
            let bare = value.strip_prefix('$').filter(|bare| !bare.starts_with(['{', '(']));
            if bare.zip(rule).is_some_and(|(bare, rule)| rule.is_secret(bare)) {
                self.remember(value, MIN_SEARCHED_LENGTH);
            }
        }
    }

    /// Must come last, when it is known which placeholders stand where a secret belongs.
    fn learn_params(&mut self, spec: &Spec) {
        self.kinds = spec.types.iter().map(|(name, param)| (name.clone(), param.kind)).collect();
        let on_oom = spec.on_oom.iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
        for (name, value) in spec.params.iter().chain(spec.sweep.listed_values()).chain(on_oom) {
            if self.kinds.get(name) == Some(&ParamType::Secret) {
                self.remember(value, MIN_DECLARED_LENGTH);
            }
            self.learn(value, self.in_param(name, value));
        }
    }

    fn in_param(&self, name: &str, value: &str) -> SecretMatches {
        let kind = self.kinds.get(name).copied().unwrap_or_default();
        let by_name = SecretRule::for_name(name).filter(|_| kind == ParamType::String);
        let mut found = scan::in_value(by_name.max(self.rules_by_position.get(name).copied()), value);
        if kind == ParamType::Secret && !value.is_empty() {
            found.push(SecretMatch { range: 0..value.len(), rule: SecretRule::Password });
        }
        found
    }

    fn learn(&mut self, text: &str, found: SecretMatches) {
        for SecretMatch { range, rule } in found {
            let secret = &text[range];
            for name in placeholder_names(secret) {
                let known = self.rules_by_position.entry(name.to_owned()).or_insert(rule);
                *known = rule.max(*known);
            }
            if !is_placeholder(secret) {
                self.remember(secret, MIN_SEARCHED_LENGTH);
            }
        }
    }

    /// Adds a secret, with the other forms in which a job may print it.
    fn remember(&mut self, secret: &str, min_length: usize) {
        let decoded = percent_encoding::percent_decode_str(secret).decode_utf8_lossy();
        let encoded = percent_encoding::utf8_percent_encode(secret, ENCODED).to_string();
        let unquoted = secret.replace(r"'\''", "'").replace(r"\ ", " ");
        // As Python's `repr` gives it, and as the name of a metric does.
        let escaped = secret.replace('\\', r"\\");
        let small = secret.to_lowercase();
        let forms = [secret, &decoded, &encoded, &unquoted, &escaped, &small];
        let whole =
            forms.into_iter().map(str::trim).filter(|form| form.len() >= min_length && secret.len() >= min_length);
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_SECRET_LINE);
        self.values.extend(whole.chain(lines).map(str::to_owned));
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

impl<T> Redacted<T> {
    pub fn into_inner(self) -> T {
        self.0
    }

    /// Mutable access, only for removing text. It is private so that no other module can put a secret back in.
    fn for_truncation(&mut self) -> &mut T {
        &mut self.0
    }
}

impl Redacted<Spec> {
    pub fn params(&self) -> Redacted<Table> {
        Redacted(self.params.clone())
    }

    pub fn tags(&self) -> Redacted<Table> {
        Redacted(self.tag.clone())
    }
}

impl<T> Deref for Redacted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: fmt::Display> fmt::Display for Redacted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// On the wire it is a `T`.
impl<T: JsonSchema> JsonSchema for Redacted<T> {
    fn inline_schema() -> bool {
        T::inline_schema()
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        T::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}
