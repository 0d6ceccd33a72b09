use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{FieldErrors, Origin, Program, Spec, Table, environment, unknown_key};
use crate::{Duration, Signal, Size};

pub(super) const MAX_NAME: usize = 200;
const MAX_TAGS: usize = 64;
const MAX_TAG_VALUE: usize = 1000;
/// Linux refuses to start a program with a longer argument or variable.
const MAX_ARGUMENT: usize = 128 * 1024 - 1;
const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// A job as someone wrote it: any key may be absent, and nothing is checked beyond its type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    pub priority: Option<i32>,
    pub time_limit: Option<Duration>,
    pub stop_signal: Option<Signal>,
    pub grace: Option<Duration>,
}

impl Draft {
    pub const KEYS: [&str; 14] = [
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
        "priority",
        "time_limit",
        "stop_signal",
        "grace",
    ];

    /// Reads the keys of a request or a config table, one at a time so that every bad one is named. The draft holds
    /// the good ones.
    pub fn read(mut keys: Map<String, Value>, errors: &mut FieldErrors) -> Self {
        keys.retain(|key, value| {
            if let ("env" | "tag", Value::Object(table)) = (key.as_str(), &mut *value) {
                table.retain(|name, value| {
                    as_text(value).map_err(|problem| errors.add(&format!("{key}.{name}"), problem)).is_ok()
                });
            }
            let problem = if value.is_null() {
                return false;
            } else if Self::KEYS.contains(&key.as_str()) {
                let alone = Value::Object(Map::from_iter([(key.clone(), value.clone())]));
                Self::deserialize(alone).err().map(|error| in_plain_words(&error))
            } else {
                Some(unknown_key(key, &Self::KEYS))
            };
            problem.map(|problem| errors.add(key, problem)).is_none()
        });
        Self::deserialize(keys).unwrap_or_default()
    }

    /// Fills what this draft leaves open from `defaults`. A variable that comes with `origin` counts as set.
    #[must_use]
    pub fn over(mut self, mut defaults: Self, origin: Option<&Origin>) -> Self {
        if self.command.is_none() && self.shell.is_none() {
            (self.command, self.shell) = (defaults.command, defaults.shell);
        }
        defaults.env.retain(|name, _| origin.is_none_or(|origin| !origin.env.contains_key(name)));
        defaults.env.extend(self.env);
        defaults.tag.extend(self.tag);
        Self {
            command: self.command,
            shell: self.shell,
            cwd: self.cwd.or(defaults.cwd),
            env: defaults.env,
            path: self.path.or(defaults.path),
            clean_env: self.clean_env.or(defaults.clean_env),
            setup: self.setup.or(defaults.setup),
            name: self.name.or(defaults.name),
            tag: defaults.tag,
            gpus: self.gpus.or(defaults.gpus),
            priority: self.priority.or(defaults.priority),
            time_limit: self.time_limit.or(defaults.time_limit),
            stop_signal: self.stop_signal.or(defaults.stop_signal),
            grace: self.grace.or(defaults.grace),
        }
    }

    /// Checks the whole draft and fills in the built-in defaults.
    pub fn resolve(self) -> Result<Spec, FieldErrors> {
        let mut errors = FieldErrors::default();
        self.check(&mut errors);
        let program = match (self.command, self.shell) {
            (Some(argv), None) => Program::Command(argv),
            (None, Some(line)) => Program::Shell(line),
            (Some(_), Some(_)) => {
                errors.add("shell", "give either a command or a shell line, not both");
                return Err(errors);
            }
            (None, None) => {
                errors.add("command", "nothing to run; give a command or a shell line");
                return Err(errors);
            }
        };
        errors.or(Spec {
            name: self.name.unwrap_or_else(|| program.default_name()),
            program,
            setup: self.setup.filter(|line| !line.trim().is_empty()),
            cwd: self.cwd,
            path: self.path.unwrap_or_default(),
            clean_env: self.clean_env.unwrap_or(false),
            gpus: self.gpus.unwrap_or(1),
            priority: self.priority.unwrap_or(0),
            time_limit: self.time_limit,
            stop_signal: self.stop_signal.unwrap_or(Signal::TERM),
            grace: self.grace.unwrap_or(DEFAULT_GRACE),
            env: self.env,
            tag: self.tag,
        })
    }

