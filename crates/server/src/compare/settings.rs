//! Finds the settings in which some jobs differ.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::num::Wrapping;
use std::sync::LazyLock;

use trainyard_model::JobId;
use trainyard_model::content::SHORT;
use trainyard_model::redact::{HIDDEN, Redacted};
use trainyard_model::spec::{Placeholders, Program, Spec, Sweep, Table};

use super::ComparisonInput;

const GPUS: &str = "gpus";
const CODE: &str = "code";
/// In `mean_over`, this also stands for the name of a job.
pub(super) const NAME: &str = "name";
/// Roughly what a text takes in memory besides its bytes.
const TEXT_OVERHEAD: usize = 64;

pub(super) fn memory_of(text: &str) -> usize {
    text.len() + TEXT_OVERHEAD
}

/// The `params`, arguments, variables and tags of the jobs of one submit, with what they share held once.
pub(crate) struct SubmitSettings {
    /// The first job of the submit.
    first: JobId,
    shared: Table,
    sweep: Sweep,
    /// An option or a parameter has the name `gpus`, and goes before the job's key.
    names_gpus: bool,
}

impl SubmitSettings {
    /// `spec` is that of the submit, with its sweep.
    pub(crate) fn of(first: JobId, spec: &Redacted<Spec>) -> Self {
        let mut shared = written_in(spec, spec.env.iter().chain(&spec.tag));
        let swept = spec.sweep.values(0);
        let varies = |name: &str| {
            swept.contains_key(name) || spec.sweep.search.contains_key(name) || spec.on_oom.contains_key(name)
        };
        let names_gpus = shared.contains_key(GPUS) || varies(GPUS);
        shared.retain(|name, _| !varies(name));
        Self { first, shared, sweep: spec.sweep.clone(), names_gpus }
    }

    /// Adds the code and the hidden variables as marks, since a mean must not mix jobs that differ in those.
    pub(crate) fn mark_unseen_settings(&mut self, Spec { env, provenance, .. }: &Spec) {
        // The key is random, so that a mark cannot be used to guess a value.
        static MARKS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        for (name, shown) in self.shared.iter_mut().filter(|(_, shown)| *shown == HIDDEN) {
            if let Some(value) = env.get(name).filter(|value| !Placeholders::occur_in(value)) {
                *shown = format!("<hidden {:08x}>", MARKS.hash_one(value) >> 32);
            }
        }
        let tree = provenance.snapshot.as_ref().map(|it| it.tree).or(provenance.record.map(|it| it.tree));
        let code = tree.map(|tree| tree.sha256.to_string()).or_else(|| Some(provenance.git.as_ref()?.commit.clone()));
        if let Some(code) = code {
            self.shared.entry(CODE.to_owned()).or_insert_with(|| format!("{code:.SHORT$}"));
        }
    }

    /// The approximate memory in use, in bytes.
    pub(crate) fn memory(&self) -> usize {
        let shared = self.shared.iter().flat_map(|(name, value)| [name, value]);
        let listed = self.sweep.listed_values().map(|(_, value)| value);
        shared.chain(listed).map(|text| memory_of(text)).sum::<usize>() + 8 * TEXT_OVERHEAD
    }

    pub(super) fn of_job(&self, job: &ComparisonInput) -> JobSettings<'_> {
        let mut own = self.sweep.values(job.id.0 - self.first.0);
        own.extend(job.drawn.clone());
        if !self.names_gpus {
            own.insert(GPUS.to_owned(), job.gpus.to_string());
        }
        JobSettings { submit: self, own }
    }

    pub(super) fn keep_only(&mut self, names: &BTreeSet<String>) {
        self.shared.retain(|name, _| names.contains(name));
    }
}

pub(super) struct JobSettings<'a> {
    submit: &'a SubmitSettings,
    /// None of these is a shared one. All jobs of the submit have the same names, but for trials that are yet to be drawn.
    own: Table,
}

impl JobSettings<'_> {
    pub(super) fn get(&self, name: &str) -> Option<&String> {
        self.own.get(name).or_else(|| self.submit.shared.get(name))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.submit.shared.iter().chain(&self.own)
    }
}

/// The names whose values are not the same in all jobs so far.
#[derive(Default)]
pub(super) struct Differences {
    pub(super) names: BTreeSet<String>,
    /// The memory that `names` takes, in bytes.
    pub(super) memory: usize,
    same: Table,
    last_submit: Option<JobId>,
}

