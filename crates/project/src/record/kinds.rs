//! Telling code from data, by names. A job gets its code as it was at the submit, and its data as it is.

use std::borrow::Cow;
use std::path::Path;

const SOURCE: &[&str] = &[
    "py", "ipynb", "sh", "bash", "zsh", "slurm", "sbatch", "r", "jl", "lua", "pl", "js", "ts", "m", "mk", "sql", "awk",
    "j2", "jinja", "jinja2",
];
const COMPILED: &[&str] = &["pyx", "pxd", "c", "cc", "cpp", "h", "hpp", "cu", "cuh"];
const CONFIG: &[&str] =
    &["yaml", "yml", "toml", "ini", "cfg", "conf", "gin", "jsonnet", "libsonnet", "hocon", "prototxt", "pbtxt", "args"];
/// These hold settings as well as data.
const JSON: &[&str] = &["json", "json5", "jsonc"];
const TEXT: &[&str] = &["txt", "xml"];
const WEIGHTS: &[&str] = &["safetensors", "pt", "pth", "ckpt", "bin", "h5", "keras", "onnx", "gguf", "msgpack"];

/// Words in the names of files, folders and flags. Each also counts with an `s` after it.
const CONFIG_WORDS: &[&str] = &["config", "configuration", "conf", "cfg"];
/// A folder is one of configs only if its name ends in one of these: `option-pricing` is not.
const SETTING_WORDS: &[&str] =
    &["param", "hparam", "hyperparam", "hyperparameter", "hyp", "setting", "option", "arg", "recipe", "deepspeed"];
const DATA_WORDS: &[&str] = &[
    "data",
    "dataset",
    "corpus",
    "input",
    "label",
    "annotation",
    "sample",
    "split",
    "shard",
    "vocab",
    "manifest",
    "index",
    "stat",
    "cache",
    "out",
    "output",
    "result",
    "metric",
    "score",
    "prediction",
    "summary",
    "history",
    "state",
    "status",
    "progress",
    "log",
    "run",
    "checkpoint",
    "ckpt",
];
/// Such a file is not copied anywhere, and a job needs it as it is now.
const CREDENTIAL_WORDS: &[&str] = &["secret", "credential", "password"];
/// `train.yaml` is a config, and `train.json` is data.
const SPLITS: &[&str] = &["train", "val", "valid", "validation", "dev", "test", "eval"];
/// What tools make. There may be copies of the code in them, but no job runs those.
const GENERATED: &[&str] =
    &["__pycache__", "node_modules", "site-packages", "wandb", "mlruns", "lightning_logs", "multirun"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// A source that the command names. A notebook may hold large pictures.
    Script,
    Source,
    Config,
    /// Nothing in its name says what it is.
    Json,
}

impl Class {
    /// A larger file is data, whatever it is called.
    pub(super) fn max_size(self) -> u64 {
        match self {
            Self::Script => 64 << 20,
            Self::Source => 4 << 20,
            Self::Config => 1 << 20,
            Self::Json => 64 << 10,
        }
    }
}

/// What a name says that a folder, or the value of a flag, holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Any,
    Config,
    /// Named as data among configs, as are both `conf/data` and `recipes/asr/data`.
    Either,
    Data,
}

impl Purpose {
    /// For a flag, or the stem of a file.
    pub(super) fn of(name: &str) -> Self {
        if has_word(name, SETTING_WORDS) { Self::Config } else { Self::of_folder(name) }
    }

    pub(super) fn of_folder(name: &str) -> Self {
        let last_word = name.rsplit(|c: char| !c.is_ascii_alphabetic()).find(|word| !word.is_empty());
        if has_word(name, CONFIG_WORDS) || last_word.is_some_and(|word| has_word(word, SETTING_WORDS)) {
            Self::Config
        } else if has_word(name, DATA_WORDS) {
            Self::Data
        } else {
            Self::Any
        }
    }

    /// That of a folder in this one.
    pub(super) fn inside(self, name: &str) -> Self {
        match (self, Self::of_folder(name)) {
            (_, Self::Config) => Self::Config,
            (Self::Config | Self::Either, Self::Data) => Self::Either,
            (_, Self::Data) => Self::Data,
            _ => self,
        }
    }
}

fn has_word(name: &str, words: &[&str]) -> bool {
    let is_listed = |word: &str| words.iter().any(|listed| listed.eq_ignore_ascii_case(word));
    name.split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| is_listed(word) || word.strip_suffix('s').is_some_and(is_listed))
}

fn has_extension(name: &str, extensions: &[&str]) -> bool {
    name.rsplit_once('.').is_some_and(|(_, own)| extensions.iter().any(|listed| listed.eq_ignore_ascii_case(own)))
}

