//! The spec of a job that goes on from another's checkpoint, and what may differ between the two.

use serde::Serialize;
use serde_json::Value;

use super::{Draft, FieldErrors, ParamType, Placeholders, Spec};

/// A parameter as the patches for a `trainer` need it, to know a training again when its value has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ParamUse {
    pub name: String,
    pub value: String,
    /// How often its placeholder stands in the spec.
    pub uses: usize,
    /// The arguments that a `bool` has only while it is true.
    pub optional_arguments: Vec<String>,
}

impl Draft {
    /// The keys that a resume cannot change, since they say which training it is or make several jobs.
    pub const FIXED_IN_RESUME: [&str; 26] = [
        "command",
        "shell",
        "cwd",
        "types",
        "input",
        "data",
        "clean_env",
        "snapshot",
        "link",
        "repo",
        "rev",
        "install_deps",
        "image",
        "track",
        "sweep",
        "array",
        "each",
        "max_running",
        "search",
        "trials",
        "goal",
        "early_stop",
        "early_stop_after",
        "budget",
        "sampler",
        "seed",
    ];
}

impl Spec {
    /// This spec with the keys of a resume laid over it.
    pub fn with_resume_keys(self, mut keys: Draft) -> Result<Self, FieldErrors> {
        let mut errors = FieldErrors::default();
        let given = serde_json::json!(keys);
        let absent = serde_json::json!(Draft::default());
        for key in Draft::FIXED_IN_RESUME.into_iter().filter(|key| given[key] != absent[key]) {
            errors.add(key, "cannot change in a resume; submit a new job, and give it the checkpoint by input");
        }
        if keys.live_code == Some(true) && self.is_frozen() {
            errors.add("live_code", "the job runs in a copy of its code; --new-code makes that anew");
        }
        errors.or(())?;

        let spec = self.with_params(std::mem::take(&mut keys.params))?;
        let mut errors = FieldErrors::default();
        // A spec reads as a draft, so the new keys pass the same checks as those of a submit.
        let Value::Object(mut own_keys) = serde_json::json!(spec) else { return Ok(spec) };
        own_keys.remove("provenance");
        let mut draft = keys.upon(Draft::read(own_keys, &mut errors));
        draft.trainer = draft.trainer.filter(|name| !name.is_empty());
        let changed = Self { provenance: spec.provenance, ..draft.resolve_with(&mut errors) };
        errors.or(changed)
    }

    /// Whether a checkpoint can be found and given to the job.
    pub fn can_resume(&self) -> bool {
        self.checkpoint.is_some() && (self.trainer.is_some() || !self.resume_arg.is_empty())
    }

    /// The spec must not have its placeholders filled.
    pub fn param_uses(&self) -> Vec<ParamUse> {
        let placeholders: Vec<_> =
            Placeholders::lengths_and_names(self).into_iter().flat_map(|(_, names)| names).collect();
        let describe = |(name, value): (&String, &String)| {
            let mut optional_arguments = Vec::new();
            if let Some(param) = self.types.get(name).filter(|param| param.kind == ParamType::Bool) {
                let written = format!("{{{{{name}}}}}");
                let words = self.program.words().into_iter().filter(|word| word.contains(&written));
                optional_arguments
                    .extend(words.map(|word| word.replace(&written, param.flag.as_deref().unwrap_or("true"))));
            }
            let uses = placeholders.iter().filter(|used| *used == name).count();
            ParamUse { name: name.clone(), value: value.clone(), uses, optional_arguments }
        };
        self.params.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_that_a_resume_cannot_change_is_a_job_key() {
        for key in Draft::FIXED_IN_RESUME {
            assert!(Draft::KEYS.contains(&key), "{key}");
        }
    }
}
