//! The job spec as flags.

use anyhow::Result;
use trainyard_model::spec::{Draft, shell};
use trainyard_model::{Duration, Signal};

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
    /// Take nothing from this shell, and run in the job's output folder unless --cwd is given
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
}

impl JobFlags {
    pub(super) fn into_draft(self) -> Result<Draft> {
        if !self.stray.is_empty() {
            let stray = shell::join(&self.stray);
            return Err(
                Usage(format!("unexpected {stray}; the command goes after --, and a --shell line in quotes")).into()
            );
        }
        Ok(Draft {
            command: Some(self.command).filter(|argv| !argv.is_empty()),
            shell: self.shell,
            cwd: self.cwd,
            env: self.env.into_iter().collect(),
            path: Some(self.path).filter(|folders| !folders.is_empty()),
            clean_env: self.clean_env,
            setup: self.setup,
            name: self.name,
            tag: self.tag.into_iter().collect(),
            gpus: self.gpus,
            priority: self.priority,
            time_limit: self.time_limit,
            stop_signal: self.stop_signal,
            grace: self.grace,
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
