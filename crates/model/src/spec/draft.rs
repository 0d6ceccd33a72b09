//! Reading a [`Draft`] from the keys of a request, a job file or a config table.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::errors::without_rust_types;
use super::{Distribution, Draft, FieldErrors, Track, params, scalar_text, sweep, unknown_key};

impl Draft {
    /// Reads the keys of a request or a config table, one at a time so that every bad one is named. The draft holds
    /// the good ones.
    pub fn read(mut keys: Map<String, Value>, errors: &mut FieldErrors) -> Self {
        params::normalise(&mut keys, errors);
        if let Some(one @ (Value::Number(_) | Value::String(_))) = keys.get_mut("after") {
            *one = vec![one.take()].into();
        }
        if let Some(Value::String(text)) = keys.get("track") {
            keys.insert("track".to_owned(), Track::split(text).into());
        }
        if let Some(step @ Value::Number(_)) = keys.get_mut("early_stop_after") {
            *step = step.to_string().into();
        }
        if let Some(Value::Object(table)) = keys.get_mut("search") {
            errors.within("search", |errors| read_distributions(table, errors));
        }
        keys.retain(|_, value| !value.is_null());
        for key in ["env", "tag"] {
            if let Some(Value::Object(table)) = keys.get_mut(key) {
                errors.within(key, |errors| make_values_text(table, errors));
            }
        }
        keys.retain(|key, value| errors.note(key, check_type(key, value)));
        Self::deserialize(keys).unwrap_or_default()
    }

    pub fn is_sweep(&self) -> bool {
        !self.sweep.is_empty() || self.array.is_some() || !self.search.is_empty() || !self.each.is_empty()
    }

    /// Each value of a placeholder that is spelled out, with its name.
    pub fn values_mut(&mut self) -> impl Iterator<Item = (&String, &mut String)> {
        self.params.iter_mut().chain(sweep::listed_values_mut(&mut self.sweep, &mut self.search))
    }
}

/// Checks each distribution by itself, so that a bad one is named. A list is a choice.
fn read_distributions(table: &mut Map<String, Value>, errors: &mut FieldErrors) {
    table.retain(|name, value| {
        if let Some(choices) = value.as_array().and_then(|list| list.iter().map(scalar_text).collect()) {
            return errors.note(name, Distribution::choice(choices).map(|choice| *value = choice.to_string().into()));
        }
        errors.note(name, Distribution::deserialize(&*value).map(drop).map_err(|error| without_rust_types(&error)))
    });
}

/// Checks that `key` exists, and that `value` has its type.
fn check_type(key: &str, value: &Value) -> Result<(), String> {
    match key {
        "command" if value.is_string() => Err("a line goes under shell; here, expected a list of strings".to_owned()),
        "track" if value.is_object() => Err("expected a list like [\"mlflow\", \"wandb,project=P\"]".to_owned()),
        "set" => Err("values go under params".to_owned()),
        _ if Draft::KEYS.contains(&key) => {
            let alone = Value::from_iter([(key, value.clone())]);
            Draft::deserialize(alone).map(drop).map_err(|error| without_rust_types(&error))
        }
        _ => Err(unknown_key(key, &Draft::KEYS)),
    }
}

