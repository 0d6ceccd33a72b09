//! The value of the job key `each`, which gives every job of a sweep a *source*: another job whose files it takes.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde_with::SerializeDisplay;

use super::check::label_problem;
use super::input::split_off_glob;
use super::{Placeholders, Spec, Table};
use crate::redact::{HIDDEN, Redacted};
use crate::{JobId, ParseError, Selector, joined};

/// The parameters of a job's source are its own too, with this before their names.
const SOURCE_PREFIX: &str = "source.";
/// The parameter that holds the id of a job's source.
pub(super) const SOURCE_JOB: &str = "source.job";
const MAX_SOURCE_PARAMS: usize = 64;

/// A file or folder of each of some jobs, written `@NAME:GLOB` or `10-33,40:GLOB`.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Each {
    /// Once the sweep is queued, these are ids, ranges without gaps, and the winners that are still to come.
    pub jobs: Arc<[Selector]>,
    pub glob: String,
}

/// How many sources a selector of a queued sweep stands for.
fn length(selector: &Selector) -> u64 {
    selector.ends().map_or(1, |(first, last)| u64::from(last.0 - first.0) + 1)
}

impl Each {
    pub(super) fn size(&self) -> u64 {
        self.jobs.iter().map(length).sum()
    }

    /// The source with this index, from 0.
    pub(super) fn source(&self, mut index: u32) -> Option<Selector> {
        for selector in self.jobs.iter() {
            if let Some(rest) = u64::from(index).checked_sub(length(selector)) {
                index = u32::try_from(rest).ok()?;
                continue;
            }
            let id = selector.ends().map(|(first, _)| Selector::Id(JobId(first.0 + index)));
            return id.or_else(|| Some(selector.clone()));
        }
        None
    }

    /// The indices that `source` has. A winner that is also named by its id has two.
    pub(super) fn indices_of(&self, source: &Selector) -> Vec<u64> {
        let mut indices = Vec::new();
        let mut start = 0;
        for selector in self.jobs.iter() {
            match (selector.ends(), source) {
                (Some((first, last)), Selector::Id(id)) if (first..=last).contains(id) => {
                    indices.push(start + u64::from(id.0 - first.0));
                }
                _ if selector == source => indices.push(start),
                _ => {}
            }
            start += length(selector);
        }
        indices
    }
}

impl Redacted<Spec> {
    /// The parameters that a job passes on as a source, under their new names. A secret is left out, and so is a value
    /// that could not be part of a name.
    pub fn params_as_source(&self) -> Table {
        let is_plain = |value: &str| value.is_empty() || (label_problem(value).is_none() && !value.contains(HIDDEN));
        let renamed = self.params.iter().map(|(name, value)| (format!("{SOURCE_PREFIX}{name}"), value.clone()));
        renamed.filter(|(name, value)| Placeholders::is_name(name) && is_plain(value)).take(MAX_SOURCE_PARAMS).collect()
    }
}

impl Spec {
    /// Whether the parameter may have come from a job's source. The job need not use it then.
    pub(super) fn is_source_param(&self, name: &str) -> bool {
        name.starts_with(SOURCE_PREFIX) && self.has_inputs()
    }

    /// The placeholders that only the parameters of the sources can fill.
    pub fn needed_source_params(&self) -> Vec<String> {
        if self.sweep.each.is_empty() {
            return Vec::new();
        }
        self.source_params_missing_in(&self.member(0).params)
    }

    /// In the spec of one job, a placeholder for which its source has passed on no value.
    pub fn unfilled_source_param(&self) -> Option<String> {
        let has_source = self.params.contains_key(SOURCE_JOB);
        self.source_params_missing_in(&self.params).pop().filter(|_| has_source)
    }

    fn source_params_missing_in(&self, params: &Table) -> Vec<String> {
        let used = Placeholders::used_in(self).into_iter().chain(super::placeholder_names(&self.name).map(Into::into));
        used.filter(|name| self.is_source_param(name) && !params.contains_key(name)).collect()
    }
}

impl fmt::Display for Each {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", joined(self.jobs.iter(), ",").unwrap_or_default(), self.glob)
    }
}

impl FromStr for Each {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refusal = || ParseError(format!("{text:?} is not jobs and a glob; write it like @sweep:model.pt"));
        let (jobs, glob) = split_off_glob(text).ok_or_else(refusal)?;
        Ok(Self { jobs: jobs.split(',').map(str::parse).collect::<Result<_, _>>()?, glob: glob.to_owned() })
    }
}

deserialize_from_text!(Each, "jobs and a glob like \"@sweep:model.pt\"");

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::spec::{Draft, FieldErrors};

    fn resolve(keys: Value) -> Result<Spec, FieldErrors> {
        let mut errors = FieldErrors::default();
        let spec = Draft::read(serde_json::from_value(keys).unwrap(), &mut errors).resolve_with(&mut errors);
        errors.or(spec)
    }

    #[test]
    fn every_job_has_one_source_and_every_source_knows_its_jobs() {
        let each = json!({"model": "3-4,9,best#20-30:m-{{x}}.pt", "config": "3-4,9,best#20-30:a:b"});
        let keys = json!({
            "shell": "e {{model}} {{config}} {{y}}", "each": each, "sweep": {"x": [1, 2]},
            "search": {"y": "int(1,9)"}, "trials": 2,
        });
        let spec = resolve(keys).unwrap();
        assert_eq!(serde_json::from_value::<Spec>(json!(spec)).unwrap(), spec);
        let sources: Vec<_> = (0..8).map(|position| spec.member(position).params[SOURCE_JOB].clone()).collect();
        assert_eq!((spec.sweep.size(), sources.join(" ").as_str()), (16, "3 3 4 4 9 9 best#20-30 best#20-30"));
        for position in 0..16 {
            let member = spec.member(position);
            let positions = spec.sweep.positions_of(&member.input["model"].job);
            assert!(positions.len() == 4 && positions.contains(&position), "{position}: {positions:?}");
            assert_eq!(member.input["config"].to_string(), format!("{}:a:b", member.params[SOURCE_JOB]));
        }
    }

    #[test]
    fn what_cannot_work_is_refused() {
        for (keys, field) in [
            (json!({"shell": "e", "each": {"m": "1-2:m.pt"}}), "each.m"),
            (json!({"shell": "e {{m}}", "each": {"m": "1-2"}}), "each"),
            (json!({"shell": "e {{m}}", "each": {"m": "1-2:a[b"}}), "each"),
            (json!({"shell": "e {{m}} {{n}}", "each": {"m": "1-2:a", "n": "1-3:b"}}), "each"),
            (json!({"shell": "e {{m}}", "each": {"m": "1-2:a"}, "input": {"m": "1:a"}}), "each.m"),
            (json!({"shell": "e {{m}}", "each": {"m": "1-2:a"}, "params": {"source.job": 1}}), "params.source.job"),
            (json!({"shell": "e {{m}}", "each": {"m": "1-2:a"}, "now": true}), "now"),
        ] {
            let errors = resolve(keys.clone()).unwrap_err();
            assert!(errors.0.keys().eq([field]), "{keys}: {errors}");
        }
    }
}
