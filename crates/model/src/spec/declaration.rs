//! The declaration of a parameter, and checking values against it.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use super::errors::without_rust_types;
use super::placeholders::names;
use super::{Distribution, FieldErrors, Program, Spec, metric_pattern, unknown_key};
use crate::redact::{HIDDEN, Redactor};

/// The largest whole number that every JSON reader keeps exactly.
const MAX_EXACT: f64 = 9e15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ParamType {
    #[default]
    String,
    Int,
    Float,
    Bool,
    Choice,
    File,
    Dir,
    Secret,
}

/// The declaration of a parameter. Its default is among the job's values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Param {
    #[serde(rename = "type")]
    pub kind: ParamType,
    #[serde(skip_serializing_if = "Option::is_none", alias = "description")]
    pub help: Option<String>,
    /// A regex that must be found in the value, or in the part of it after `under`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Number>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub of: Vec<Value>,
    /// What a true `bool` is written as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
    /// The folder that a path must really be in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under: Option<String>,
    /// A glob that something in a `dir` must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contains: Option<String>,
}

impl Param {
    const KEYS: [&str; 11] =
        ["type", "default", "help", "description", "pattern", "min", "max", "of", "flag", "under", "contains"];

    /// The declaration that a plain value implies. True and false are a choice, since to drop `amp=false` would turn it
    /// on.
    pub fn like(value: &Value) -> Self {
        let kind = match value {
            Value::Bool(_) => {
                return Self { kind: ParamType::Choice, of: vec![true.into(), false.into()], ..Self::default() };
            }
            Value::Number(number) if number.is_f64() => ParamType::Float,
            Value::Number(_) => ParamType::Int,
            _ => ParamType::String,
        };
        Self { kind, ..Self::default() }
    }

    /// Reads the table at `field`, one key at a time so that every bad one is named.
    pub(super) fn read(mut keys: Map<String, Value>, field: &str, errors: &mut FieldErrors) -> Self {
        let earlier_errors = errors.0.len();
        if !keys.contains_key("type") {
            errors.add(field, "needs a type: string, int, float, bool, choice, file, dir or secret");
        }
        keys.retain(|key, value| {
            let alone = Value::from_iter([("type", "string".into()), (key.as_str(), value.clone())]);
            let problem = match Self::deserialize(alone) {
                _ if !Self::KEYS.contains(&key.as_str()) => Some(unknown_key(key, &Self::KEYS)),
                Err(_) if key == "type" => {
                    Some("expected string, int, float, bool, choice, file, dir or secret".to_owned())
                }
                result => result.err().map(|error| without_rust_types(&error)),
            };
            errors.note(&format!("{field}.{key}"), problem.map_or(Ok(()), Err))
        });
        let param = Self::deserialize(keys).map_err(|error| without_rust_types(&error));
        if errors.0.len() == earlier_errors {
            match &param {
                Ok(param) => param.check(field, errors),
                Err(problem) => errors.add(field, problem),
            }
        }
        param.unwrap_or_default()
    }

    pub(super) fn check(&self, field: &str, errors: &mut FieldErrors) {
        let mut refuse = |key: &str, problem: &str| errors.add(&format!("{field}.{key}"), problem);
        let is_number = matches!(self.kind, ParamType::Int | ParamType::Float);
        let is_text = matches!(self.kind, ParamType::String | ParamType::Secret);
        let uses = [
            ("pattern", self.pattern.is_some(), is_text || self.is_path(), "a string, secret, file or dir"),
            ("min", self.min.is_some(), is_number, "an int or float"),
            ("max", self.max.is_some(), is_number, "an int or float"),
            ("of", !self.of.is_empty(), self.kind == ParamType::Choice, "a choice"),
            ("flag", self.flag.is_some(), self.kind == ParamType::Bool, "a bool"),
            ("under", self.under.is_some(), self.is_path(), "a file or dir"),
            ("contains", self.contains.is_some(), self.kind == ParamType::Dir, "a dir"),
        ];
        for (key, .., kinds) in uses.into_iter().filter(|&(_, is_given, applies, _)| is_given && !applies) {
            refuse(key, &format!("is only for {kinds}"));
        }
        if let Some(Err(problem)) = self.pattern.as_deref().map(metric_pattern) {
            refuse("pattern", &problem);
        }
        if self.bounds().0 > self.bounds().1 {
            refuse("max", "is below min");
        }
        if self.kind == ParamType::Choice && (self.of.is_empty() || self.of.iter().any(|it| scalar_text(it).is_none()))
        {
            refuse("of", "expected a list of the texts or numbers to choose from");
        }
        if self.flag.as_ref().is_some_and(|flag| flag.is_empty() || flag.contains('\0')) {
            refuse("flag", "expected an argument like \"--amp\"");
        }
        if self.under.as_ref().is_some_and(|under| !under.starts_with('/')) {
            refuse("under", "must begin with / or ~/");
        }
        if let Some(Err(error)) = self.contains.as_deref().map(glob::Pattern::new) {
            refuse("contains", &format!("is a bad glob: {}", error.msg));
        }
    }