    /// Checks the keys that are present.
    pub fn check(&self, errors: &mut FieldErrors) {
        let texts = (self.command.iter().flatten().map(|text| ("command", text)))
            .chain(self.shell.iter().map(|text| ("shell", text)))
            .chain(self.setup.iter().map(|text| ("setup", text)))
            .chain(self.cwd.iter().map(|text| ("cwd", text)))
            .chain(self.path.iter().flatten().map(|text| ("path", text)));
        for (field, text) in texts {
            if let Some(problem) = unfit_for_exec(text) {
                errors.add(field, problem);
            }
        }
        if self.command.as_ref().is_some_and(|argv| argv.first().is_none_or(String::is_empty)) {
            errors.add("command", "the program's name is empty");
        }
        if self.shell.as_ref().is_some_and(|line| line.trim().is_empty()) {
            errors.add("shell", "the line is empty");
        }
        if self.cwd.as_ref().is_some_and(|cwd| !Self::is_anchored(cwd)) {
            errors.add("cwd", "must begin with /, ~/ or {{output_dir}}");
        }
        if self.path.iter().flatten().any(|folder| folder.is_empty() || folder.contains(':')) {
            errors.add("path", "each entry must be one folder, without a colon");
        }
        if self.time_limit == Some(Duration::ZERO) {
            errors.add("time_limit", "must be longer than 0s");
        }
        if let Some(problem) = self.name.as_deref().and_then(unfit_as_label) {
            errors.add("name", problem);
        }
        if self.tag.len() > MAX_TAGS {
            errors.add("tag", format!("{} tags is above the limit of {MAX_TAGS}", self.tag.len()));
        }
        for (key, value) in &self.tag {
            if let Some(problem) = unfit_as_label(key).or(key.contains('=').then(|| "must not contain =".to_owned())) {
                errors.add("tag", format!("a key {problem}"));
            } else if value.chars().count() > MAX_TAG_VALUE || value.contains('\0') {
                errors.add(&format!("tag.{key}"), format!("must be text of at most {MAX_TAG_VALUE} characters"));
            }
        }
        check_variables("env", &self.env, errors);
    }

    /// Whether `folder` means the same wherever it is read.
    pub fn is_anchored(folder: &str) -> bool {
        folder == "~" || ["/", "~/", "{{output_dir}}"].iter().any(|anchor| folder.starts_with(anchor))
    }
}

impl Origin {
    pub fn check(&self, errors: &mut FieldErrors) {
        check_variables("origin.env", &self.env, errors);
    }
}

fn check_variables(field: &str, variables: &Table, errors: &mut FieldErrors) {
    for (name, value) in variables {
        if let Some(problem) = environment::unfit_name(name).or_else(|| unfit_for_exec(&format!("{name}={value}"))) {
            errors.add(&format!("{field}.{name}"), problem);
        }
    }
}

fn unfit_for_exec(text: &str) -> Option<String> {
    if text.len() > MAX_ARGUMENT {
        let (size, limit) = (Size(text.len() as u64), Size(MAX_ARGUMENT as u64 + 1));
        return Some(format!("{size} is too long: Linux takes less than {limit} in one argument or variable"));
    }
    text.contains('\0').then(|| "contains a NUL character".to_owned())
}

fn unfit_as_label(text: &str) -> Option<String> {
    let fits = !text.trim().is_empty() && text.chars().count() <= MAX_NAME && !text.contains(char::is_control);
    (!fits).then(|| format!("must be one line of 1 to {MAX_NAME} characters"))
}

/// People write `OMP_NUM_THREADS = 4`. A float has no one spelling, so it has to come in quotes.
fn as_text(value: &mut Value) -> Result<(), &'static str> {
    if value.is_i64() || value.is_boolean() {
        *value = value.to_string().into();
    }
    if value.is_string() { Ok(()) } else { Err("expected text in quotes") }
}

/// serde names Rust's types; people know those of JSON and TOML.
fn in_plain_words(error: &serde_json::Error) -> String {
    (error.to_string().replace("expected u16", "expected a whole number from 0 to 65535"))
        .replace("expected i32", "expected a whole number")
        .replace("expected a sequence", "expected a list of strings")
        .replace("expected a map", "expected a table of strings")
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
    fn values_that_could_never_run_are_refused() {
        let cases = [
            (json!({}), "command"),
            (json!({"command": []}), "command"),
            (json!({"command": ["a\0b"]}), "command"),
            (json!({"command": ["echo", "x".repeat(128 * 1024)]}), "command"),
            (json!({"command": ["true"], "shell": "true"}), "shell"),
            (json!({"shell": " "}), "shell"),
            (json!({"shell": "true", "cwd": "runs"}), "cwd"),
            (json!({"shell": "true", "path": ["/a:/b"]}), "path"),
            (json!({"shell": "true", "name": "two\nlines"}), "name"),
            (json!({"shell": "true", "tag": {"": "x"}}), "tag"),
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
