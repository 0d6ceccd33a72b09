//! `on_oom`: the values that a job steps down to when it runs out of GPU memory.
//!
//! The n-th values of all names form one *rung*. A job's place on the ladder follows from its `params` alone, so each
//! job of a sweep, and a rerun, goes on from its own values.

use serde::{Deserialize, Serialize};

use super::check::label_problem;
use super::{FieldErrors, Spec, Table, declaration, params};

const MAX_NAMES: usize = 8;
const MAX_RUNGS: usize = 16;

/// Where on its ladder an attempt runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rung {
    pub values: Table,
    /// The values to try next. There are none at the end of the ladder.
    pub next: Table,
}

impl Spec {
    /// Returns `None` for a job without `on_oom`.
    pub fn rung(&self) -> Option<Rung> {
        if self.on_oom.is_empty() {
            return None;
        }
        let values = self.ladder_values();
        let next = match self.find_rung(&values) {
            Some(index) => index + 1,
            None => self.first_rung_below(&values).unwrap_or(0),
        };
        Some(Rung { values, next: self.rung_at(next) })
    }

    /// The job's own values of the names in `on_oom`.
    pub fn ladder_values(&self) -> Table {
        self.on_oom.keys().filter_map(|name| Some((name.clone(), self.params.get(name)?.clone()))).collect()
    }

    fn rung_count(&self) -> usize {
        self.on_oom.values().next().map_or(0, Vec::len)
    }

    fn rung_at(&self, index: usize) -> Table {
        self.on_oom.iter().filter_map(|(name, values)| Some((name.clone(), values.get(index)?.clone()))).collect()
    }

    /// Returns the last rung that has all of `values`, so that equal rungs cannot make a loop.
    fn find_rung(&self, values: &Table) -> Option<usize> {
        (0..self.rung_count()).rfind(|&index| {
            values.iter().all(|(name, value)| self.on_oom.get(name).and_then(|all| all.get(index)) == Some(value))
        })
    }

    /// Places values that are not on the ladder by a name whose numbers fall, as a batch size does.
    fn first_rung_below(&self, values: &Table) -> Option<usize> {
        self.on_oom.iter().find_map(|(name, all)| {
            let own: f64 = values.get(name)?.parse().ok()?;
            let numbers: Vec<f64> = all.iter().map(|value| value.parse().ok()).collect::<Option<_>>()?;
            let is_falling = numbers.is_sorted_by(|a, b| a >= b) && numbers.first() > numbers.last();
            is_falling.then(|| numbers.partition_point(|&number| number >= own))
        })
    }
}

/// Checks the shape of the ladder, and gives each of its names that has no value yet the one to begin with.
pub(super) fn fill_first_values(spec: &mut Spec, errors: &mut FieldErrors) {
    let rungs = spec.rung_count();
    if spec.on_oom.len() > MAX_NAMES {
        return errors.add("on_oom", format!("at most {MAX_NAMES} names"));
    }
    let is_swept = |name: &String| spec.sweep.axes.contains_key(name) || spec.sweep.search.contains_key(name);
    let given = spec.ladder_values();
    let first = match () {
        () if spec.on_oom.keys().any(is_swept) => None,
        () if given.is_empty() => Some(0),
        () => spec.find_rung(&given),
    };
    let mut missing = Table::new();
    for (name, values) in &spec.on_oom {
        let has_value = given.contains_key(name) || is_swept(name);
        let problem = if !(1..=MAX_RUNGS).contains(&values.len()) {
            Some(format!("expected 1 to {MAX_RUNGS} values"))
        } else if values.len() != rungs {
            Some("the names step down together, so each needs as many values as the others".to_owned())
        } else if let Some(problem) = values.iter().find_map(|value| label_problem(value)) {
            Some(format!("each value {problem}"))
        } else if values.iter().any(|value| value.contains('=')) && !values[0].contains('=') {
            Some("each name needs a flag of its own, as in --on-oom bs=16,8 --on-oom accum=1,2".to_owned())
        } else if has_value {
            None
        } else if let Some(first) = first.filter(|_| rungs > 1) {
            missing.insert(name.clone(), values[first].clone());
            None
        } else {
            Some(format!("it has no value to begin with; give one, as with --set {name}=…"))
        };
        errors.note(&format!("on_oom.{name}"), problem.map_or(Ok(()), Err));
    }
    spec.params.extend(missing);
}

