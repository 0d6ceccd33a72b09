//! The `trainyard` binary: the commands, the daemon that wires server and agent together, and the supervisor.

mod commands;
mod config;
mod connection;
mod daemon;
mod exit;
mod home;
mod output;
mod route;
mod silence;
mod upload;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use trainyard_model::spec::ATTACH_SHELL;
use trainyard_supervisor::{batch, stage, terminal};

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

/// One thread: a pool would take longer to start than a submit takes.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn main() -> ExitCode {
    // Before the parser is built: a supervisor should start fast and stay small.
    match std::env::args_os().nth(1).as_ref().and_then(|argument| argument.to_str()) {
        Some(trainyard_supervisor::ARGUMENT) => return trainyard_supervisor::main(),
        Some(trainyard_supervisor::errand::ARGUMENT) => return trainyard_supervisor::errand::main(),
        Some(argument @ (stage::RECEIVE | stage::STAGE)) => return stage::main(argument),
        Some(batch::ARGUMENT) => return batch::main(std::env::args_os().nth(2).unwrap_or_default().as_ref()),
        Some(batch::tasks::ARGUMENT) => return batch::tasks::main(),
        Some(ATTACH_SHELL) => {
            return terminal::main(&std::env::args_os().nth(2).unwrap_or_default().to_string_lossy());
        }
        _ => {}
    }
    match parse() {
        Ok(Cli { command }) => {
            let passes_on_job_codes = command.passes_on_job_codes();
            command.execute().unwrap_or_else(|error| exit::after_error(&error, passes_on_job_codes))
        }
        Err(error) => exit::after_parse_error(&error),
    }
}
