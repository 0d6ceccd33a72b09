//! What a job asks for. Flags, `[defaults]` and the API each give a [`Draft`]; a checked draft is a [`Spec`].

mod check;
mod draft;
mod edit;
pub mod environment;
mod errors;
mod input;
mod keys;
mod launcher;
mod layers;
mod mount;
mod params;
mod placeholders;
mod provenance;
mod resolve;
mod sbatch;
pub mod shell;
mod supplies;
mod sweep;
mod track;
mod types;

use std::collections::BTreeMap;

pub use check::{check_labels, metric_pattern};
pub use edit::Edit;
pub use errors::{FieldErrors, unknown, unknown_key};
pub use input::Input;
pub use keys::{Draft, Flag, HelpSection, JobKey, KeyShape, Spec};
pub use launcher::Launcher;
pub use mount::Mount;
pub use placeholders::Placeholders;
pub use provenance::{Git, Provenance, Record, Script, Snapshot};
pub use sbatch::{GpuRequest, SbatchOption, sbatch_options};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use sweep::{Array, Axes, MAX_SWEEP, Sweep};
pub use track::{Track, Tracker};
pub use types::{Kind, Param, spelled, without_dots};

use crate::{JobId, Selector, Site};

/// The argument that makes the binary the job of a `trainyard shell`. The next is the socket's name.
pub const ATTACH_SHELL: &str = "attach-shell";

pub type Table = BTreeMap<String, String>;

/// The names of the placeholders in `text`.
pub(crate) fn placeholder_names(text: &str) -> impl Iterator<Item = &str> {
    placeholders::names(text)
}

/// An HTTP URL without what is before its `@`.
pub(crate) fn without_login(url: &str) -> String {
    supplies::login(url).map_or_else(|| url.to_owned(), |login| url.replacen(&format!("{login}@"), "", 1))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// A program and its arguments, which pass through no shell.
    Command(Vec<String>),
    Shell(String),
}

impl Program {
    pub fn argv(&self) -> Vec<String> {
        match self {
            Self::Command(argv) => argv.clone(),
            Self::Shell(line) => shell::BASH.iter().map(ToString::to_string).chain([line.clone()]).collect(),
        }
    }

    /// Roughly. An argument may be a shell line too, as after `bash -c`.
    pub fn words(&self) -> Vec<&str> {
        let texts = match self {
            Self::Command(argv) => argv.as_slice(),
            Self::Shell(line) => std::slice::from_ref(line),
        };
        let separates = |c: char| c.is_whitespace() || "'\";|&()<>".contains(c);
        texts.iter().flat_map(|text| text.split(separates)).collect()
    }

    /// The paths that may be its script, the likeliest first.
    pub fn scripts(&self) -> Vec<String> {
        let (words, whole) = (self.words(), if let Self::Command(argv) = self { argv.as_slice() } else { &[] });
        let named =
            whole.iter().map(String::as_str).chain(words.iter().copied()).filter(|it| script_stem(it).is_some());
        let modules = words.array_windows().filter(|[flag, _]| *flag == "-m").map(|[_, name]| name.replace('.', "/"));
        let modules = modules.flat_map(|path| [format!("{path}.py"), format!("{path}/__main__.py")]);
        let program = words.first().copied().filter(|program| program.starts_with("./"));
        named.map(str::to_owned).chain(modules).chain(program.map(str::to_owned)).collect()
    }

    /// The stem of the script that it runs, or else of the program.
    fn default_name(&self) -> String {
        let words = self.words();
        let plain = |word: &&str| !word.is_empty() && !word.starts_with('-') && !word.contains('=');
        let program = words.iter().copied().find(plain).and_then(|word| word.rsplit('/').next()).unwrap_or_default();
        let takes_module = program.starts_with("python") || ["torchrun", "accelerate", "uv"].contains(&program);
        let script = words.iter().enumerate().filter(|(_, word)| plain(word)).find_map(|(at, word)| {
            (takes_module && at > 0 && words[at - 1] == "-m").then_some(*word).or_else(|| script_stem(word))
        });
        let name: String =
            script.unwrap_or(program).chars().filter(|c| !c.is_control()).take(check::MAX_NAME).collect();
        if name.is_empty() { "job".to_owned() } else { name }
    }
}

fn script_stem(word: &str) -> Option<&str> {
    const SUFFIXES: [&str; 8] = [".py", ".sh", ".R", ".jl", ".ipynb", ".lua", ".pl", ".js"];
    SUFFIXES.iter().find_map(|suffix| word.rsplit('/').next()?.strip_suffix(suffix))
}

/// What a job takes over from the shell that submitted it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub env: Table,
    pub umask: u32,
    /// Soft resource limits by name. Null is unlimited.
    #[serde(default)]
    pub limits: BTreeMap<String, Option<u64>>,
    #[serde(default)]
    pub site: Option<Site>,
}

impl Spec {
    /// The spec of the job at `place` in its sweep, from 0.
    #[must_use]
    pub fn member(&self, place: u32) -> Self {
        let mut member = Self { sweep: Sweep::default(), ..self.clone() };
        member.params.extend(self.sweep.values(place));
        member
    }

    /// The ranges of ids that must have succeeded, once it is queued.
    pub fn dependencies(&self) -> Vec<(JobId, JobId)> {
        crate::without_overlaps(
            self.after.iter().chain(self.input.values().map(|input| &input.job)).filter_map(Selector::ends),
        )
    }

    /// Whether it is that of a `trainyard shell`, whose output goes to a terminal.
    pub fn is_interactive(&self) -> bool {
        matches!(&self.program, Program::Command(argv) if argv.get(1).is_some_and(|argument| argument == ATTACH_SHELL))
    }

    /// Whether an input or a data set has this name.
    fn brings(&self, name: &str) -> bool {
        self.input.contains_key(name) || self.data.iter().any(|set| set.name.0 == name)
    }

    /// Whether it has something slow to do on its node before it can use a GPU.
    pub fn has_preparation(&self) -> bool {
        self.wait_for.is_some() || !self.input.is_empty() || self.has_supplies()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_named_after_its_script() {
        let cases = [
            ("python3 examples/train.py --out model.py", "train"),
            ("torchrun --nproc_per_node=2 /src/finetune.py", "finetune"),
            ("accelerate launch --config=a.py train_network.py", "train_network"),
            ("python -m lab.pretrain cfg.py", "lab.pretrain"),
            ("./run.sh", "run"),
            ("/bin/sleep 10", "sleep"),
            ("mkdir -m 700 x", "mkdir"),
            ("/", "job"),
        ];
        for (line, expected) in cases {
            assert_eq!(Program::Command(line.split(' ').map(Into::into).collect()).default_name(), expected);
            assert_eq!(Program::Shell(line.into()).default_name(), expected);
        }
        assert_eq!(Program::Shell("A=1 make all|tee log".into()).default_name(), "make");
        assert_eq!(Program::Shell("cd x && python 'eval.py'".into()).default_name(), "eval");
    }
}
