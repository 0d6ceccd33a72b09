//! The job spec as flags.

use anyhow::Result;
use trainyard_model::spec::{Draft, shell};
use trainyard_model::{Duration, Label, NodeName, Signal};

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

    /// How many whole GPUs [default: 1, or 0 on a machine without any]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = gpu_count)]
    gpus: Option<u16>,
    /// Run only on a node with this label; may be repeated
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    require: Vec<Label>,
    /// Run only on this node
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Higher runs first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// What `ls` calls it, and @NAME finds it by [default: the script's]
    #[arg(long)]
    name: Option<String>,
    /// A note to find the job by; may be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    tag: Vec<(String, String)>,
    /// Print the resolved spec and command, and queue nothing
    #[arg(long)]
    pub(super) dry_run: bool,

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

    /// Stop the job after this long, like 90s or 1h30m
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, help_heading = "Stopping")]
    time_limit: Option<Duration>,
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
    /// Finds the job's checkpoints, in its output folder and its working folder
    #[arg(long, value_name = "GLOB", help_heading = "Further attempts")]
    checkpoint: Option<String>,
    /// An argument to append when there is one, with the newest as {{checkpoint}}; may be repeated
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
}

impl JobFlags {
    pub(super) fn into_draft(self) -> Result<Draft> {
        if !self.stray.is_empty() {
            let stray = shell::join(&self.stray);
            return Err(
                Usage(format!("unexpected {stray}; the command goes after --, and a --shell line in quotes")).into()
            );
        }
        let given = |list: Vec<String>| Some(list).filter(|list| !list.is_empty());
        Ok(Draft {
            command: given(self.command),
            shell: self.shell,
            cwd: self.cwd,
            env: self.env.into_iter().collect(),
            path: given(self.path),
            clean_env: self.clean_env,
            setup: self.setup,
            name: self.name,
            tag: self.tag.into_iter().collect(),
            gpus: self.gpus,
            require: Some(self.require).filter(|labels| !labels.is_empty()),
            node: self.node,
            priority: self.priority,
            time_limit: self.time_limit,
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
        })
    }
}

/// A bare name keeps a secret off the command line.
fn variable(text: &str) -> Result<(String, String), &'static str> {
    key_value(text).or_else(|_| {
        let value = std::env::var(text).map_err(|_| "expected KEY=VALUE, or the name of a variable that is set")?;
        Ok((text.to_owned(), value))
    })
}

fn gpu_count(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| "expected how many cards, like 2; trainyard picks which")
}
