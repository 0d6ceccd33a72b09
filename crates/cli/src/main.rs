//! The `trainyard` binary: flags, calls and output. The work is done by the `sdk` crate, and by the `daemon` crate in
//! a build that has it.
#![cfg_attr(not(daemon), allow(dead_code, reason = "the flags of the host's commands are parsed, and never read"))]

mod commands;
mod exit;
#[cfg_attr(not(daemon), path = "client_only.rs")]
mod host;
mod logging;
mod output;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

const EXAMPLES: &str = "\
Examples:
  trainyard run -- python train.py      queue a job and follow it
  trainyard submit -- python train.py   queue a job and print its id
  trainyard ls                          see what runs, what waits and why
  trainyard top                         watch it all live; `trainyard web` does that in a browser
  trainyard logs -f 12                  follow job 12

The daemon starts by itself when a command needs it.";

/// A queue and runner for machine-learning training jobs on GPUs
#[derive(Parser)]
#[command(name = "trainyard", version, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// Only the command that is called has its flags built, unless the help may have to describe them all.
fn parse() -> Result<Cli, clap::Error> {
    let mut parser = Cli::command();
    if std::env::args_os().nth(1).is_none_or(|name| parser.find_subcommand(name).is_none()) {
        parser.build();
    }
    Cli::from_arg_matches_mut(&mut parser.try_get_matches()?)
}

fn main() -> ExitCode {
    // This comes before the parser is built, since a supervisor should start fast and stay small.
    if let Some(code) = host::run_internal_process() {
        return code;
    }
    let command = match parse() {
        Ok(cli) => cli.command,
        Err(error) => return exit::after_parse_error(&error),
    };
    logging::start(command.is_long_running());
    let passes_on_job_codes = command.passes_on_job_codes();
    command.execute().unwrap_or_else(|error| exit::after_error(&error, passes_on_job_codes))
}
