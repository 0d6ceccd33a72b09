//! Changing a spec after its submit: editing a queued job, and giving a rerun new parameters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Draft, FieldErrors, Spec, Table, unknown_key};
use crate::Duration;
use crate::redact::{HIDDEN, Inherited, Redactor};

const TIME_LIMIT: &str = "time_limit";

/// New values for some keys of a job. Null gives a key its default, and a `time_limit` like "+2h" adds to the old one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit(pub Map<String, Value>);

impl Edit {
    /// The keys that can be edited: those that decide when and where a job runs. `edit` and `shell` have their flags.
    pub const KEYS: [&str; 10] =
        ["priority", "gpus", "vram", "cpus", "memory", "time_limit", "require", "node", "sbatch", "max_running"];

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a job that runs can take the edit.
    pub fn is_only_time_limit(&self) -> bool {
        self.0.keys().eq([TIME_LIMIT])
    }

    /// The text after the plus of a `time_limit` that adds to the old one.
    pub fn added_time(&self) -> Option<&str> {
        self.0.get(TIME_LIMIT)?.as_str()?.strip_prefix('+')
    }

    /// Returns the edit as a job with this `spec` keeps it, with a time limit that adds to no other.
    pub fn for_job(&self, spec: &Spec) -> Result<Self, FieldErrors> {
        let mut edit = self.clone();
        if let Some(added) = self.added_time() {
            let refusal = |problem: String| FieldErrors::single(TIME_LIMIT, problem);
            let added = added.parse::<Duration>().map_err(|error| refusal(error.to_string()))?;
            let limit = spec.time_limit.ok_or_else(|| refusal("the job has no limit to add to".to_owned()))?;
            edit.0.insert(TIME_LIMIT.to_owned(), (limit + added).to_string().into());
        }
        Ok(edit)
    }

    pub fn apply(&self, spec: Spec) -> Result<Spec, FieldErrors> {
        let mut errors = FieldErrors::default();
        for key in self.0.keys().filter(|key| !Self::KEYS.contains(&key.as_str())) {
            let fixed = format!("cannot be edited; these can: {}", Self::KEYS.join(", "));
            errors.add(key, if Draft::KEYS.contains(&key.as_str()) { fixed } else { unknown_key(key, &Self::KEYS) });
        }
        let edited = self.merge(spec, &mut errors);
        errors.or(edited)
    }

    /// Applies a stored edit without checking it. It has passed the checks of its time, and later ones may be stricter.
    pub fn replay(&self, spec: Spec) -> Spec {
        self.merge(spec, &mut FieldErrors::default())
    }

    fn merge(&self, spec: Spec, errors: &mut FieldErrors) -> Spec {
        if self.is_empty() {
            return spec;
        }
        // A spec reads as a draft, so the edited keys pass the same checks as those of a submit.
        let Ok(Value::Object(mut keys)) = serde_json::to_value(&spec) else { return spec };
        keys.remove("provenance");
        keys.extend(self.0.clone().into_iter().filter(|(key, _)| Self::KEYS.contains(&key.as_str())));
        Spec { provenance: spec.provenance, ..Draft::read(keys, errors).resolve_with(errors) }
    }
}

impl Spec {
    /// The spec with new values for some of its `params`.
    pub fn with_params(mut self, values: Table) -> Result<Self, FieldErrors> {
        let mut errors = FieldErrors::default();
        let redactor = Redactor::new(&self, Inherited::default());
        for (name, value) in values {
            // The name was filled in at the submit. Once the old value is gone, nothing would know it for a secret.
            if let Some(old) = self.params.get(&name).filter(|old| redactor.hide(old) != **old) {
                for text in self.tag.values_mut().chain([&mut self.name]) {
                    *text = text.replace(old, HIDDEN);
                }
            }
            let known: Vec<_> = self.params.keys().map(String::as_str).collect();
            if known.is_empty() {
                errors.add(&format!("params.{name}"), "the job has no parameters; `submit --set` gives it some");
            } else if known.contains(&name.as_str()) {
                self.params.insert(name, value);
            } else {
                errors.add(&format!("params.{name}"), unknown_key(&name, &known));
            }
        }
        super::declaration::enforce(&mut self, &mut errors);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_that_can_be_edited_is_a_job_key() {
        for key in Edit::KEYS {
            assert!(Draft::KEYS.contains(&key), "{key}");
        }
    }

    #[test]
    fn an_edit_on_record_holds_for_a_spec_that_would_be_refused_today() {
        let spec = Draft { shell: Some("true".into()), ..Draft::default() }.resolve().unwrap();
        let old = Spec { name: "n".repeat(500), ..spec };
        let edit = Edit(Map::from_iter([("priority".into(), 5.into())]));
        assert!(edit.apply(old.clone()).is_err());
        assert_eq!(edit.replay(old.clone()), Spec { priority: 5, ..old });
    }
}
