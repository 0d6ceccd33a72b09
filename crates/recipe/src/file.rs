//! A job file: job keys, declared parameters and presets.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};
use trainyard_model::spec::{Draft, FieldErrors, FileLayers, Layers, Param, Table, unknown_key};

use crate::source::{TomlSource, read_text};
use crate::{Checkouts, expand_home};

/// The keys that a job file may have besides the job keys.
const OWN_KEYS: [&str; 6] = ["description", "presets", "checkout", "env_unless_set", "recipe", "preset"];
const CHECKOUT: &str = "{{checkout}}";

#[derive(Clone, Debug)]
pub struct JobFile {
    pub(crate) source: TomlSource,
    pub(crate) description: Option<String>,
    /// The recipe that this file's keys override.
    pub recipe: Option<String>,
    pub preset: Option<String>,
    checkout: Option<String>,
    env_unless_set: Table,
    pub(crate) draft: Draft,
    /// `[params]` and `[sweep]`, as they are written.
    pub(crate) params: Map<String, Value>,
    /// Each preset as a draft, and as it is written.
    pub(crate) presets: BTreeMap<String, (Draft, Map<String, Value>)>,
    /// The errors of the keys that could not be read, and are left out.
    pub(crate) errors: FieldErrors,
}

impl JobFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = read_text(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Self::parse(path.display().to_string(), &text)
    }

    pub(crate) fn parse(name: String, text: &str) -> Result<Self, String> {
        let (source, mut keys) = TomlSource::parse(name, text)?;
        let mut errors = FieldErrors::default();
        if keys.get("preset").is_some_and(Value::is_object) {
            errors.add("preset", "presets are written [presets.NAME]");
        }
        let [description, recipe, preset, checkout] =
            ["description", "recipe", "preset", "checkout"].map(|key| errors.take_text(&mut keys, key));
        let unless_set = serde_json::from_value(keys.remove("env_unless_set").unwrap_or(json!({})));
        let env_unless_set = unless_set
            .map_err(|_| errors.add("env_unless_set", "expected a table of texts in quotes"))
            .unwrap_or_default();
        let presets = keys.remove("presets");

        let declarations = keys.get_mut("params").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut);
        for under in declarations.filter_map(|declaration| declaration.get_mut("under")) {
            *under = under.as_str().map_or_else(|| under.clone(), |path| expand_home(path).into());
        }
        let known = [&OWN_KEYS[..], &Draft::KEYS].concat();
        for key in keys.keys().filter(|key| !known.contains(&key.as_str()) && *key != "set") {
            errors.add(key, unknown_key(key, &known));
        }
        let params =
            ["sweep", "params"].iter().filter_map(|key| keys.get(*key)?.as_object().cloned()).flatten().collect();
        let presets = read_presets(presets, &params, &mut errors);
        let draft = Draft::read(keys, &mut errors);
        Ok(Self { source, description, recipe, preset, checkout, env_unless_set, draft, params, presets, errors })
    }

    /// Adds this file to `layers`, with the chosen preset and with its checkout.
    pub fn apply(&self, layers: &mut Layers, preset: Option<&str>, checkouts: &Checkouts, errors: &mut FieldErrors) {
        let preset = preset.map(|name| self.preset(name)).transpose().unwrap_or_else(|problem| {
            errors.add("preset", problem);
            None
        });
        let checkout = self.checkout.as_ref().and_then(|name| checkouts.get(name));
        layers.add_file(&FileLayers { preset, checkout, own_keys: &self.draft, env_unless_set: &self.env_unless_set });

        let Some(name) = &self.checkout else { return };
        let draft = &mut layers.explicit;
        if checkout.is_none() && draft.cwd.is_none() && draft.repo.is_none() {
            let advice = format!("say where {name} is, in config.toml: [checkouts] and then {name} = \"/its/folder\"");
            errors.add("checkout", advice);
        }
        let folder = draft.cwd.as_deref().filter(|_| draft.repo.is_none()).map_or(".".to_owned(), expand_home);
        for value in draft.env.values_mut() {
            *value = value.replace(CHECKOUT, &folder);
        }
    }

    pub fn has_preset(&self, name: &str) -> bool {
        self.presets.contains_key(name)
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.0.is_empty()
    }

    /// Formats the file's own errors and those of the whole job, one on each line. An error gets its location in the
    /// file
    /// unless the value came from the request.
    pub fn explain(&self, errors: &FieldErrors, request: &Draft, preset: Option<&str>) -> String {
        let request = json!(request);
        let mut located = Vec::new();
        for (field, problem) in &self.errors.0 {
            located.push((self.source.offset(field), field, problem));
        }
        // A value that could not be read is not also reported as missing.
        for (field, problem) in errors.0.iter().filter(|(field, _)| !self.has_error_at(field)) {
            let requested = match field.split_once('.') {
                Some((key, name)) => &request[key][name],
                None => &request[field],
            };
            let offset = if requested.is_null() { self.offset_of(field, preset) } else { None };
            located.push((offset, field, problem));
        }
        located.sort_by_key(|&(offset, ..)| offset.unwrap_or(usize::MAX));

        let lines = located.into_iter().map(|(offset, field, problem)| match offset {
            Some(offset) => format!("{}: {field}: {problem}", self.source.location(offset)),
            None => format!("{field}: {problem}"),
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Whether `field`, or a key within it, could not be read.
    fn has_error_at(&self, field: &str) -> bool {
        let mut suffixes = self.errors.0.keys().filter_map(|own| own.strip_prefix(field));
        suffixes.any(|suffix| suffix.is_empty() || suffix.starts_with('.'))
    }

    /// Where the file gives `field` its value: in the chosen preset, or else among its own keys.
    fn offset_of(&self, field: &str, preset: Option<&str>) -> Option<usize> {
        // A sweep may be written as a list under `params`.
        let paths = [field.to_owned(), field.replacen("sweep.", "params.", 1)];
        if let Some(preset) = preset {
            let mut in_preset = paths.iter().map(|path| format!("presets.{preset}.{path}"));
            if let Some(path) = in_preset.find(|path| self.source.has(path)) {
                return self.source.offset(&path);
            }
        }
        paths.iter().find_map(|path| self.source.offset(path))
    }

    /// Whether the file says in which folder its job runs.
    pub fn has_folder(&self) -> bool {
        self.draft.cwd.is_some() || self.checkout.is_some()
    }

    pub fn declared(&self) -> &BTreeMap<String, Param> {
        &self.draft.types
    }

    fn preset(&self, name: &str) -> Result<&Draft, String> {
        let known: Vec<_> = self.presets.keys().map(String::as_str).collect();
        self.presets.get(name).map(|(draft, _)| draft).ok_or_else(|| match known[..] {
            [] => "it has no presets".to_owned(),
            _ => format!("there is no preset {name:.64?}; it has {}", known.join(", ")),
        })
    }
}

fn read_presets(
    tables: Option<Value>,
    params: &Map<String, Value>,
    errors: &mut FieldErrors,
) -> BTreeMap<String, (Draft, Map<String, Value>)> {
    let tables = serde_json::from_value::<BTreeMap<String, Map<String, Value>>>(tables.unwrap_or(json!({})));
    let tables = tables.map_err(|_| errors.add("presets", "expected a table for each, like [presets.smoke]"));
    let read = |(name, written): (String, Map<String, Value>)| {
        let mut keys = written.clone();
        let draft = errors.within(&format!("presets.{name}"), |errors| {
            errors.take_text(&mut keys, "description");
            let misplaced = keys.keys().filter(|key| !Draft::KEYS.contains(&key.as_str()) && params.contains_key(*key));
            for key in misplaced {
                errors.add(key, format!("is a parameter; write params = {{ {key} = … }}"));
            }
            Draft::read(keys, errors)
        });
        (name, (draft, written))
    };
    tables.unwrap_or_default().into_iter().map(read).collect()
}
