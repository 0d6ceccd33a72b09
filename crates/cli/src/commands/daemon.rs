//! The flags of `daemon`, and `daemon status`, which works on a server elsewhere too.

use std::num::NonZero;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use trainyard_client::Error;
use trainyard_model::api::DaemonStatus;
use trainyard_sdk::config::listen_address;
use trainyard_sdk::local::DaemonError;
use trainyard_sdk::{Connection, Home, Target};

use super::find_home;
use crate::output::{self, Cell, NOTABLE, TerminalObserver, job};

pub(super) const EXAMPLES: &str = "\
Other commands start the daemon when they need it. Jobs do not depend on it: they go on while it is stopped.

Examples:
  trainyard daemon start --max-parallel 4
  trainyard daemon start --slurm
  sudo trainyard daemon start --shared
  trainyard daemon status";

#[derive(clap::Subcommand)]
pub(crate) enum DaemonCommand {
    /// Start the daemon, or give a running one new flags and have it read its config again
    Start {
        #[command(flatten)]
        flags: DaemonFlags,
        /// Stay in the foreground, and log to stderr
        #[arg(long)]
        foreground: bool,
    },
    /// Stop the daemon, leaving jobs running
    Stop,
    /// Show whether the daemon runs; exit 1 if not
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Become the daemon, for the client that started this process
    #[command(hide = true)]
    Serve,
}

/// Each lasts until it is changed.
#[derive(clap::Args)]
pub(crate) struct DaemonFlags {
    /// How many jobs run at once; `auto` goes back to the config, or the number of cores
    #[arg(long, value_name = "N", value_parser = max_parallel)]
    pub(crate) max_parallel: Option<Resettable<NonZero<usize>>>,
    /// Also serve tokens and agents on this HOST:PORT; `off` goes back to the config
    #[arg(long, value_name = "ADDR", value_parser = listen)]
    pub(crate) listen: Option<Resettable<String>>,
    /// As root: serve every user of this host, and run each job as its submitter; `--shared=false` undoes it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    pub(crate) shared: Option<bool>,
    /// On a login node: hand the jobs to Slurm; `--slurm=false` undoes it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    pub(crate) slurm: Option<bool>,
}

/// The value of a flag that also takes a word for going back to the config, which is `None`.
#[derive(Clone)]
pub(crate) struct Resettable<T>(pub(crate) Option<T>);

fn max_parallel(text: &str) -> Result<Resettable<NonZero<usize>>, &'static str> {
    if text == "auto" {
        return Ok(Resettable(None));
    }
    let number = text.parse().map_err(|_| "expected a whole number of at least 1, or auto")?;
    Ok(Resettable(Some(number)))
}

fn listen(text: &str) -> Result<Resettable<String>, &'static str> {
    Ok(Resettable(if text == "off" { None } else { Some(listen_address(text)?) }))
}

/// Asks once, and starts no daemon.
pub(crate) fn status(json: bool) -> Result<ExitCode> {
    let home = find_home()?;
    let connection = Connection::to(Target::find(&home, &TerminalObserver)?, home, Arc::new(TerminalObserver));
    let status = match trainyard_sdk::runtime()?.block_on(connection.report_if_stalled(connection.client.status())) {
        Err(Error::NoDaemon) if connection.target.is_shared() => bail!(DaemonError::SharedIsDown),
        Err(error) if error.is_transient() => {
            output::remark(&error.to_string());
            return Ok(ExitCode::FAILURE);
        }
        status => status?,
    };
    let own = connection.target.is_own().then_some(&connection.home);
    if json {
        let mut object = serde_json::to_value(&status)?;
        object["state_dir"] = own.map(|home| home.state.to_string_lossy()).into();
        object["config"] = own.map(|home| home.config_file().to_string_lossy()).into();
        output::json(&object)?;
    } else {
        output::fields(&fields(&status, own))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn fields(status: &DaemonStatus, own: Option<&Home>) -> Vec<(&'static str, Cell)> {
    let DaemonStatus { pid, version, running, max_parallel, queued, .. } = status;
    let sharing = if status.shared { ", shared" } else { "" };
    let details = [
        ("daemon", Some(format!("running, pid {pid}, version {version}{sharing}"))),
        ("started", Some(job::when(status.started_at))),
        ("listens on", status.url.clone()),
        ("jobs", Some(format!("{running} running of at most {max_parallel}, {queued} queued"))),
        ("nodes", (!status.standalone).then(|| status.nodes.len().to_string())),
        ("GPUs", Some(status.executor.cluster().map_or_else(|| status.gpus.to_string(), |it| format!("{it}'s")))),
        ("state", own.map(|home| home.state.display().to_string())),
        ("database", Some(status.database.clone())),
        ("config", own.map(|home| home.config_file().display().to_string())),
    ];
    let warnings = status.warnings.iter().map(|warning| ("warning", Cell::styled(&warning.summary, NOTABLE)));
    output::present(details).chain(warnings).collect()
}