/// Nothing for data. `purpose` is that of the file's folder.
pub(super) fn classify(name: &str, purpose: Purpose) -> Option<Class> {
    if has_source_name(name) {
        return Some(Class::Source);
    }
    let is_config = has_extension(name, CONFIG);
    let is_json = has_extension(name, JSON);
    if !(is_config || is_json || has_extension(name, TEXT)) {
        return None;
    }
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let is_split = has_word(stem, SPLITS);
    match (purpose, Purpose::of(stem)) {
        _ if has_word(stem, CREDENTIAL_WORDS) => None,
        (Purpose::Data, _) => None,
        // Such as `dataset.yaml`, which says where the data is.
        _ if is_config => Some(Class::Config),
        // A search writes its `best_params.json`.
        (Purpose::Any, Purpose::Config) if is_json && has_word(stem, &["best"]) => Some(Class::Json),
        (_, Purpose::Config) => Some(Class::Config),
        (Purpose::Config, own) if is_json || (own == Purpose::Any && !is_split) => Some(Class::Config),
        (Purpose::Any | Purpose::Either, Purpose::Any) if is_json && !is_split => Some(Class::Json),
        _ => None,
    }
}

pub(super) fn is_config_format(name: &str) -> bool {
    has_extension(name, CONFIG)
}

pub(super) fn is_text(name: &str) -> bool {
    has_extension(name, TEXT) && !has_word(name, CREDENTIAL_WORDS)
}

fn has_source_name(name: &str) -> bool {
    has_extension(name, SOURCE) || has_extension(name, COMPILED) || name == "Makefile"
}

fn name_of(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

pub fn is_source(path: &Path) -> bool {
    has_source_name(&name_of(path))
}

pub fn is_compiled(path: &Path) -> bool {
    has_extension(&name_of(path), COMPILED)
}

pub fn is_weights(path: &Path) -> bool {
    has_extension(&name_of(path), WEIGHTS)
}

/// Whether one of the two folders above it is named as one of configs.
pub fn is_among_configs(path: &Path) -> bool {
    path.ancestors().skip(1).take(2).any(|folder| Purpose::of_folder(&name_of(folder)) == Purpose::Config)
}

/// Whether a recorded file is JSON that may hold results as well as settings.
pub fn is_plain_json(path: &Path) -> bool {
    classify(&name_of(path), Purpose::Any) == Some(Class::Json) && !is_among_configs(path)
}

/// Whether a file of this name is recorded in some folder, or could be.
pub fn may_be_code(path: &Path) -> bool {
    let mut folders = path.parent().into_iter().flat_map(Path::iter).filter_map(|folder| folder.to_str());
    classify(&name_of(path), Purpose::Config).is_some()
        && !folders.any(|folder| folder == ".hydra" || GENERATED.contains(&folder))
}

/// Whether a file that is new since a submit could change what the job runs, rather than what it reads.
pub fn is_surely_code(path: &Path) -> bool {
    let is_in_configs = path.parent().is_some_and(|folder| Purpose::of_folder(&name_of(folder)) == Purpose::Config);
    is_source(path) || (is_in_configs && has_extension(&name_of(path), CONFIG))
}

pub(super) fn is_passed_over(folder: &str) -> bool {
    folder.starts_with('.') || folder.ends_with(".egg-info") || GENERATED.contains(&folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_code_by_its_name_and_its_folders() {
        let cases = [
            ("train.py", Some(Class::Source)),
            ("data/dataset.py", Some(Class::Source)),
            ("train.yaml", Some(Class::Config)),
            ("conf/data/cifar.yaml", Some(Class::Config)),
            ("configs/train.json", Some(Class::Config)),
            ("ds_config.json", Some(Class::Config)),
            ("args.txt", Some(Class::Config)),
            ("bert_base.json", Some(Class::Json)),
            ("best_params.json", Some(Class::Json)),
            ("train_params/a.json", Some(Class::Config)),
            ("option-pricing/data/prices.txt", None),
            ("recipes/asr/data/train.json", None),
            ("recipes/asr/train.txt", None),
            ("train.json", None),
            ("results.json", None),
            ("data/meta.yaml", None),
            ("outputs/run1/config.yaml", None),
            ("conf/secrets.yaml", None),
            ("labels.txt", None),
            ("table.csv", None),
            ("model.pt", None),
        ];
        for (path, expected) in cases {
            let mut names: Vec<_> = path.split('/').collect();
            let name = names.pop().unwrap();
            assert_eq!(classify(name, names.into_iter().fold(Purpose::Any, Purpose::inside)), expected, "{path}");
        }
    }
}
