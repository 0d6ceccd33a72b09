//! The sections that are checked only when they are needed, so that a slip in one keeps nobody from cancelling a job.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use trainyard_model::spec::{Draft, FieldErrors};
use trainyard_recipe::{Checkouts, expand_home};
use trainyard_server::{Channel, Settings, Trackers};

use crate::exit::Usage;

/// Each with its file and its name.
#[derive(Debug, Default)]
pub(crate) struct OnDemand(Vec<(PathBuf, String, Value)>);

impl OnDemand {
    pub(super) const SECTIONS: [&str; 4] = ["defaults", "checkouts", "notify", "track"];

    pub(super) fn add(&mut self, file: &Path, name: String, section: Value) {
        self.0.push((file.to_owned(), name, section));
    }

    /// For a submit, after which it would be too late to learn that nobody will be notified.
    pub(crate) fn check(&self) -> Result<(), Usage> {
        self.defaults().and(self.checkouts()).and(self.channels()).and(self.trackers()).map(drop)
    }

    pub(crate) fn for_the_server(&self) -> Settings {
        Settings {
            defaults: self.defaults().map_err(|error| error.0),
            checkouts: self.checkouts().map_err(|error| error.0),
            channels: self.channels().map_err(|error| error.0),
            trackers: self.trackers().map_err(|error| error.0),
        }
    }

    pub(crate) fn defaults(&self) -> Result<Draft, Usage> {
        self.fold("defaults", |all: &mut Draft, section, errors| {
            let keys = table("defaults", section, errors);
            *all = errors.within("defaults", |errors| job_keys(keys, errors)).upon(std::mem::take(all));
        })
    }

    pub(crate) fn checkouts(&self) -> Result<Checkouts, Usage> {
        self.fold("checkouts", |all: &mut Checkouts, section, errors| {
            for (name, place) in table("checkouts", section, errors) {
                let mut keys =
                    place.as_object().cloned().unwrap_or_else(|| Map::from_iter([("cwd".to_owned(), place)]));
                // It is the same folder for all owners.
                if let Some(Value::String(folder)) = keys.get_mut("cwd") {
                    *folder = expand_home(folder);
                }
                all.insert(name.clone(), errors.within(&format!("checkouts.{name}"), |errors| job_keys(keys, errors)));
            }
        })
    }

    fn channels(&self) -> Result<Vec<Channel>, Usage> {
        self.fold("notify", |all: &mut Vec<_>, section, errors| {
            let Ok(tables) = serde_json::from_value::<Vec<Map<_, _>>>(section) else {
                return errors.add("notify", "each goes under a [[notify]] of its own, with two pairs of brackets");
            };
            let read =
                |(number, keys)| errors.within(&format!("notify[{number}]"), |errors| Channel::read(keys, errors));
            *all = (1u32..).zip(tables).filter_map(read).collect();
        })
    }

    fn trackers(&self) -> Result<Trackers, Usage> {
        self.fold("track", |all: &mut Trackers, section, errors| {
            for (name, keys) in table("track", section, errors) {
                for (key, value) in table(&format!("track.{name}"), keys, errors) {
                    all.set(&name, &key, &value)
                        .unwrap_or_else(|problem| errors.add(&format!("track.{name}.{key}"), problem));
                }
            }
        })
    }

    /// Each file goes over those before it.
    fn fold<T: Default>(&self, name: &str, read: impl Fn(&mut T, Value, &mut FieldErrors)) -> Result<T, Usage> {
        self.0.iter().filter(|(_, section, _)| section == name).try_fold(T::default(), |mut all, (file, _, section)| {
            let mut errors = FieldErrors::default();
            read(&mut all, section.clone(), &mut errors);
            errors.or(all).map_err(|errors| Usage(format!("{}: {errors}", file.display())))
        })
    }
}

fn table(name: &str, section: Value, errors: &mut FieldErrors) -> Map<String, Value> {
    let advice = if name == "track" {
        "[track.mlflow] or [track.wandb]; a job's goes under [defaults]".to_owned()
    } else {
        format!("[{name}]")
    };
    serde_json::from_value(section)
        .map_err(|_| errors.add(name, format!("expected a table, {advice}")))
        .unwrap_or_default()
}

fn job_keys(keys: Map<String, Value>, errors: &mut FieldErrors) -> Draft {
    let draft = Draft::read(keys, errors);
    draft.check(errors);
    draft
}
