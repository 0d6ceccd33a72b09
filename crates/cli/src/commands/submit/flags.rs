//! The job spec as flags.

mod axis;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use trainyard_model::spec::{Array, Draft, Input, Launcher, Track, shell};
use trainyard_model::{Duration, ParseError, Selector, Signal};

use super::supplies::SupplyFlags;
use super::{NeedFlags, given};
use crate::commands::key_value;
use crate::exit::Usage;

#[derive(clap::Args)]
pub(crate) struct JobFlags {
    /// Caught only to say that `--` is missing. Guessing where the command begins could take its flags for ours.
    #[arg(hide = true)]
    stray: Vec<String>,
    /// The program and its arguments, which pass through no shell
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    /// A line for bash, in place of a command
    #[arg(long, value_name = "LINE")]
    shell: Option<String>,

    /// Take the job's keys from this TOML file; flags go over them
    #[arg(short, long, value_name = "FILE", conflicts_with = "recipe")]
    pub(super) file: Option<PathBuf>,
    /// Or from a recipe, of those that `trainyard recipe ls` lists
    #[arg(long, value_name = "NAME")]
    pub(super) recipe: Option<String>,
    /// Apply one of its presets
    #[arg(long, value_name = "NAME")]
    pub(super) preset: Option<String>,

    /// Start a Python script once for each GPU, by torchrun or accelerate
    #[arg(long, value_name = "NAME")]
    launcher: Option<Launcher>,

    #[command(flatten)]
    needs: NeedFlags,
    /// What `ls` calls it, and @NAME finds it by [default: the script's]
    #[arg(long)]
    name: Option<String>,
    /// A note to find the job by; may be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    tag: Vec<(String, String)>,
    /// Print the resolved spec and command, and queue nothing
    #[arg(long)]
    pub(super) dry_run: bool,

    /// Queue it, and let it wait for `trainyard release`
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true, help_heading = "Waiting")]
    hold: Option<bool>,
    /// Refuse it unless it can start at once
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true, help_heading = "Waiting")]
    now: Option<bool>,
    /// Refuse it while an unfinished job has its name
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true, help_heading = "Waiting")]
    unique: Option<bool>,
    /// Start only when these jobs have succeeded, and be cancelled if one does not; may be repeated
    #[arg(long, value_name = "JOBS", value_delimiter = ',', help_heading = "Waiting")]
    after: Vec<Selector>,
    /// As --after, and bring that job's one matching file or folder, as {{NAME}}; may be repeated
    #[arg(long, value_name = "NAME=JOB:GLOB", value_parser = input, help_heading = "Waiting")]
    input: Vec<(String, Input)>,
    /// Rerun this shell line until it exits 0, holding no GPU meanwhile
    #[arg(long, value_name = "LINE", help_heading = "Waiting")]
    wait_for: Option<String>,
    /// Fail if that takes longer
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, help_heading = "Waiting")]
    wait_timeout: Option<Duration>,

    /// Fill {{K}} with V; may be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value, help_heading = "Sweeps")]
    set: Vec<(String, String)>,
    /// One job for each value of {{K}}; repeat it for all combinations
    #[arg(long, value_name = "K=A,B", value_parser = axis::parse, help_heading = "Sweeps")]
    sweep: Vec<(String, Vec<String>)>,
    /// One job for each {{index}} in the range
    #[arg(long, value_name = "1-N", help_heading = "Sweeps")]
    array: Option<Array>,
    /// Run at most this many of them at once
    #[arg(long, value_name = "N", help_heading = "Sweeps")]
    max_running: Option<u32>,

    /// The folder to run in [default: this one]
    #[arg(long, value_name = "DIR", help_heading = "Environment")]
    cwd: Option<String>,
    /// Set a variable, or with a bare K take this shell's value; may be repeated
    #[arg(long, value_name = "K=V", value_parser = variable, help_heading = "Environment")]
    env: Vec<(String, String)>,
    /// Put a folder before PATH; may be repeated
    #[arg(long, value_name = "DIR", help_heading = "Environment")]
    path: Vec<String>,
    /// Take nothing from this shell, and run on any node, in the job's output folder unless --cwd is given
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true, help_heading = "Environment")]
    clean_env: Option<bool>,
    /// A shell line to run first, in the same environment
    #[arg(long, value_name = "LINE", help_heading = "Environment")]
    setup: Option<String>,

    /// The signal at the time limit and on cancel [default: TERM]
    #[arg(long, value_name = "SIGNAL", help_heading = "Stopping")]
    stop_signal: Option<Signal>,
    /// The time from the stop signal to KILL [default: 30s]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, help_heading = "Stopping")]
    grace: Option<Duration>,
    /// Stop the job if it neither prints nor writes a metric for this long
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, help_heading = "Stopping")]
    stall_timeout: Option<Duration>,

    /// Further attempts after the time limit [default: 0]
    #[arg(long, value_name = "N", help_heading = "Further attempts")]
    requeue: Option<u16>,
    /// Further attempts after any other failure [default: 0]
    #[arg(long, value_name = "N", help_heading = "Further attempts")]
    retries: Option<u16>,
    /// Finds the job's checkpoints, wherever it writes them
    #[arg(long, value_name = "GLOB", help_heading = "Further attempts")]
    checkpoint: Option<String>,
    /// An argument to append when there is one, with the newest whole one as {{checkpoint}}; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, help_heading = "Further attempts")]
    resume_arg: Vec<String>,

    /// Fail unless the job writes a match; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Results")]
    expect: Vec<String>,
    /// Record the matches that it writes, as its output folder is anyway; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Results")]
    artifact: Vec<String>,
    /// The training's length, which tells its bar from others
    #[arg(long, value_name = "N", help_heading = "Results")]
    total_steps: Option<u64>,
    /// Read a number from the log: the regex's first group; may be repeated
    #[arg(long, value_name = "NAME=REGEX", value_parser = key_value, help_heading = "Results")]
    metric: Vec<(String, String)>,
    /// Read the script's own JSONL, CSV or TensorBoard files, or a folder of them; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Results")]
    metrics_from: Vec<String>,
    /// Report to mlflow, tensorboard or wandb, perhaps with options like wandb,project=P; may be repeated
    #[arg(long, value_name = "TRACKER", help_heading = "Results")]
    track: Vec<String>,

    #[command(flatten)]
    supplies: SupplyFlags,
}

