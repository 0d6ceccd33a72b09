use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Draft, FieldErrors, Spec, Table, unknown_key};

/// New values for some keys of a queued job. Null gives a key its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit(pub Map<String, Value>);

impl Edit {
    /// Those that decide when and where a job runs. What it runs stays as it was submitted.
    pub const KEYS: [&str; 10] =
        ["priority", "gpus", "vram", "cpus", "memory", "time_limit", "require", "node", "sbatch", "max_running"];

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&self, spec: Spec) -> Result<Spec, FieldErrors> {
        let (false, Ok(Value::Object(mut keys))) = (self.is_empty(), serde_json::to_value(&spec)) else {
            return Ok(spec);
        };
        let mut errors = FieldErrors::default();
        keys.remove("provenance");
        for (key, value) in &self.0 {
            if Self::KEYS.contains(&key.as_str()) {
                keys.insert(key.clone(), value.clone());
            } else if Draft::KEYS.contains(&key.as_str()) {
                errors.add(key, format!("cannot be edited; these can: {}", Self::KEYS.join(", ")));
            } else {
                errors.add(key, unknown_key(key, &Self::KEYS));
            }
        }
        let draft = Draft::read(keys, &mut errors);
        Ok(Spec { provenance: spec.provenance, ..errors.or(draft)?.resolve()? })
    }
}

impl Spec {
    /// With new values for some of its `params`.
    pub fn with_params(mut self, values: Table) -> Result<Self, FieldErrors> {
        let mut errors = FieldErrors::default();
        for (name, value) in values {
            let known: Vec<_> = self.params.keys().map(String::as_str).collect();
            match known[..] {
                [] => errors.add(&format!("params.{name}"), "the job has no parameters; `submit --set` gives it some"),
                _ if !known.contains(&name.as_str()) => {
                    errors.add(&format!("params.{name}"), unknown_key(&name, &known));
                }
                _ => drop(self.params.insert(name, value)),
            }
        }
        super::types::enforce(&mut self, &mut errors);
        super::params::check(&self, &mut errors);
        errors.or(self)
    }
}

/// As in the history of a job: `priority=5 vram=default`.
impl std::fmt::Display for Edit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let pair = |(key, value): (&String, &Value)| match value {
            Value::Null => format!("{key}=default"),
            value => format!("{key}={}", value.to_string().replace('"', "")),
        };
        f.write_str(&self.0.iter().map(pair).collect::<Vec<_>>().join(" "))
    }
}
