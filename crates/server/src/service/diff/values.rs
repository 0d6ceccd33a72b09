//! The named values in which two jobs differ.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trainyard_model::api::{ChangedValue, DiffSection};
use trainyard_model::content::{Digest, SHORT};
use trainyard_model::joined;
use trainyard_model::manifest::Manifest;
use trainyard_model::spec::{Spec, shell};

use super::Side;
use crate::compare::parameters;

#[derive(Default)]
struct Values(BTreeMap<(DiffSection, String), String>);

pub(super) fn changed(sides: &[Side; 2], not_compared: &mut Vec<String>) -> Vec<ChangedValue> {
    let mut shown = sides.each_ref().map(|side| Values::of_spec(&side.redactor.redact(side.spec.clone())));
    let [old_secrets, new_secrets] = sides.each_ref().map(|side| Values::of_spec(&side.spec));

    let all_have = |has: fn(&Manifest) -> bool| sides.iter().all(|side| has(&side.manifest));
    let have_started = all_have(|manifest| manifest.machine.is_some());
    let have_packages = all_have(|manifest| manifest.dependencies.is_some());
    for (Side { manifest, .. }, values) in sides.iter().zip(&mut shown) {
        values.add_code_and_data(manifest);
        if have_started {
            values.add_machine(manifest);
        }
        if have_packages {
            values.add_packages(manifest);
        }
        let job = manifest.job;
        if manifest.machine.is_none() {
            not_compared.push(format!("packages and machine: job {job} has none on record"));
        } else if manifest.dependencies.is_none() {
            not_compared.push(format!("packages: job {job} has none on record"));
        }
    }

    let [Values(old), Values(new)] = &shown;
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let differs = |key: &&_| old.get(key) != new.get(key) || old_secrets.0.get(key) != new_secrets.0.get(key);
    let change = |key @ (section, name): &(DiffSection, String)| ChangedValue {
        section: *section,
        name: name.clone(),
        old: old.get(key).cloned(),
        new: new.get(key).cloned(),
    };
    keys.into_iter().filter(differs).map(change).collect()
}

impl Values {
    fn add(&mut self, section: DiffSection, name: &str, value: Option<impl ToString>) {
        self.0.extend(value.map(|value| ((section, name.to_owned()), value.to_string())));
    }

    fn of_spec(spec: &Spec) -> Self {
        let mut values = Self::default();
        for (name, value) in parameters(spec) {
            values.add(DiffSection::Parameters, &name, Some(value));
        }
        for (name, value) in &spec.env {
            values.add(DiffSection::Variables, name, Some(value));
        }
        for (key, value) in serde_json::json!(spec).as_object().into_iter().flatten() {
            match key.as_str() {
                // These have sections of their own.
                "params" | "types" | "env" | "data" | "provenance" => {}
                "input" => values.add_json(DiffSection::Data, key, value),
                "repo" | "rev" => values.add_json(DiffSection::Code, key, value),
                _ => values.add_json(DiffSection::Keys, key, value),
            }
        }
        values
    }

    /// Each entry of a table counts by itself, as `tag.study`.
    fn add_json(&mut self, section: DiffSection, name: &str, value: &Value) {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match value {
            Value::Null => {}
            Value::Object(table) => {
                for (key, value) in table {
                    self.add_json(section, &format!("{name}.{key}"), value);
                }
            }
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(text).collect();
                self.add(section, name, Some(shell::join(&items)).filter(|list| !list.is_empty()));
            }
            _ => self.add(section, name, Some(text(value))),
        }
    }

    fn add_code_and_data(&mut self, Manifest { code, data, .. }: &Manifest) {
        let commit = code.git.as_ref().map(|git| {
            let changes = if git.dirty { " with changes" } else { "" };
            format!("{:.SHORT$}{changes}", git.commit)
        });
        self.add(DiffSection::Code, "commit", commit);
        for set in data {
            self.add(DiffSection::Data, &set.name.0, Some(short(set.sha256)));
        }
    }

    fn add_packages(&mut self, manifest: &Manifest) {
        let Some(dependencies) = &manifest.dependencies else { return };
        self.add(DiffSection::Packages, "python", dependencies.python.as_ref());
        // A package may be listed by both conda and pip.
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        for package in &dependencies.packages {
            let (name, version) = package.split_once(['=', ' ']).unwrap_or((package, ""));
            versions.entry(name).or_default().push(version.trim_start_matches('='));
        }
        for (name, versions) in versions {
            self.add(DiffSection::Packages, name, joined(versions, ", "));
        }
    }

    fn add_machine(&mut self, manifest: &Manifest) {
        self.add(DiffSection::Packages, "image id", manifest.image.as_ref().map(|image| &image.id));
        let Some(machine) = &manifest.machine else { return };
        // Which of several equal cards a job got says nothing of its result.
        let models = machine.gpus.iter().map(|gpu| gpu.name.as_deref().unwrap_or("unknown"));
        self.add(DiffSection::Machine, "gpus", joined(models, ", "));
        self.add(DiffSection::Machine, "node", manifest.node.as_ref());
        self.add(DiffSection::Machine, "host", Some(&machine.host));
        self.add(DiffSection::Machine, "platform", Some(&machine.platform));
        self.add(DiffSection::Machine, "driver", machine.driver.as_ref());
        self.add(DiffSection::Machine, "trainyard", Some(&machine.version));
    }
}

fn short(digest: Digest) -> String {
    format!("{digest:.SHORT$}")
}