/// People write `OMP_NUM_THREADS = 4`. A float has no one spelling, so it has to come in quotes.
fn make_values_text(table: &mut Map<String, Value>, errors: &mut FieldErrors) {
    table.retain(|name, value| {
        if value.is_i64() || value.is_boolean() {
            *value = value.to_string().into();
        }
        if !value.is_string() {
            errors.add(name, "expected text in quotes");
        }
        value.is_string()
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(value: Value) -> Result<Draft, FieldErrors> {
        let mut errors = FieldErrors::default();
        let draft = Draft::read(serde_json::from_value(value).unwrap(), &mut errors);
        errors.or(draft)
    }

    #[test]
    fn every_bad_key_is_named_at_once() {
        let errors =
            read(json!({"command": "true", "gpus": -1, "grace": 30, "time-limit": "1h", "zzz": 1})).unwrap_err().0;
        assert!(errors["command"].ends_with("expected a list of strings"));
        assert!(errors["gpus"].ends_with("expected a whole number from 0 to 65535"));
        assert!(errors["grace"].contains("expected a duration like"));
        assert_eq!(errors["time-limit"], "unknown key (did you mean time_limit?)");
        assert!(errors["zzz"].starts_with("unknown key (known: command, shell"));
    }

    #[test]
    fn a_whole_number_in_a_table_counts_as_text() {
        assert_eq!(read(json!({"env": {"A": 4, "B": true}})), read(json!({"env": {"A": "4", "B": "true"}})));
        assert!(read(json!({"tag": {"lr": 1e-4}})).unwrap_err().0.keys().eq(["tag.lr"]));
    }

    #[test]
    fn a_list_among_the_params_is_a_sweep() {
        let written = read(json!({"params": {"lr": [1e-4, 1], "amp": true}, "after": 3}));
        assert_eq!(written, read(json!({"sweep": {"lr": ["0.0001", "1"]}, "params": {"amp": "true"}, "after": ["3"]})));
    }

    #[test]
    fn values_that_could_never_run_are_refused() {
        let cases = [
            (json!({}), "command"),
            (json!({"command": []}), "command"),
            (json!({"command": ["a\0b"]}), "command"),
            (json!({"command": ["echo", "x".repeat(128 * 1024)]}), "command"),
            (json!({"command": ["true"], "shell": "true"}), "shell"),
            (json!({"shell": " "}), "shell"),
            (json!({"shell": "true", "metric": {"bleu": "BLEU (\\d+"}}), "metric.bleu"),
            (json!({"shell": "true", "expect": ["a[b"]}), "expect"),
            (json!({"shell": "true", "resume_arg": ["--resume"]}), "resume_arg"),
            (json!({"shell": "x | tee log", "checkpoint": "c", "resume_arg": ["{{checkpoint}}"]}), "resume_arg"),
            (json!({"shell": "x {{checkpoint}}"}), "command"),
            (json!({"shell": "true", "gpus": 0, "vram": "1G"}), "vram"),
            (json!({"shell": "true", "cpus": 0}), "cpus"),
            (json!({"shell": "true", "launcher": "torchrun"}), "launcher"),
            (json!({"shell": "true", "wait_timeout": "1h"}), "wait_timeout"),
            (json!({"shell": "true", "now": true, "hold": true}), "now"),
            (json!({"shell": "true", "sweep": {"lr": [1]}}), "sweep.lr"),
            (json!({"shell": "x {{lr}}", "sweep": {"lr": []}}), "sweep.lr"),
            (json!({"shell": "x {{lr}}", "sweep": {"lr": ["\0"]}}), "sweep.lr"),
            (json!({"shell": "x {{lr}}", "sweep": {"lr": [1]}, "params": {"lr": 2}}), "sweep.lr"),
            (json!({"shell": "x {{port}}", "params": {"port": 2}}), "params.port"),
            (json!({"shell": "x {{index}}", "params": {"index": 2}, "array": "1-2"}), "params.index"),
            (json!({"shell": "x {{lr}}", "sweep": {"lr": [1, 2]}, "array": "0-50000"}), "sweep"),
            (json!({"shell": "true", "input": {"model": "1:m.pt"}}), "input.model"),
            (json!({"shell": "{{v}}".repeat(500), "name": "n", "params": {"v": "x".repeat(1000)}}), "params"),
            (json!({"shell": "{{port}}".repeat(600)}), "command"),
            (json!({"shell": "{{v}}", "name": "a-{{v}}", "sweep": {"v": ["1", "two\nlines"]}}), "name"),
            (json!({"shell": "true", "sbatch": ["--output=x"]}), "sbatch"),
            (json!({"shell": "true", "cwd": "runs"}), "cwd"),
            (json!({"shell": "true", "path": ["/a:/b"]}), "path"),
            (json!({"shell": "true", "name": "two\nlines"}), "name"),
            (json!({"shell": "true", "tag": {"": "x"}}), "tag"),
            (json!({"shell": "true", "require": ["a100", "big disk"]}), "require"),
            (json!({"shell": "true", "node": "../x"}), "node"),
            (json!({"shell": "true", "time_limit": "0s"}), "time_limit"),
            (json!({"shell": "true", "env": {"A=B": "1"}}), "env.A=B"),
            (json!({"shell": "true", "env": {"CUDA_VISIBLE_DEVICES": "1"}}), "env.CUDA_VISIBLE_DEVICES"),
        ];
        for (keys, field) in cases {
            let errors = read(keys).unwrap().resolve().unwrap_err();
            assert!(errors.0.keys().eq([field]), "{errors}");
        }
    }
}
