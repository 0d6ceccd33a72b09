//! The sections that are checked only when they are needed, so that a typo in one keeps nobody from cancelling a job.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use trainyard_model::spec::{Draft, FieldErrors};
use trainyard_recipe::{Checkouts, expand_home};

use crate::{Error, Result};

/// The sections of all config files, in the order of those.
#[derive(Default)]
pub struct DeferredSections(Vec<RawSection>);

struct RawSection {
    file: PathBuf,
    name: String,
    value: Value,
}

impl DeferredSections {
    pub(super) const NAMES: [&str; 4] = ["defaults", "checkouts", "notify", "track"];

    pub(super) fn add(&mut self, file: &Path, name: String, value: Value) {
        self.0.push(RawSection { file: file.to_owned(), name, value });
    }

    pub fn defaults(&self) -> Result<Draft> {
        self.merge("defaults", |merged: &mut Draft, section, errors| {
            let keys = expect_table("defaults", section, errors);
            *merged = errors.within("defaults", |errors| job_keys(keys, errors)).upon(std::mem::take(merged));
        })
    }

    pub fn checkouts(&self) -> Result<Checkouts> {
        self.merge("checkouts", |merged: &mut Checkouts, section, errors| {
            for (name, checkout) in expect_table("checkouts", section, errors) {
                let mut keys = match checkout {
                    Value::Object(keys) => keys,
                    folder => Map::from_iter([("cwd".to_owned(), folder)]),
                };
                // A checkout is the same folder for all owners, so its `~` is that of whoever reads the config.
                if let Some(Value::String(folder)) = keys.get_mut("cwd") {
                    *folder = expand_home(folder);
                }
                let keys = errors.within(&format!("checkouts.{name}"), |errors| job_keys(keys, errors));
                merged.insert(name, keys);
            }
        })
    }

    /// Has `read` apply the section `name` of each file in turn, and stops at the first file with errors.
    pub fn merge<T: Default>(&self, name: &str, read: impl Fn(&mut T, Value, &mut FieldErrors)) -> Result<T> {
        let mut merged = T::default();
        for section in self.0.iter().filter(|section| section.name == name) {
            let mut errors = FieldErrors::default();
            read(&mut merged, section.value.clone(), &mut errors);
            errors
                .or(())
                .map_err(|errors| Error::Config { file: section.file.clone(), problem: errors.to_string() })?;
        }
        Ok(merged)
    }
}

/// Gives the keys of a section. If it is no table, adds an error and gives none.
pub fn expect_table(name: &str, section: Value, errors: &mut FieldErrors) -> Map<String, Value> {
    if let Value::Object(keys) = section {
        return keys;
    }
    if name == "track" {
        errors.add(name, "expected a table, [track.mlflow] or [track.wandb]; a job's goes under [defaults]");
    } else {
        errors.add(name, format!("expected a table, [{name}]"));
    }
    Map::new()
}

fn job_keys(keys: Map<String, Value>, errors: &mut FieldErrors) -> Draft {
    let draft = Draft::read(keys, errors);
    draft.check(errors);
    draft
}
