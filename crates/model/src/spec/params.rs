//! The names that a job declares for its own placeholders: those of `params`, `sweep` and `input`.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::check::unfit_for_exec;
use super::sweep::INDEX;
use super::{FieldErrors, MAX_SWEEP, Placeholders, Spec};

const MAX_NAMES: usize = 256;

/// Makes text of every value, and a sweep of each list under `params`.
pub(super) fn normalise(keys: &mut Map<String, Value>, errors: &mut FieldErrors) {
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
    if !lists.is_empty() && keys.get("sweep").is_none_or(|sweep| sweep.is_object() || sweep.is_null()) {
        keys.insert("sweep".to_owned(), lists.into());
    }
}

fn make_text(value: &mut Value) -> bool {
    if value.is_number() || value.is_boolean() {
        *value = value.to_string().into();
    }
    value.is_string()
}

pub(super) fn check(spec: &Spec, errors: &mut FieldErrors) {
    let declared: Vec<_> =
        (spec.params.iter().map(|(name, value)| ("params", name, Some(std::slice::from_ref(value)))))
            .chain(spec.sweep.axes.iter().map(|(name, values)| ("sweep", name, Some(values.as_slice()))))
            .chain(spec.input.keys().map(|name| ("input", name, None)))
            .collect();
    if declared.len() > MAX_NAMES {
        return errors.add("params", format!("at most {MAX_NAMES} names, with those of sweep and input"));
    }
    let used = if declared.is_empty() { BTreeSet::new() } else { Placeholders::used_in(spec) };
    let mut taken: BTreeSet<_> = Placeholders::BUILT_IN.into_iter().chain(spec.sweep.array.map(|_| INDEX)).collect();
    for (key, name, values) in declared {
        let problem = if !Placeholders::is_name(name) {
            Some("a name has 1 to 64 letters, digits, _, - and ., and does not begin with a dot".to_owned())
        } else if !taken.insert(name) {
            Some(format!("{{{{{name}}}}} has a value already"))
        } else if values.is_some_and(<[_]>::is_empty) {
            Some("has no values".to_owned())
        } else if !used.contains(name) && (key, name.as_str()) != ("params", INDEX) {
            let others: Vec<_> = used.iter().filter(|it| !Placeholders::BUILT_IN.contains(&it.as_str())).collect();
            let nearest = others.iter().find(|other| strsim::jaro_winkler(&other.to_lowercase(), name) > 0.8);
            let advice =
                nearest.map_or("write it where the value belongs".to_owned(), |it| format!("it has {{{{{it}}}}}"));
            Some(format!("the command never uses {{{{{name}}}}}; {advice}"))
        } else {
            values.into_iter().flatten().find_map(|value| unfit_for_exec(value))
        };
        problem.into_iter().for_each(|problem| errors.add(&format!("{key}.{name}"), problem));
    }

    let size = spec.sweep.size();
    if size > MAX_SWEEP.into() {
        let key = if spec.sweep.axes.is_empty() { "array" } else { "sweep" };
        errors.add(key, format!("{size} jobs is above the limit of {MAX_SWEEP} in one submit"));
    }
}