impl JobFlags {
    pub(super) fn into_draft(self) -> Result<Draft> {
        if !self.stray.is_empty() {
            let stray = shell::join(&self.stray);
            let advice = if self.needs.into_draft().sbatch.is_some() {
                "join an option to its value, as in --sbatch=--partition=gpu, and put the command after --"
            } else if stray.rsplit('.').next() == Some("toml") && self.stray.len() == 1 {
                "a job file goes after --file"
            } else {
                "the command goes after --, and a --shell line in quotes"
            };
            return Err(Usage(format!("unexpected {stray}; {advice}")).into());
        }
        // An empty name opts out of a default.
        let tracks = self.track.iter().filter(|text| !text.is_empty()).flat_map(|text| Track::split(text));
        let track = tracks.map(|text| text.parse()).collect::<Result<_, ParseError>>();
        let track = track.map_err(|problem| Usage(format!("--track: {problem}")))?;
        Ok(self.supplies.add_to(Draft {
            track: Some(track).filter(|_| !self.track.is_empty()),
            command: given(self.command),
            shell: self.shell,
            cwd: self.cwd,
            env: self.env.into_iter().collect(),
            path: given(self.path),
            clean_env: self.clean_env,
            setup: self.setup,
            name: self.name,
            tag: self.tag.into_iter().collect(),
            stop_signal: self.stop_signal,
            grace: self.grace,
            stall_timeout: self.stall_timeout,
            retries: self.retries,
            requeue: self.requeue,
            checkpoint: self.checkpoint,
            total_steps: self.total_steps,
            resume_arg: given(self.resume_arg),
            expect: given(self.expect),
            artifact: given(self.artifact),
            metrics_from: given(self.metrics_from),
            metric: self.metric.into_iter().collect(),
            launcher: self.launcher,
            hold: self.hold,
            now: self.now,
            unique: self.unique,
            after: given(self.after),
            input: each_once("--input", self.input)?,
            wait_for: self.wait_for,
            wait_timeout: self.wait_timeout,
            params: self.set.into_iter().collect(),
            sweep: each_once("--sweep", self.sweep)?,
            array: self.array,
            max_running: self.max_running,
            ..self.needs.into_draft()
        }))
    }
}

/// A bare name keeps a secret off the command line.
fn variable(text: &str) -> Result<(String, String), &'static str> {
    key_value(text).or_else(|_| {
        let value = std::env::var(text).map_err(|_| "expected KEY=VALUE, or the name of a variable that is set")?;
        Ok((text.to_owned(), value))
    })
}

fn each_once<T>(flag: &str, pairs: Vec<(String, T)>) -> Result<BTreeMap<String, T>, Usage> {
    pairs.into_iter().try_fold(BTreeMap::new(), |mut table, (name, value)| {
        let twice = Usage(format!("{flag} {name} is given twice"));
        if table.insert(name, value).is_none() { Ok(table) } else { Err(twice) }
    })
}

fn input(text: &str) -> Result<(String, Input), String> {
    let (name, input) = text.split_once('=').ok_or("expected NAME=JOB:GLOB, like model=12:best.pt")?;
    input.parse().map(|input| (name.to_owned(), input)).map_err(|error: ParseError| error.to_string())
}
