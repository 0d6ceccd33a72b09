//! Trainer profiles: the job keys that have a known framework save and resume, and the signs of that framework in a script.

use std::collections::BTreeSet;
use std::path::PathBuf;

use regex::bytes::Regex;
use serde_json::json;
use trainyard_model::spec::{Draft, FieldErrors, Layers, metric_pattern, unknown, unknown_key};

use crate::folders::{find_file, names_in};
use crate::source::{TomlSource, read_text};

const BUILT_IN: [(&str, &str); 5] = [
    ("hf", include_str!("../trainers/hf.toml")),
    ("lightning", include_str!("../trainers/lightning.toml")),
    ("sd-scripts", include_str!("../trainers/sd-scripts.toml")),
    ("timm", include_str!("../trainers/timm.toml")),
    ("ultralytics", include_str!("../trainers/ultralytics.toml")),
];

/// The keys of a profile. All but the first two are job keys.
const KEYS: [&str; 10] = [
    "description",
    "looks_like",
    "checkpoint",
    "resume_arg",
    "stop_signal",
    "saves_on_stop",
    "grace",
    "metrics_from",
    "metric",
    "env",
];

/// The folders with profiles. A profile overrides those of its name in earlier folders, and one that is built in.
#[derive(Clone, Debug)]
pub struct Trainers(pub Vec<PathBuf>);

struct Profile {
    description: Option<String>,
    /// A job uses this trainer if its command and script match all of these.
    looks_like: Vec<Regex>,
    keys: Draft,
}

#[derive(Debug, thiserror::Error)]
pub enum TrainerError {
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    FaultyProfile(String),
}

/// A trainer that a job seems to use.
#[derive(Debug, PartialEq, Eq)]
pub struct RecognizedTrainer {
    pub name: String,
    pub description: String,
}

impl Trainers {
    /// Adds the profile of the job's `trainer` to `layers`, if it has one.
    pub fn apply(&self, layers: &mut Layers) -> Result<(), TrainerError> {
        if let Some(name) = layers.trainer() {
            let profile = self.load(name)?;
            layers.add_trainer(profile.keys);
        }
        Ok(())
    }

    /// `text` is a job's command with its script.
    pub fn recognize(&self, text: &str) -> Option<RecognizedTrainer> {
        self.names().into_iter().find_map(|name| {
            let Profile { description, looks_like, .. } = self.load(&name).ok()?;
            let is_match = !looks_like.is_empty() && looks_like.iter().all(|sign| sign.is_match(text.as_bytes()));
            is_match.then(|| RecognizedTrainer { description: description.unwrap_or_else(|| name.clone()), name })
        })
    }

    fn names(&self) -> BTreeSet<String> {
        names_in(&self.0).chain(BUILT_IN.map(|(name, _)| name.to_owned())).collect()
    }

    fn load(&self, name: &str) -> Result<Profile, TrainerError> {
        let profile = if let Some(path) = find_file(&self.0, name) {
            let text = read_text(&path).map_err(|error| format!("cannot read {}: {error}", path.display()));
            text.and_then(|text| Profile::parse(path.display().to_string(), &text))
        } else if let Some((_, text)) = BUILT_IN.into_iter().find(|&(known, _)| known == name) {
            Profile::parse(name.to_owned(), text)
        } else {
            let names = self.names();
            let known: Vec<_> = names.iter().map(String::as_str).collect();
            return Err(TrainerError::Unknown(unknown("trainer", name, &known)));
        };
        profile.map_err(TrainerError::FaultyProfile)
    }
}

impl Profile {
    /// The error has a line for each mistake in the file.
    fn parse(file_name: String, text: &str) -> Result<Self, String> {
        let (source, mut table) = TomlSource::parse(file_name, text)?;
        let mut errors = FieldErrors::default();
        for key in table.keys().filter(|key| !KEYS.contains(&key.as_str())) {
            errors.add(key, unknown_key(key, &KEYS));
        }
        table.retain(|key, _| KEYS.contains(&key.as_str()));
        if !table.contains_key("checkpoint") {
            errors.add("checkpoint", "a profile needs the glob that finds its trainer's checkpoints");
        }
        let description = errors.take_text(&mut table, "description");
        let signs = serde_json::from_value::<Vec<String>>(table.remove("looks_like").unwrap_or(json!([])));
        let looks_like = signs
            .map_err(|_| "expected a list of regexes in quotes".to_owned())
            .and_then(|signs| signs.iter().map(|sign| metric_pattern(sign)).collect())
            .map_err(|problem| errors.add("looks_like", problem))
            .unwrap_or_default();
        let keys = Draft::read(table, &mut errors);
        keys.check(&mut errors);

        let describe = |(field, problem): (&String, &String)| {
            let place = source.offset(field).map_or_else(|| source.name.clone(), |offset| source.location(offset));
            format!("{place}: {field}: {problem}")
        };
        let lines: Vec<_> = errors.0.iter().map(describe).collect();
        if lines.is_empty() { Ok(Self { description, looks_like, keys }) } else { Err(lines.join("\n")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_built_in_trainer_is_recognized_in_its_own_scripts_alone() {
        let cases = [
            ("from transformers import Trainer, TrainingArguments", Some("hf")),
            ("from trl import SFTConfig, SFTTrainer", Some("hf")),
            ("import lightning as L\nfrom transformers import AutoModel\nL.Trainer().fit(model)", Some("lightning")),
            ("from pytorch_lightning.cli import LightningCLI", Some("lightning")),
            ("yolo detect train data=coco8.yaml\n", Some("ultralytics")),
            ("from ultralytics import YOLO\nYOLO('a.pt').train(data='b.yaml')", Some("ultralytics")),
            ("from timm import utils\nadd_argument('--resume')\nutils.CheckpointSaver(model)", Some("timm")),
            ("accelerate launch sdxl_train_network.py", Some("sd-scripts")),
            ("from lightning import Fabric", None),
            ("import timm\nmodel = timm.create_model('resnet18')\nmodel.train()", None),
            ("yolo predict source=train.jpg\n", None),
            ("from transformers import pipeline", None),
        ];
        for (text, expected) in cases {
            assert_eq!(Trainers(Vec::new()).recognize(text).map(|it| it.name).as_deref(), expected, "{text}");
        }
    }
}
