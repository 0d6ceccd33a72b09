use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::errors::in_plain_words;
use super::{Array, Axes, FieldErrors, Input, Launcher, Mount, Param, Table, Track, params, unknown_key};
use crate::content::DataRef;
use crate::{Duration, Label, NodeName, Selector, Signal, Size};

/// A job as someone wrote it: any key may be absent, and nothing is checked beyond its type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Draft {
    pub command: Option<Vec<String>>,
    pub shell: Option<String>,
    pub cwd: Option<String>,
    pub env: Table,
    pub path: Option<Vec<String>>,
    pub clean_env: Option<bool>,
    pub setup: Option<String>,
    pub name: Option<String>,
    pub tag: Table,
    pub gpus: Option<u16>,
    pub require: Option<Vec<Label>>,
    pub node: Option<NodeName>,
    pub priority: Option<i32>,
    pub time_limit: Option<Duration>,
    pub stop_signal: Option<Signal>,
    pub grace: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    pub retries: Option<u16>,
    pub requeue: Option<u16>,
    pub checkpoint: Option<String>,
    pub resume_arg: Option<Vec<String>>,
    pub expect: Option<Vec<String>>,
    pub artifact: Option<Vec<String>>,
    pub total_steps: Option<u64>,
    pub metrics_from: Option<Vec<String>>,
    pub metric: Table,
    pub launcher: Option<Launcher>,
    pub vram: Option<Size>,
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub hold: Option<bool>,
    pub now: Option<bool>,
    pub unique: Option<bool>,
    pub after: Option<Vec<Selector>>,
    pub input: BTreeMap<String, Input>,
    pub wait_for: Option<String>,
    pub wait_timeout: Option<Duration>,
    /// A value, a list of them to sweep over, or a declaration with its `default`.
    #[schemars(with = "Map<String, Value>")]
    pub params: Table,
    pub types: BTreeMap<String, Param>,
    #[schemars(with = "BTreeMap<String, Vec<Value>>")]
    pub sweep: Axes,
    pub array: Option<Array>,
    pub max_running: Option<u32>,
    pub sbatch: Option<Vec<String>>,
    pub live_code: Option<bool>,
    pub snapshot: Option<bool>,
    pub link: Option<Vec<String>>,
    pub repo: Option<String>,
    pub rev: Option<String>,
    pub install_deps: Option<bool>,
    pub data: Option<Vec<DataRef>>,
    pub image: Option<String>,
    pub mount: Option<Vec<Mount>>,
    pub device: Option<Vec<String>>,
    pub track: Option<Vec<Track>>,
}

impl Draft {
    pub const KEYS: [&str; 54] = [
        "command",
        "shell",
        "cwd",
        "env",
        "path",
        "clean_env",
        "setup",
        "name",
        "tag",
        "gpus",
        "require",
        "node",
        "priority",
        "time_limit",
        "stop_signal",
        "grace",
        "stall_timeout",
        "retries",
        "requeue",
        "checkpoint",
        "resume_arg",
        "expect",
        "artifact",
        "total_steps",
        "metrics_from",
        "metric",
        "launcher",
        "vram",
        "cpus",
        "memory",
        "hold",
        "now",
        "unique",
        "after",
        "input",
        "wait_for",
        "wait_timeout",
        "params",
        "sweep",
        "array",
        "max_running",
        "sbatch",
        "live_code",
        "snapshot",
        "link",
        "repo",
        "rev",
        "install_deps",
        "data",
        "image",
        "mount",
        "device",
        "track",
        "types",
    ];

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
        keys.retain(|key, value| {
            if let ("env" | "tag", Value::Object(table)) = (key.as_str(), &mut *value) {
                table.retain(|name, value| {
                    as_text(value).map_err(|problem| errors.add(&format!("{key}.{name}"), problem)).is_ok()
                });
            }
            let problem = if value.is_null() {
                return false;
            } else if key == "command" && value.is_string() {
                Some("a line goes under shell; here, expected a list of strings".to_owned())
            } else if key == "track" && value.is_object() {
                Some("expected a list like [\"mlflow\", \"wandb,project=P\"]".to_owned())
            } else if Self::KEYS.contains(&key.as_str()) {
                let alone = Value::Object(Map::from_iter([(key.clone(), value.clone())]));
                Self::deserialize(alone).err().map(|error| in_plain_words(&error))
            } else if key == "set" {
                Some("values go under params".to_owned())
            } else {
                Some(unknown_key(key, &Self::KEYS))
            };
            problem.map(|problem| errors.add(key, problem)).is_none()
        });
        Self::deserialize(keys).unwrap_or_default()
    }

    pub fn is_sweep(&self) -> bool {
        !self.sweep.is_empty() || self.array.is_some()
    }
}

/// People write `OMP_NUM_THREADS = 4`. A float has no one spelling, so it has to come in quotes.
fn as_text(value: &mut Value) -> Result<(), &'static str> {
    if value.is_i64() || value.is_boolean() {
        *value = value.to_string().into();
    }
    if value.is_string() { Ok(()) } else { Err("expected text in quotes") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::spec::Origin;

    fn read(value: Value) -> Result<Draft, FieldErrors> {
        let mut errors = FieldErrors::default();
        let draft = Draft::read(serde_json::from_value(value).unwrap(), &mut errors);
        errors.or(draft)
    }

    #[test]
    fn the_list_of_keys_matches_the_struct() {
        let Value::Object(fields) = json!(Draft::default()) else { panic!("a draft is an object") };
        let mut keys = Draft::KEYS;
        keys.sort_unstable();
        assert!(fields.keys().eq(keys));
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

    #[test]
    fn defaults_fill_only_what_the_job_and_its_shell_leave_open() {
        let defaults =
            json!({"shell": "x", "gpus": 2, "grace": "1m", "env": {"A": "d", "B": "d", "C": "d"}, "tag": {"t": "d"}});
        let job = json!({"command": ["true"], "gpus": 0, "env": {"A": "job"}, "tag": {"u": "job"}});
        let origin = Origin { env: Table::from([("B".into(), "shell".into())]), ..Origin::default() };
        let merged = json!({
            "command": ["true"], "gpus": 0, "grace": "1m", "env": {"A": "job", "C": "d"}, "tag": {"t": "d", "u": "job"},
        });
        assert_eq!(read(job).unwrap().over(read(defaults).unwrap(), Some(&origin)), read(merged).unwrap());
    }
}
