//! What a job asks for.
//!
//! Flags, job files, `[defaults]` and the API each give a [`Draft`]. `layers` merges those, `check` validates the result,
//! and `resolve` turns it into a [`Spec`]. Every key is declared in `keys`.

mod check;
mod declaration;
mod dependencies;
mod draft;
mod each;
mod edit;
pub mod environment;
mod errors;
mod goal;
mod input;
mod keys;
mod ladder;
mod launcher;
mod layers;
mod mount;
mod params;
mod placeholders;
mod provenance;
mod resolve;
mod resume;
mod search;
pub mod shell;
mod staging;
mod sweep;
mod track;
mod tuning;
pub mod value_list;

use std::collections::BTreeMap;

pub use check::{MAX_AFTER, check_labels, metric_pattern};
pub use declaration::{Param, ParamType, scalar_text, without_dots};
pub use each::Each;
pub use edit::Edit;
pub use errors::{FieldErrors, unknown, unknown_key};
pub use goal::{Direction, Goal, RunMark};
pub use input::Input;
pub use keys::{Draft, Flag, HelpSection, JobKey, KeyShape, Spec};
pub use ladder::Rung;
pub use launcher::Launcher;
pub use layers::{FileLayers, Layers};
pub use mount::Mount;
pub use placeholders::Placeholders;
pub use provenance::{CodeRecord, Git, Provenance, Script, Snapshot, Winner};
pub use resume::ParamUse;
use schemars::JsonSchema;
pub use search::{Distribution, MAX_TRIALS, NumberRange, Sampler, SearchSpace};
use serde::{Deserialize, Serialize};
pub use sweep::{Array, Axes, MAX_SWEEP, Sweep};
pub use track::{Track, Tracker};

use crate::SubmitHost;

/// The argument that makes the binary the job of a `trainyard shell`. The next is the socket's name.
pub const ATTACH_SHELL: &str = "attach-shell";

pub type Table = BTreeMap<String, String>;

/// The names of the placeholders in `text`.
pub(crate) fn placeholder_names(text: &str) -> impl Iterator<Item = &str> {
    placeholders::names(text)
}

/// Removes the user and password from an HTTP URL.
pub(crate) fn without_login(url: &str) -> String {
    staging::login(url).map_or_else(|| url.to_owned(), |login| url.replacen(&format!("{login}@"), "", 1))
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

    /// Splits the program into words, roughly. An argument may be a shell line too, as after `bash -c`.
    pub fn words(&self) -> Vec<&str> {
        let texts = match self {
            Self::Command(argv) => argv.as_slice(),
            Self::Shell(line) => std::slice::from_ref(line),
        };
        let separates = |c: char| c.is_whitespace() || "'\";|&()<>".contains(c);
        texts.iter().flat_map(|text| text.split(separates)).collect()
    }

    /// The paths that may be the program's script, the likeliest first.
    pub fn scripts(&self) -> Vec<String> {
        let words = self.words();
        // A whole argument goes first, since a path may have spaces.
        let arguments = if let Self::Command(argv) = self { argv.as_slice() } else { &[] };
        let candidates = arguments.iter().map(String::as_str).chain(words.iter().copied());
        let mut scripts: Vec<_> = candidates.filter(|word| script_stem(word).is_some()).map(str::to_owned).collect();
        for [flag, module] in words.array_windows() {
            if *flag == "-m" {
                let path = module.replace('.', "/");
                scripts.extend([format!("{path}.py"), format!("{path}/__main__.py")]);
            }
        }
        if let Some(program) = words.first().filter(|program| program.starts_with("./")) {
            scripts.push((*program).to_owned());
        }
        scripts
    }

    /// The default name of a job: the stem of its script, or else of its program.
    fn default_name(&self) -> String {
        let words = self.words();
        let plain = |word: &&str| !word.is_empty() && !word.starts_with('-') && !word.contains('=');
        let program = words.iter().copied().find(plain).and_then(|word| word.rsplit('/').next()).unwrap_or_default();
        let takes_module = program.starts_with("python") || ["torchrun", "accelerate", "uv"].contains(&program);
        let script = words.iter().enumerate().filter(|(_, word)| plain(word)).find_map(|(at, word)| {
            (takes_module && at > 0 && words[at - 1] == "-m").then_some(*word).or_else(|| script_stem(word))
        });
        let name: String =
            script.unwrap_or(program).chars().filter(|c| !c.is_control()).take(check::MAX_NAME_CHARS).collect();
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
    #[serde(rename = "site")] // The API and stored submissions have this name.
    pub submit_host: Option<SubmitHost>,
}

impl Spec {
    /// The spec of one job of this sweep, by its index from 0, for the checks of a submit. Examples stand in for the
    /// values that a search will draw.
    #[must_use]
    pub fn member(&self, position: u32) -> Self {
        self.member_with(position, &self.sweep.example_draw(position))
    }

    /// The same with the values that have been `drawn`. A job that has none yet keeps the search.
    #[must_use]
    pub fn member_with(&self, position: u32, drawn: &Table) -> Self {
        let mut member = Self { sweep: Sweep::default(), ..self.clone() };
        member.params.extend(self.sweep.values(position));
        member.params.extend(drawn.clone());
        member.input.extend(self.sweep.inputs(position));
        if drawn.is_empty() {
            member.sweep.search = self.sweep.search.clone();
        }
        member
    }

    /// Whether the job is a `trainyard shell`, whose output goes to a terminal.
    pub fn is_interactive(&self) -> bool {
        matches!(&self.program, Program::Command(argv) if argv.get(1).is_some_and(|argument| argument == ATTACH_SHELL))
    }

    fn has_input_or_data_set(&self, name: &str) -> bool {
        self.input.contains_key(name)
            || self.sweep.each.contains_key(name)
            || self.data.iter().any(|set| set.name.0 == name)
    }

    /// Whether the node has slow work to do for the job before that can use a GPU.
    pub fn has_preparation(&self) -> bool {
        self.wait_for.is_some() || self.has_inputs() || self.needs_staging() || self.provenance.resume_of.is_some()
    }

    /// Whether the job takes files of another, by `input` or `each`.
    pub fn has_inputs(&self) -> bool {
        !self.input.is_empty() || !self.sweep.each.is_empty()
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
