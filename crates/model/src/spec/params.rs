//! The names that a job declares for its own placeholders: those of `params`, `sweep`, `search`, `input` and `each`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::check::{MAX_ARGUMENT, MAX_NAME_CHARS, exec_problem, label_problem};
use super::each::SOURCE_JOB;
use super::placeholders::{check_shell_lines, names};
use super::sweep::INDEX;
use super::{FieldErrors, MAX_SWEEP, Param, Placeholders, Spec, Sweep, scalar_text};
use crate::api::MAX_REQUEST;
use crate::{Size, Warning, WarningKind, some_of};

const MAX_DECLARED_NAMES: usize = 256;
const MAX_PLACEHOLDERS: usize = 512;

/// Turns each value into a string. Under `params`, it moves each list to `sweep` and each table to `types`.
pub(super) fn normalise(keys: &mut Map<String, Value>, errors: &mut FieldErrors) {
    move_declarations_to_types(keys, errors);
    let mut lists = Map::new();
    for key in ["params", "sweep"] {
        let Some(Value::Object(table)) = keys.get_mut(key) else { continue };
        table.retain(|name, value| {
            let is_list = value.is_array();
            let problem = match value.as_array_mut() {
                Some(values) => (!values.iter_mut().all(make_text)).then_some("expected a list of texts or numbers"),
                None if key == "sweep" => Some("expected a list of values"),
                None => (!make_text(value)).then_some("expected text or a number"),
            };
            match problem {
                Some(problem) => errors.add(&format!("{key}.{name}"), problem),
                None if is_list && lists.insert(name.clone(), value.take()).is_some() => {
                    errors.add(&format!("{key}.{name}"), "is given twice");
                }
                None => {}
            }
            problem.is_none() && !is_list
        });
    }
    if let Some(Value::Object(ladder)) = keys.get_mut("on_oom") {
        ladder.retain(|name, value| {
            let is_list = value.as_array_mut().is_some_and(|values| values.iter_mut().all(make_text));
            errors.note(&format!("on_oom.{name}"), if is_list { Ok(()) } else { Err("expected a list of values") })
        });
    }
    if !lists.is_empty() && keys.get("sweep").is_none_or(|sweep| sweep.is_object() || sweep.is_null()) {
        keys.insert("sweep".to_owned(), lists.into());
    }
}

fn move_declarations_to_types(keys: &mut Map<String, Value>, errors: &mut FieldErrors) {
    let Some(Value::Object(params)) = keys.get_mut("params") else { return };
    let mut types = Map::new();
    params.retain(|name, value| {
        let Some(mut declaration) = value.as_object_mut().map(std::mem::take) else { return true };
        let default = declaration.remove("default");
        types.insert(name.clone(), json!(Param::read(declaration, &format!("params.{name}"), errors)));
        let Some(default) = default else { return false };
        *value = default;
        true
    });
    if !types.is_empty()
        && let Value::Object(all) = keys.entry("types").or_insert(json!({}))
    {
        all.extend(types);
    }
}

/// Turns a number or boolean into a string. Returns whether `value` is then a string.
fn make_text(value: &mut Value) -> bool {
    if let Some(text) = scalar_text(value) {
        *value = text.into();
    }
    value.is_string()
}

impl Spec {
    /// Warns of declared parameters that the job never uses. That is no error, since a flag may have replaced the
    /// command that used them.
    pub fn unused_params(&self) -> Option<Warning> {
        let used = (!self.types.is_empty()).then(|| Placeholders::used_in(self))?;
        let unused: Vec<_> = self.types.keys().filter(|name| !used.contains(*name)).collect();
        unused.first().map(|_| {
            Warning::new(
                WarningKind::UnusedParam,
                format!("the job's command does not use its parameter {}", some_of(&unused)),
            )
        })
    }
}

