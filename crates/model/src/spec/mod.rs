//! What a job asks for. Flags, `[defaults]` and the API each give a [`Draft`]; a checked draft is a [`Spec`].

mod check;
mod draft;
mod edit;
pub mod environment;
mod errors;
mod input;
mod launcher;
mod params;
mod placeholders;
mod sbatch;
pub mod shell;
mod sweep;

use std::collections::{BTreeMap, BTreeSet};

pub use check::{check_labels, metric_pattern};
pub use draft::Draft;
pub use edit::Edit;
pub use errors::{FieldErrors, unknown_key};
pub use input::Input;
pub use launcher::Launcher;
pub use placeholders::Placeholders;
pub use sbatch::sbatch_options;
use serde::{Deserialize, Serialize};
pub use sweep::{Array, Axes, MAX_SWEEP, Sweep};

use crate::{Duration, JobId, Label, NodeName, Selector, Signal, Site, Size};

pub type Table = BTreeMap<String, String>;

/// A valid job, with every default filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools)]
pub struct Spec {
    pub name: String,
    #[serde(flatten)]
    pub program: Program,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launcher: Option<Launcher>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// Without one, the job runs in its output folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<String>,
    pub clean_env: bool,
    pub gpus: u16,
    /// With this it shares its cards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vram: Option<Size>,
    /// Without this it books one, and is held to no number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub require: BTreeSet<Label>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    /// Extra options, for a node that is a Slurm cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sbatch: Vec<String>,
    pub priority: i32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hold: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub now: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unique: bool,
    /// Ids and ranges, once it is queued.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Selector>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_for: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_running: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Duration>,
    pub stop_signal: Signal,
    pub grace: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall_timeout: Option<Duration>,
    #[serde(default)]
    pub retries: u16,
    #[serde(default)]
    pub requeue: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resume_arg: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expect: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifact: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_steps: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metrics_from: Vec<String>,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub metric: Table,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub env: Table,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub tag: Table,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub input: BTreeMap<String, Input>,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub params: Table,
    /// In the spec of a submit. Each of its jobs has its own values among `params` instead.
    #[serde(flatten)]
    pub sweep: Sweep,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

    /// The stem of the script that it runs, or else of the program.
    fn default_name(&self) -> String {
        const SCRIPT_SUFFIXES: [&str; 8] = [".py", ".sh", ".R", ".jl", ".ipynb", ".lua", ".pl", ".js"];
        let texts = match self {
            Self::Command(argv) => argv.as_slice(),
            Self::Shell(line) => std::slice::from_ref(line),
        };
        // An argument may be a shell line too, as after `bash -c`.
        let separates = |c: char| c.is_whitespace() || "'\";|&()<>".contains(c);
        let words: Vec<&str> = texts.iter().flat_map(|text| text.split(separates)).collect();
        let plain = |word: &&str| !word.is_empty() && !word.starts_with('-') && !word.contains('=');
        let program = words.iter().copied().find(plain).and_then(|word| word.rsplit('/').next()).unwrap_or_default();
        let takes_module = program.starts_with("python") || ["torchrun", "accelerate", "uv"].contains(&program);
        let script = words.iter().enumerate().filter(|(_, word)| plain(word)).find_map(|(at, word)| {
            let module = (takes_module && at > 0 && words[at - 1] == "-m").then_some(*word);
            module.or_else(|| SCRIPT_SUFFIXES.iter().find_map(|suffix| word.rsplit('/').next()?.strip_suffix(suffix)))
        });
        let name: String =
            script.unwrap_or(program).chars().filter(|c| !c.is_control()).take(check::MAX_NAME).collect();
        if name.is_empty() { "job".to_owned() } else { name }
    }
}

/// What a job takes over from the shell that submitted it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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

    /// Whether it has something slow to do on its node before it can use a GPU.
    pub fn has_preparation(&self) -> bool {
        self.wait_for.is_some() || !self.input.is_empty()
    }

    /// A copy that is safe to show: without the values of variables that may be secrets.
    #[must_use]
    pub fn redacted(mut self) -> Self {
        for (_, value) in self.env.iter_mut().filter(|(name, _)| !environment::is_harmless(name)) {
            "<hidden>".clone_into(value);
        }
        self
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