impl Differences {
    /// A job that follows another of its submit costs only what its own values cost.
    pub(super) fn add(&mut self, job: &JobSettings) {
        let Some(last_submit) = self.last_submit.replace(job.submit.first) else {
            self.same = job.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
            return;
        };
        if last_submit == job.submit.first {
            for (name, value) in &job.own {
                self.check(name, value);
            }
            for name in job.submit.sweep.search.keys() {
                if !job.own.contains_key(name) && self.same.contains_key(name) {
                    self.mark(name);
                }
            }
            return;
        }
        let absent: Vec<_> = self.same.keys().filter(|name| job.get(name).is_none()).cloned().collect();
        for name in &absent {
            self.mark(name);
        }
        for (name, value) in job.iter() {
            self.check(name, value);
        }
    }

    /// Whether any job has this setting.
    pub(super) fn knows(&self, name: &str) -> bool {
        self.names.contains(name) || self.same.contains_key(name)
    }

    fn check(&mut self, name: &str, value: &String) {
        if self.same.get(name) != Some(value) {
            self.mark(name);
        }
    }

    fn mark(&mut self, name: &str) {
        if !self.names.contains(name) {
            self.same.remove(name);
            self.names.insert(name.to_owned());
            self.memory += memory_of(name);
        }
    }
}

/// Gives equal keys to the jobs that are equal in their name and in all settings but some.
pub(super) struct GroupKeys {
    passed_over: BTreeSet<String>,
    hasher: RandomState,
    /// The last submit, with the part of the key that its jobs share.
    shared: Option<(JobId, Wrapping<u64>)>,
}

impl GroupKeys {
    pub(super) fn without(names: &[String]) -> Self {
        Self { passed_over: names.iter().cloned().collect(), hasher: RandomState::new(), shared: None }
    }

    pub(super) fn passes_over(&self, name: &str) -> bool {
        self.passed_over.contains(name)
    }

    /// The key is a sum of hashes, so a setting counts the same whether it is swept or was given to a single job.
    pub(super) fn of(&mut self, job: &JobSettings, submit_name: &str) -> u64 {
        let shared = match self.shared {
            Some((submit, shared)) if submit == job.submit.first => shared,
            _ => self.sum(&job.submit.shared),
        };
        self.shared = Some((job.submit.first, shared));
        let name = if self.passes_over(NAME) { 0 } else { self.hasher.hash_one(submit_name) };
        (shared + self.sum(&job.own) + Wrapping(name)).0
    }

    fn sum(&self, settings: &Table) -> Wrapping<u64> {
        let counting = settings.iter().filter(|(name, _)| !self.passes_over(name));
        counting.map(|setting| Wrapping(self.hasher.hash_one(setting))).sum()
    }
}

/// A job's `gpus`, its `params` and its arguments.
pub(crate) fn options(spec: &Redacted<Spec>) -> Table {
    let mut options = parameters(spec);
    options.entry(GPUS.to_owned()).or_insert_with(|| spec.gpus.to_string());
    options
}

/// A job's `params` and its arguments.
pub(crate) fn parameters(spec: &Spec) -> Table {
    written_in(spec, std::iter::empty())
}

fn written_in<'a>(spec: &'a Spec, more: impl Iterator<Item = (&'a String, &'a String)>) -> Table {
    let words: Vec<_> = match &spec.program {
        Program::Command(argv) => argv.iter().map(String::as_str).collect(),
        Program::Shell(line) => line.split_whitespace().collect(),
    };
    let mut settings = Table::new();
    for (name, value) in arguments(&words).filter(|(_, value)| !Placeholders::occur_in(value)) {
        // An option such as `--set` may be repeated.
        settings.entry(name).and_modify(|all| all.extend([" ", value])).or_insert_with(|| value.to_owned());
    }
    let fixed = more.filter(|(_, value)| !Placeholders::occur_in(value));
    settings.extend(fixed.chain(&spec.params).map(|(name, value)| (name.clone(), value.clone())));
    settings
}

/// `--lr 1`, `--lr=1`, `lr=1` and `--amp` by their names, and the other words by their positions, from `arg0` on.
fn arguments<'a>(words: &'a [&'a str]) -> impl Iterator<Item = (String, &'a str)> {
    let is_option = |word: &str| word.starts_with('-') && word.parse::<f64>().is_err();
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-./+".contains(c));
    let mut words = words.iter().copied().peekable();
    let mut positions = 0..;
    std::iter::from_fn(move || {
        let word = words.next()?;
        let (name, value) = match word.split_once('=').filter(|(name, _)| is_name(name)) {
            Some(pair) => pair,
            None if is_option(word) => (word, words.next_if(|next| !is_option(next)).unwrap_or("true")),
            None => return Some((format!("arg{}", positions.next()?), word)),
        };
        Some((name.trim_start_matches(['-', '+']).to_owned(), value))
    })
}
