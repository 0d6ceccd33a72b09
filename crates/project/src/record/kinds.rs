//! Telling code from data by the names of files and folders. A job gets its code as it was at the submit, and its data as
//! it is now.

use std::borrow::Cow;
use std::path::Path;

use trainyard_model::content::{CONFIG_EXTENSIONS, JSON_EXTENSIONS};

const SOURCE_EXTENSIONS: &[&str] = &[
    "py", "ipynb", "sh", "bash", "zsh", "slurm", "sbatch", "r", "jl", "lua", "pl", "js", "ts", "m", "mk", "sql", "awk",
    "j2", "jinja", "jinja2",
];
const COMPILED_EXTENSIONS: &[&str] = &["pyx", "pxd", "c", "cc", "cpp", "h", "hpp", "cu", "cuh"];
/// These formats may hold settings or data, as JSON may.
const TEXT_EXTENSIONS: &[&str] = &["txt", "xml"];
const WEIGHTS_EXTENSIONS: &[&str] =
    &["safetensors", "pt", "pth", "ckpt", "bin", "h5", "keras", "onnx", "gguf", "msgpack"];

/// Words in the names of files, folders and flags. Each word of these lists also counts with an `s` after it.
const CONFIG_WORDS: &[&str] = &["config", "configuration", "conf", "cfg"];
/// A folder holds configs only if its name ends in one of these words: `option-pricing` does not.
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
/// A file with such a word in its name is never copied, and a job needs its current content anyway.
const CREDENTIAL_WORDS: &[&str] = &["secret", "credential", "password"];
/// `train.yaml` is a config, and `train.json` is data.
const SPLIT_WORDS: &[&str] = &["train", "val", "valid", "validation", "dev", "test", "eval"];
/// Folders that tools generate. They may have copies of the code, but no job runs those.
const GENERATED_FOLDERS: &[&str] =
    &["__pycache__", "node_modules", "site-packages", "wandb", "mlruns", "lightning_logs", "multirun"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CodeClass {
    /// A source file that the command names. It may be a notebook with large pictures.
    Script,
    Source,
    Config,
    /// A JSON file whose name does not tell whether it has settings or data.
    Json,
}

impl CodeClass {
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

/// What a folder, or the value of a flag, holds according to its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NamedPurpose {
    Any,
    Config,
    /// A name for data inside a folder of configs. `conf/data` holds configs, but `recipes/asr/data` does not.
    Either,
    Data,
}

impl NamedPurpose {
    /// Judges the name of a flag, or the stem of a file.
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

    /// The purpose of the subfolder `name` in a folder of this purpose.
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

/// Returns `None` for data. `purpose` is that of the file's folder.
pub(super) fn classify(name: &str, purpose: NamedPurpose) -> Option<CodeClass> {
    if has_source_name(name) {
        return Some(CodeClass::Source);
    }
    let is_config = has_extension(name, CONFIG_EXTENSIONS);
    let is_json = has_extension(name, JSON_EXTENSIONS);
    if !(is_config || is_json || has_extension(name, TEXT_EXTENSIONS)) {
        return None;
    }
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let is_split = has_word(stem, SPLIT_WORDS);
    match (purpose, NamedPurpose::of(stem)) {
        _ if has_word(stem, CREDENTIAL_WORDS) => None,
        (NamedPurpose::Data, _) => None,
        // This includes `dataset.yaml`, which says where the data is.
        _ if is_config => Some(CodeClass::Config),
        // A hyperparameter search writes `best_params.json`, so that may be a result.
        (NamedPurpose::Any, NamedPurpose::Config) if is_json && has_word(stem, &["best"]) => Some(CodeClass::Json),
        (_, NamedPurpose::Config) => Some(CodeClass::Config),
        (NamedPurpose::Config, own) if is_json || (own == NamedPurpose::Any && !is_split) => Some(CodeClass::Config),
        (NamedPurpose::Any | NamedPurpose::Either, NamedPurpose::Any) if is_json && !is_split => Some(CodeClass::Json),
        _ => None,
    }
}

pub(super) fn is_config_format(name: &str) -> bool {
    has_extension(name, CONFIG_EXTENSIONS)
}

pub(super) fn is_text(name: &str) -> bool {
    has_extension(name, TEXT_EXTENSIONS) && !has_word(name, CREDENTIAL_WORDS)
}

fn has_source_name(name: &str) -> bool {
    has_extension(name, SOURCE_EXTENSIONS) || has_extension(name, COMPILED_EXTENSIONS) || name == "Makefile"
}

fn name_of(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

pub fn is_source(path: &Path) -> bool {
    has_source_name(&name_of(path))
}

pub fn is_compiled(path: &Path) -> bool {
    has_extension(&name_of(path), COMPILED_EXTENSIONS)
}

pub fn is_weights(path: &Path) -> bool {
    has_extension(&name_of(path), WEIGHTS_EXTENSIONS)
}

/// Whether the name of the file's folder, or of that folder's parent, says that it holds configs.
pub fn is_among_configs(path: &Path) -> bool {
    path.ancestors().skip(1).take(2).any(|folder| NamedPurpose::of_folder(&name_of(folder)) == NamedPurpose::Config)
}

/// Whether a recorded file is JSON that may hold results as well as settings.
pub fn is_plain_json(path: &Path) -> bool {
    classify(&name_of(path), NamedPurpose::Any) == Some(CodeClass::Json) && !is_among_configs(path)
}

/// Whether a file of this name would be recorded in a folder of configs, the most inclusive kind.
pub fn may_be_code(path: &Path) -> bool {
    let mut folders = path.parent().into_iter().flat_map(Path::iter).filter_map(|folder| folder.to_str());
    classify(&name_of(path), NamedPurpose::Config).is_some()
        && !folders.any(|folder| folder == ".hydra" || GENERATED_FOLDERS.contains(&folder))
}

/// Whether a file that was added after a submit could change what the job runs, rather than only what it reads.
pub fn is_surely_code(path: &Path) -> bool {
    let is_in_configs =
        path.parent().is_some_and(|folder| NamedPurpose::of_folder(&name_of(folder)) == NamedPurpose::Config);
    is_source(path) || (is_in_configs && has_extension(&name_of(path), CONFIG_EXTENSIONS))
}

pub(super) fn is_skipped_folder(folder: &str) -> bool {
    folder.starts_with('.') || folder.ends_with(".egg-info") || GENERATED_FOLDERS.contains(&folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_code_by_its_name_and_its_folders() {
        let cases = [
            ("train.py", Some(CodeClass::Source)),
            ("data/dataset.py", Some(CodeClass::Source)),
            ("train.yaml", Some(CodeClass::Config)),
            ("conf/data/cifar.yaml", Some(CodeClass::Config)),
            ("configs/train.json", Some(CodeClass::Config)),
            ("ds_config.json", Some(CodeClass::Config)),
            ("args.txt", Some(CodeClass::Config)),
            ("bert_base.json", Some(CodeClass::Json)),
            ("best_params.json", Some(CodeClass::Json)),
            ("train_params/a.json", Some(CodeClass::Config)),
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
            assert_eq!(
                classify(name, names.into_iter().fold(NamedPurpose::Any, NamedPurpose::inside)),
                expected,
                "{path}"
            );
        }
    }
}