    pub fn is_path(&self) -> bool {
        matches!(self.kind, ParamType::File | ParamType::Dir)
    }

    /// Checks a value, and returns it as the job gets it. Only the job's host can tell whether a path exists, and where
    /// it really leads.
    pub fn accept(&self, name: &str, value: &str) -> Result<String, String> {
        let help = self.help.as_ref().map(|help| format!(" ({help})")).unwrap_or_default();
        let refusal = || {
            let shown = if self.kind == ParamType::Secret {
                HIDDEN.into()
            } else {
                Redactor::default().hide_param(name, value)
            };
            format!("expected {}{help}, and got {:?}", self.expectation(), format!("{shown:.80}"))
        };
        let (min, max) = self.bounds();
        let number = value.trim().parse::<f64>().ok().filter(|it| it.is_finite() && (min..=max).contains(it));
        let fits = |text: &str| {
            self.pattern
                .as_deref()
                .is_none_or(|it| metric_pattern(it).is_ok_and(|regex| regex.is_match(text.as_bytes())))
        };
        let accepted = match self.kind {
            ParamType::String | ParamType::Secret => fits(value).then(|| value.to_owned()),
            ParamType::Int => number.and_then(|number| {
                let whole = value.trim().parse::<i128>().ok().map(|it| it.to_string());
                whole.or_else(|| (number.fract() == 0.0 && number.abs() < MAX_EXACT).then(|| number.to_string()))
            }),
            ParamType::Float => number.map(|_| value.trim().to_owned()),
            ParamType::Bool => Some(value.to_lowercase()).filter(|it| it.parse::<bool>().is_ok()),
            ParamType::Choice => self.choices().find(|it| it == value || number.is_some_and(|n| it.parse() == Ok(n))),
            ParamType::File | ParamType::Dir if value.is_empty() => None,
            ParamType::File | ParamType::Dir => match self.under.as_ref().map(|under| without_dots(under.as_ref())) {
                Some(under) => {
                    let path = without_dots(&under.join(value));
                    let inside = path.strip_prefix(under).ok().and_then(Path::to_str);
                    inside.filter(|inside| fits(inside)).and(path.to_str()).map(str::to_owned)
                }
                None => fits(value).then(|| value.to_owned()),
            },
        };
        accepted.ok_or_else(refusal)
    }

    /// As [`Self::accept`], for every value that a search may draw.
    fn accept_all(&self, name: &str, distribution: &mut Distribution) -> Result<(), String> {
        if let Distribution::Range(range) = distribution {
            let takes_all_between = match self.kind {
                ParamType::Float => true,
                ParamType::Int => range.is_whole,
                ParamType::String => self.pattern.is_none(),
                ParamType::Bool | ParamType::Choice | ParamType::File | ParamType::Dir | ParamType::Secret => false,
            };
            if !takes_all_between {
                return Err(format!("expected {}, and {distribution} draws other values", self.expectation()));
            }
            return distribution.examples().iter().try_for_each(|end| self.accept(name, end).map(drop));
        }
        for value in distribution.choices_mut() {
            *value = self.accept(name, value)?;
        }
        Ok(())
    }

    /// Describes the values that are accepted, like `a whole number from 1 to 9`.
    pub fn expectation(&self) -> String {
        let noun = match self.kind {
            ParamType::String => "text",
            ParamType::Secret => "a secret",
            ParamType::Int => "a whole number",
            ParamType::Float => "a number",
            ParamType::Bool => "true or false",
            ParamType::Choice => return format!("one of {}", self.choices().collect::<Vec<_>>().join(", ")),
            ParamType::File => "a file",
            ParamType::Dir => "a folder",
        };
        let range = match (&self.min, &self.max) {
            (Some(min), Some(max)) => Some(format!(" from {min} to {max}")),
            (Some(min), None) => Some(format!(" of at least {min}")),
            (None, max) => max.as_ref().map(|max| format!(" of at most {max}")),
        };
        let under = self.under.as_ref().map(|under| format!(" under {under}"));
        let pattern = self.pattern.as_ref().map(|pattern| format!(" that matches {pattern}"));
        [Some(noun.to_owned()), range, under, pattern].into_iter().flatten().collect()
    }

    fn choices(&self) -> impl Iterator<Item = String> {
        self.of.iter().filter_map(scalar_text)
    }

