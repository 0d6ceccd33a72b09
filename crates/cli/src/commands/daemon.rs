use std::num::NonZero;
use std::process::ExitCode;

use anyhow::Result;
use trainyard_client::Client;
use trainyard_model::count;

use super::runtime;
use crate::daemon::{self, Flags};
use crate::home::Home;
use crate::output::{self, Cell, NOTABLE, job};

pub(super) const EXAMPLES: &str = "\
Other commands start the daemon when they need it. Jobs do not depend on it: they go on while it is stopped.

Examples:
  trainyard daemon start --max-parallel 4
  trainyard daemon status";

#[derive(clap::Subcommand)]
pub(crate) enum Daemon {
    /// Start the daemon, or give a running one new flags and have it read its config again
    Start {
        /// How many jobs run at once. It lasts until changed; `auto` goes back to the config, or the number of cores
        #[arg(long, value_name = "N", value_parser = max_parallel)]
        max_parallel: Option<Flags>,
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

fn max_parallel(text: &str) -> Result<Flags, &'static str> {
    let number = (text != "auto").then(|| text.parse::<NonZero<usize>>()).transpose();
    Ok(Flags { max_parallel: number.map_err(|_| "expected a whole number of at least 1, or auto")? })
}

impl Daemon {
    pub(super) fn execute(self) -> Result<ExitCode> {
        let home = Home::find();
        match self {
            Self::Serve => Ok(daemon::serve_detached(home)),
            Self::Start { max_parallel: flags, foreground } => {
                let home = home?;
                if let Some(flags) = flags {
                    home.create()?;
                    flags.save(&home.state)?;
                }
                if foreground { daemon::serve_in_foreground(&home) } else { runtime()?.block_on(start(&home)) }
            }
            Self::Stop => {
                let stopped = daemon::stop(&home?)?;
                output::remark(if stopped {
                    "the daemon has stopped; any running jobs go on"
                } else {
                    "no daemon is running"
                });
                Ok(ExitCode::SUCCESS)
            }
            Self::Status { json } => runtime()?.block_on(status(&home?, json)),
        }
    }
}

async fn start(home: &Home) -> Result<ExitCode> {
    let (status, verb) = match daemon::ensure_running(home).await? {
        (status, true) => (status, "has started"),
        (_, false) => (daemon::reload(home).await?, "was running"),
    };
    let (gpus, slots) = (count(status.gpus, "GPU"), count(status.max_parallel, "job"));
    output::remark(&format!("the daemon {verb} (pid {}): {gpus}, up to {slots} at once", status.pid));
    if let (Some(flag), Some(key)) = (Flags::load(&home.state)?.max_parallel, home.config.max_parallel)
        && flag != key
    {
        output::remark(&format!("--max-parallel {flag} overrides the config's {key} until --max-parallel auto"));
    }
    if status.database != home.database() {
        output::warning(&format!("it keeps using {} until it is stopped", status.database.display()));
    }
    Ok(ExitCode::SUCCESS)
}

async fn status(home: &Home, json: bool) -> Result<ExitCode> {
    let status = match Client::new(home.socket()).status().await {
        Err(error) if error.is_transient() => {
            output::remark(&error.to_string());
            return Ok(ExitCode::FAILURE);
        }
        status => status?,
    };
    if json {
        let mut object = serde_json::to_value(&status)?;
        object["state_dir"] = home.state.to_string_lossy().into();
        object["config"] = home.config_file.to_string_lossy().into();
        output::json(&object)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut fields = vec![
        ("daemon", format!("running, pid {}, version {}", status.pid, status.version).into()),
        ("started", job::when(status.started_at).into()),
        (
            "jobs",
            format!("{} running of at most {}, {} queued", status.running, status.max_parallel, status.queued).into(),
        ),
        ("GPUs", status.gpus.into()),
        ("state", home.state.display().into()),
        ("database", status.database.display().into()),
        ("config", home.config_file.display().into()),
    ];
    fields.extend(status.warnings.iter().map(|warning| ("warning", Cell::styled(&warning.summary, NOTABLE))));
    output::fields(&fields)?;
    Ok(ExitCode::SUCCESS)
}