/// Checks that each declared name is valid, unique and used, and that the job stays within the limits once it is filled.
pub(super) fn check(spec: &Spec, errors: &mut FieldErrors) {
    // Each name with its key, and with its values if they are known at the submit.
    let examples: Vec<_> = spec.sweep.search.iter().map(|(name, it)| (name, it.examples())).collect();
    let mut declared = Vec::new();
    declared.extend(spec.params.iter().map(|(name, value)| ("params", name, Some(std::slice::from_ref(value)))));
    declared.extend(spec.sweep.axes.iter().map(|(name, values)| ("sweep", name, Some(values.as_slice()))));
    declared.extend(examples.iter().map(|(name, values)| ("search", *name, Some(&**values))));
    declared.extend(spec.input.keys().map(|name| ("input", name, None)));
    declared.extend(spec.sweep.each.keys().map(|name| ("each", name, None)));
    if declared.len().max(spec.types.len()) > MAX_DECLARED_NAMES {
        return errors
            .add("params", format!("at most {MAX_DECLARED_NAMES} names, with those of sweep, search and input"));
    }
    let used = if declared.is_empty() { BTreeSet::new() } else { Placeholders::used_in(spec) };
    let mut taken: BTreeSet<_> = Placeholders::BUILT_IN.into_iter().chain(spec.sweep.array.map(|_| INDEX)).collect();
    taken.extend((!spec.sweep.each.is_empty()).then_some(SOURCE_JOB));
    for set in spec.data.iter().filter(|set| !taken.insert(&set.name.0)) {
        errors.add("data", format!("{{{{{}}}}} has a value already; add the data set under another name", set.name));
    }
    for (key, name, values) in declared {
        let may_be_implied = key == "params" && (name == INDEX || spec.is_source_param(name));
        let is_optional = key != "search" && spec.types.contains_key(name);
        let problem = if !Placeholders::is_name(name) {
            Some("a name has 1 to 64 letters, digits, _, - and ., and does not begin with a dot".to_owned())
        } else if !taken.insert(name) {
            Some(format!("{{{{{name}}}}} has a value already"))
        } else if values.is_some_and(<[_]>::is_empty) {
            Some("has no values".to_owned())
        } else if !used.contains(name) && !is_optional && !may_be_implied {
            Some(never_used(name, &used))
        } else {
            values.into_iter().flatten().find_map(|value| exec_problem(value))
        };
        if let Some(problem) = problem {
            errors.add(&format!("{key}.{name}"), problem);
        }
    }

    check_filled_lengths(spec, errors);
    // This check is costly, so it comes only once the placeholders are known to be within their limit.
    if errors.0.is_empty() && !(spec.params.is_empty() && spec.sweep.axes.is_empty() && examples.is_empty()) {
        check_shell_lines(spec, errors);
    }
    // The server checks the whole size once it knows how many jobs `each` names.
    let size = spec.sweep.size() / spec.sweep.source_count().max(1);
    if size > MAX_SWEEP.into() {
        let key = match &spec.sweep {
            Sweep { trials: Some(_), .. } => "trials",
            Sweep { axes, .. } if axes.is_empty() => "array",
            Sweep { .. } => "sweep",
        };
        errors.add(key, format!("{size} jobs is above the limit of {MAX_SWEEP} in one submit"));
    }
}

/// The error for a name that no text uses. It points to a similar placeholder, if one is `used`.
fn never_used(name: &str, used: &BTreeSet<String>) -> String {
    let mut others = used.iter().filter(|other| !Placeholders::BUILT_IN.contains(&other.as_str()));
    let advice = match others.find(|other| strsim::jaro_winkler(&other.to_lowercase(), name) > 0.8) {
        Some(similar) => format!("it has {{{{{similar}}}}}"),
        None => "write it where the value belongs, without spaces".to_owned(),
    };
    format!("the command never uses {{{{{name}}}}}; {advice}")
}

/// The limits hold for the job as it is run and shown, with the longest value of each name.
fn check_filled_lengths(spec: &Spec, errors: &mut FieldErrors) {
    let single = spec.params.iter().map(|(name, value)| (name.as_str(), std::slice::from_ref(value)));
    let swept = spec.sweep.axes.iter().map(|(name, all)| (name.as_str(), all.as_slice()));
    let examples: Vec<_> = spec.sweep.search.iter().map(|(name, it)| (name.as_str(), it.examples())).collect();
    let values: BTreeMap<_, _> =
        single.chain(swept).chain(examples.iter().map(|(name, all)| (*name, &**all))).collect();
    let longest: BTreeMap<_, _> =
        values.iter().map(|(&name, all)| (name, all.iter().map(String::len).max().unwrap_or(0))).collect();
    let growth = |name: &str| longest.get(name).copied().unwrap_or(0);

    let texts = Placeholders::lengths_and_names(spec);
    let filled = texts.iter().map(|(length, names)| length + names.iter().map(|name| growth(name)).sum::<usize>());
    let is_known = |name: &&String| {
        values.contains_key(name.as_str())
            || spec.has_input_or_data_set(name)
            || Placeholders::BUILT_IN.contains(&name.as_str())
            || *name == INDEX
            || spec.is_source_param(name)
    };
    if texts.iter().flat_map(|(_, names)| names).filter(is_known).count() > MAX_PLACEHOLDERS {
        errors.add("command", format!("at most {MAX_PLACEHOLDERS} placeholders"));
    } else if !values.is_empty()
        && (filled.clone().any(|length| length > MAX_ARGUMENT) || filled.sum::<usize>() as u64 > MAX_REQUEST.0)
    {
        let one = Size(MAX_ARGUMENT as u64 + 1);
        errors.add(
            "params",
            format!("with the values filled in, an argument must be under {one}, and all of them under {MAX_REQUEST}"),
        );
    }

    let in_name: Vec<_> = names(&spec.name)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(|name| values.get(name))
        .copied()
        .flatten()
        .collect();
    let length = spec.name.chars().count() + names(&spec.name).map(growth).sum::<usize>();
    if !in_name.is_empty() && (length > MAX_NAME_CHARS || in_name.iter().any(|value| label_problem(value).is_some())) {
        errors
            .add("name", format!("with the values filled in, it must be one line of 1 to {MAX_NAME_CHARS} characters"));
    }
}