/// Holds each rung to the checks of the job's own values, and puts it in the form that the job gets.
pub(super) fn check_rungs(spec: &mut Spec, errors: &mut FieldErrors) {
    for index in 0..spec.rung_count() {
        let mut stepped = spec.member(0);
        stepped.params.extend(spec.rung_at(index));
        let mut found = FieldErrors::default();
        declaration::enforce(&mut stepped, &mut found);
        params::check(&stepped, &mut found);
        for (name, values) in &mut spec.on_oom {
            if let Some(problem) = found.0.get(&format!("params.{name}")) {
                errors.add(&format!("on_oom.{name}"), problem);
            } else if let Some(accepted) = stepped.params.get(name) {
                values[index].clone_from(accepted);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::Draft;
    use super::*;

    fn resolve(mut keys: Value) -> Result<Spec, String> {
        keys["command"] = json!(["train", "{{bs}}", "{{accum}}"]);
        let mut errors = FieldErrors::default();
        let spec = Draft::read(serde_json::from_value(keys).unwrap(), &mut errors).resolve_with(&mut errors);
        errors.or(spec).map_err(|errors| errors.to_string())
    }

    /// Returns the values that run one after the other, as `bs/accum`.
    fn descent(params: &Value) -> String {
        let mut spec = resolve(json!({"on_oom": {"bs": [16, 8, 4], "accum": [1, 2, 4]}, "params": params})).unwrap();
        let mut tried = Vec::new();
        loop {
            let Rung { values, next } = spec.rung().unwrap();
            tried.push(format!("{}/{}", values["bs"], values["accum"]));
            if next.is_empty() {
                return tried.join(" ");
            }
            spec.params.extend(next);
        }
    }

    #[test]
    fn a_job_steps_down_from_its_own_values() {
        assert_eq!(descent(&json!({})), "16/1 8/2 4/4");
        assert_eq!(descent(&json!({"bs": 8})), "8/2 4/4");
        assert_eq!(descent(&json!({"bs": 32, "accum": 1})), "32/1 16/1 8/2 4/4");
        assert_eq!(descent(&json!({"bs": 12, "accum": 1})), "12/1 8/2 4/4");
        assert_eq!(descent(&json!({"bs": 2, "accum": 8})), "2/8");
        assert_eq!(descent(&json!({"bs": "auto", "accum": 1})), "auto/1 16/1 8/2 4/4");
    }

    #[test]
    fn a_faulty_ladder_is_refused_at_the_submit() {
        let declared = json!({"accum": 1, "bs": {"type": "int", "min": 8, "default": 16}});
        for (keys, problem) in [
            (json!({"on_oom": {"bs": [16, 8], "accum": [1]}}), "as many values"),
            (json!({"on_oom": {"bs": [16, 8], "accum": [1, 2]}, "params": {"bs": 32}}), "--set accum="),
            (json!({"on_oom": {"bs": []}, "params": {"accum": 1}}), "1 to 16 values"),
            (json!({"on_oom": {"bs": [8, 4], "accum": [1, 2], "lr": [2, 1]}}), "never uses {{lr}}"),
            (json!({"on_oom": {"bs": [8, 4]}, "params": declared}), "on_oom.bs: expected a whole number of at least 8"),
            (json!({"on_oom": {"bs": [16, 8, "accum=1", 2]}}), "a flag of its own"),
            (json!({"on_oom": {"bs": 8}}), "expected a list"),
        ] {
            let refusal = resolve(keys).unwrap_err();
            assert!(refusal.contains(problem), "{refusal}");
        }
    }
}
