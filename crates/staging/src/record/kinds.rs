//! Telling code from data, by names. A job gets its code as it was at the submit, and its data as it is.

use std::path::Path;

const SOURCE: &[&str] = &[
    "py", "pyx", "pxd", "ipynb", "sh", "bash", "zsh", "slurm", "sbatch", "r", "jl", "lua", "pl", "js", "ts", "m", "c",
    "cc", "cpp", "h", "hpp", "cu", "cuh", "mk", "sql", "awk", "j2", "jinja", "jinja2",
];
const CONFIG: &[&str] =
    &["yaml", "yml", "toml", "ini", "cfg", "conf", "gin", "jsonnet", "libsonnet", "hocon", "prototxt", "pbtxt", "args"];
/// These hold settings as well as data.
const JSON: &[&str] = &["json", "json5", "jsonc"];
const TEXT: &[&str] = &["txt", "xml"];
const WEIGHTS: &[&str] = &["safetensors", "pt", "pth", "ckpt", "bin", "h5", "keras", "onnx", "gguf", "msgpack"];

/// Words in the names of files, folders and flags. Each also counts with an `s` after it.
const CONFIG_WORDS: &[&str] = &[
    "config",
    "configuration",
    "conf",
    "cfg",
    "param",
    "hparam",
    "hyperparam",
    "hyperparameter",
    "hyp",
    "setting",
    "option",
    "arg",
    "recipe",
    "deepspeed",
];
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
    Source,
    Config,
    /// Nothing in its name says what it is.
    Json,
}

impl Class {
    /// A larger file is data, whatever it is called.
    pub(super) fn max_size(self) -> u64 {
        match self {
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
    Data,
}

impl Purpose {
    pub(super) fn of(name: &str) -> Self {
        if has_word(name, CONFIG_WORDS) {
            Self::Config
        } else if has_word(name, DATA_WORDS) {
            Self::Data
        } else {
            Self::Any
        }
    }

    /// That of a folder in this one. `conf/data` holds configs, and so does `data/configs`.
    pub(super) fn inside(self, name: &str) -> Self {
        match (self, Self::of(name)) {
            (Self::Config, _) | (_, Self::Config) => Self::Config,
            (Self::Data, _) | (_, Self::Data) => Self::Data,
            (Self::Any, Self::Any) => Self::Any,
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
    if has_extension(name, SOURCE) || name == "Makefile" {
        return Some(Class::Source);
    }
    let is_config = has_extension(name, CONFIG);
    let is_json = has_extension(name, JSON);
    if !(is_config || is_json || has_extension(name, TEXT)) {
        return None;
    }
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    match (purpose, Purpose::of(stem)) {
        _ if has_word(stem, CREDENTIAL_WORDS) => None,
        (Purpose::Data, _) => None,
        (Purpose::Config, _) | (_, Purpose::Config) => Some(Class::Config),
        // Such as `dataset.yaml`, which says where the data is.
        _ if is_config => Some(Class::Config),
        (Purpose::Any, Purpose::Any) if is_json && !has_word(stem, SPLITS) => Some(Class::Json),
        _ => None,
    }
}

/// Whether a file of this name is recorded in some folder, or could be.
pub fn may_be_code(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut folders = path.parent().into_iter().flat_map(Path::iter).filter_map(|folder| folder.to_str());
    classify(&name, Purpose::Config).is_some()
        && !folders.any(|folder| folder == ".hydra" || GENERATED.contains(&folder))
}

/// Whether a file that is new since a submit could change what the job runs, rather than what it reads.
pub fn is_surely_code(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    has_extension(&name, SOURCE) || (Purpose::of(&folder) == Purpose::Config && has_extension(&name, CONFIG))
}

pub(super) fn is_weights(name: &str) -> bool {
    has_extension(name, WEIGHTS)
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