    fn bounds(&self) -> (f64, f64) {
        let bound = |number: &Option<Number>, none| number.as_ref().and_then(Number::as_f64).unwrap_or(none);
        (bound(&self.min, f64::NEG_INFINITY), bound(&self.max, f64::INFINITY))
    }
}

/// Formats a string, number or boolean as a command gets it.
pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Resolves each `..` in `path`, without looking at the filesystem.
pub fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
        plain
    })
}

/// Checks each value against its declaration, and puts it in the form that the job gets.
pub(super) fn enforce(spec: &mut Spec, errors: &mut FieldErrors) {
    for (name, param) in &spec.types {
        if spec.sweep.search.contains_key(name) {
            let distribution = std::sync::Arc::make_mut(&mut spec.sweep.search).get_mut(name);
            errors.note(&format!("search.{name}"), distribution.map_or(Ok(()), |it| param.accept_all(name, it)));
            continue;
        }
        let axis = spec.sweep.axes.contains_key(name).then(|| std::sync::Arc::make_mut(&mut spec.sweep.axes));
        let (key, values) = match (spec.params.get_mut(name), axis.and_then(|axes| axes.get_mut(name))) {
            (Some(value), _) => ("params", std::slice::from_mut(value)),
            (None, Some(values)) => ("sweep", values.as_mut_slice()),
            (None, None) => {
                errors.add(&format!("params.{name}"), format!("is required: {}", param.expectation()));
                continue;
            }
        };
        for value in values {
            match param.accept(name, value) {
                Ok(accepted) => *value = accepted,
                Err(problem) => {
                    errors.add(&format!("{key}.{name}"), problem);
                    break;
                }
            }
        }
    }
    let is_bool = |name: &str| spec.types.get(name).is_some_and(|param| param.kind == ParamType::Bool);
    if matches!(&spec.program, Program::Command(argv) if argv.iter().take(1).flat_map(|it| names(it)).any(is_bool)) {
        errors.add("command", "a bool cannot be in the program's name, since false would drop it");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(declaration: Value) -> Result<Param, FieldErrors> {
        let mut errors = FieldErrors::default();
        let param = Param::read(serde_json::from_value(declaration).unwrap(), "p", &mut errors);
        errors.or(param)
    }

    #[test]
    fn keys_that_are_valid_only_one_by_one_do_not_lift_the_limits() {
        assert!(read(json!({"type": "file", "under": "/s", "help": "a", "description": "b"})).is_err());
    }

    #[test]
    fn a_value_is_held_to_its_declaration() {
        let cases = [
            (json!({"type": "int", "min": 1}), "1e3=1000|+7=7|4.0=4", "0|1.5|x||true|1e300"),
            (json!({"type": "float", "max": 1}), "1e-4=1e-4|-2=-2", "1.1|nan|-inf|0,5"),
            (json!({"type": "bool"}), "True=true|false=false", "no|1|"),
            (json!({"type": "choice", "of": ["a", 8, 1e-4]}), "a=a|8.0=8|1e-4=0.0001", "A|9"),
            (json!({"type": "string", "pattern": "^[a-z]+$"}), "ab=ab", "ab\n|a\nb|"),
            (json!({"type": "file", "under": "/s", "pattern": "^u/"}), "u/a=/s/u/a|/s/u/a=/s/u/a", "u/../v/a"),
            (json!({"type": "dir", "under": "/s/i/"}), "a=/s/i/a|/s/i/a/../b/=/s/i/b", "..|/s/i/../x|/s/i2|a/../../x|"),
        ];
        for (declaration, good, bad) in cases {
            let param = read(declaration).unwrap();
            for (given, taken) in good.split('|').map(|pair| pair.split_once('=').unwrap()) {
                assert_eq!(param.accept("p", given).as_deref(), Ok(taken));
            }
            for value in bad.split('|') {
                assert!(param.accept("p", value).is_err(), "{value:?}");
            }
        }
    }

    #[test]
    fn a_mistake_in_a_declaration_is_named() {
        let cases = [
            (json!({"min": 1}), "p"),
            (json!({"type": "integer"}), "p.type"),
            (json!({"type": "int", "minimum": 1}), "p.minimum"),
            (json!({"type": "int", "min": 2, "max": 1}), "p.max"),
            (json!({"type": "string", "under": "/x"}), "p.under"),
            (json!({"type": "dir", "under": "x"}), "p.under"),
            (json!({"type": "string", "pattern": "("}), "p.pattern"),
            (json!({"type": "choice"}), "p.of"),
        ];
        for (declaration, field) in cases {
            let errors = read(declaration).unwrap_err();
            assert!(errors.0.keys().eq([field]), "{errors}");
        }
    }
}
