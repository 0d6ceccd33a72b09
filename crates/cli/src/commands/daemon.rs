use std::cell::Cell as Flag;
use std::num::NonZero;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use trainyard_client::{Client, Error};
use trainyard_model::api::DaemonStatus;
use trainyard_model::count;

use crate::config::listen_address;
use crate::daemon::{self, Flags, Plan, cluster, shared};
use crate::exit::Usage;
use crate::home::Home;
use crate::output::{self, Cell, NOTABLE, job};
use crate::route::Route;
use crate::runtime;

pub(super) const EXAMPLES: &str = "\
Other commands start the daemon when they need it. Jobs do not depend on it: they go on while it is stopped.

Examples:
  trainyard daemon start --max-parallel 4
  trainyard daemon start --slurm
  sudo trainyard daemon start --shared
  trainyard daemon status";

#[derive(clap::Subcommand)]
pub(crate) enum Daemon {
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
#[derive(clap::Args, Default)]
pub(crate) struct DaemonFlags {
    /// How many jobs run at once; `auto` goes back to the config, or the number of cores
    #[arg(long, value_name = "N", value_parser = max_parallel)]
    max_parallel: Option<Choice<NonZero<usize>>>,
    /// Also serve tokens and agents on this HOST:PORT; `off` goes back to the config
    #[arg(long, value_name = "ADDR", value_parser = listen)]
    listen: Option<Choice<String>>,
    /// As root: serve every user of this host, and run each job as its submitter; `--shared=false` undoes it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    shared: Option<bool>,
    /// On a login node: hand the jobs to Slurm; `--slurm=false` undoes it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    slurm: Option<bool>,
}

/// A value, or none on purpose.
#[derive(Clone)]
struct Choice<T>(Option<T>);

fn max_parallel(text: &str) -> Result<Choice<NonZero<usize>>, &'static str> {
    let number = (text != "auto").then(|| text.parse()).transpose();
    number.map(Choice).map_err(|_| "expected a whole number of at least 1, or auto")
}

fn listen(text: &str) -> Result<Choice<String>, &'static str> {
    (text != "off").then(|| listen_address(text)).transpose().map(Choice)
}

impl DaemonFlags {
    pub(super) fn check(&self) -> Result<()> {
        (self.slurm == Some(true)).then(cluster::require_sbatch).transpose()?;
        let is_allowed = self.shared != Some(true) || nix::unistd::geteuid().is_root();
        Ok(is_allowed
            .then_some(())
            .ok_or_else(|| Usage("--shared needs root, to run each job as its submitter".to_owned()))?)
    }

    pub(super) fn to_arguments(&self) -> Vec<String> {
        let number = |Choice(it): &Choice<NonZero<usize>>| it.map_or("auto".to_owned(), |it| it.to_string());
        let flags = [
            self.max_parallel.as_ref().map(|it| format!("--max-parallel={}", number(it))),
            self.listen.as_ref().map(|Choice(it)| format!("--listen={}", it.as_deref().unwrap_or("off"))),
            self.shared.map(|it| format!("--shared={it}")),
            self.slurm.map(|it| format!("--slurm={it}")),
        ];
        flags.into_iter().flatten().collect()
    }

    fn over(self, saved: Flags) -> Flags {
        Flags {
            max_parallel: self.max_parallel.map_or(saved.max_parallel, |choice| choice.0),
            listen: self.listen.map_or(saved.listen, |choice| choice.0),
            shared: self.shared.unwrap_or(saved.shared),
            slurm: self.slurm.or(saved.slurm),
            cluster_variables: if self.slurm == Some(true) { cluster::variables() } else { saved.cluster_variables },
            is_server: false,
            server_database: saved.server_database,
        }
    }
}

impl Daemon {
    pub(super) fn execute(self) -> Result<ExitCode> {
        let home = Home::find();
        match self {
            Self::Serve => Ok(daemon::serve_detached(home)),
            Self::Start { flags, foreground } => start(&home?, flags, foreground).map(|()| ExitCode::SUCCESS),
            Self::Stop => stop(&home?).map(|()| ExitCode::SUCCESS),
            Self::Status { json } => runtime()?.block_on(status(&home?, json)),
        }
    }
}

fn start(home: &Home, given: DaemonFlags, foreground: bool) -> Result<()> {
    given.check()?;
    // Under systemd nobody would read it, and queued jobs would wait.
    if !foreground {
        home.config.on_demand.check()?;
    }
    if given.shared.is_none() && matches!(Route::local(home)?, Route::Shared) {
        bail!("this host has a shared daemon, which is root's to start; TRAINYARD_HOME makes a queue of your own");
    }
    cluster::check_start(home)?;
    home.create()?;
    let (saved, was_running) = (Flags::load(&home.state)?, daemon::is_running(home));
    ensure!(!(saved.is_server && was_running), "`trainyard server` is running here; `trainyard daemon stop` ends it");
    let flags = given.over(saved.clone());
    (flags.is_slurm() != saved.is_slurm()).then(|| cluster::check_switch(home, saved.is_slurm())).transpose()?;
    if flags != saved {
        flags.save(&home.state)?;
    }

    let has_started = Flag::new(false);
    let on_ready = || {
        has_started.set(true);
        if saved.shared && !flags.shared {
            shared::take_down();
        }
    };
    let outcome = if foreground {
        daemon::serve_in_foreground(home, &Plan::of_daemon(home)?, on_ready)
    } else {
        runtime()?.block_on(start_in_background(home, &flags)).map(|()| on_ready())
    };
    // Flags that do not work, such as a port that is taken, must not keep the next command from starting a daemon.
    if outcome.is_err() && !has_started.get() && flags != saved {
        saved.save(&home.state)?;
        if was_running && !foreground {
            runtime()?.block_on(daemon::ensure_running(home))?;
        }
    }
    outcome
}

async fn start_in_background(home: &Home, flags: &Flags) -> Result<()> {
    let (status, verb) = match daemon::ensure_running(home).await? {
        (status, true) => (status, "has started"),
        (status, false)
            if (status.shared, status.executor.is_cluster(), &status.listen)
                == (flags.shared, flags.is_slurm(), &flags.listen(&home.config)) =>
        {
            (daemon::reload(home).await?, "was running")
        }
        (_, false) => {
            daemon::stop(home)?;
            (daemon::ensure_running(home).await?.0, "has restarted")
        }
    };
    let (gpus, slots) = (count(status.gpus, "GPU"), count(status.max_parallel, "job"));
    let means = match status.executor.cluster() {
        Some(cluster) => format!("its jobs go to {cluster}"),
        None => format!("{gpus}, up to {slots} at once"),
    };
    output::remark(&format!("the daemon {verb} (pid {}): {means}", status.pid));
    if status.shared {
        output::remark("it serves every user of this host");
    }
    if let Some(url) = &home.config.url {
        output::warning(&format!("the config has url = \"{url}\", so commands go there"));
    }
    if let Some(url) = &status.url {
        output::remark(&format!("it listens on {url}; `trainyard token create` makes a token for that"));
    }

    let own = Client::local(home.socket()).nodes().await?.items.into_iter().find(|node| node.name == home.node);
    match (own.and_then(|node| node.overrides.max_parallel), flags.max_parallel, home.config.node.max_parallel) {
        (Some(set), ..) => output::remark(&format!("`node set --max-parallel {set}` holds until `node set --reset`")),
        (None, Some(flag), Some(key)) if flag != key => {
            output::remark(&format!("--max-parallel {flag} overrides the config's {key} until --max-parallel auto"));
        }
        _ => {}
    }
    if status.database != home.database().to_string() {
        output::warning(&format!("it keeps using {} until it is stopped", status.database));
    }
    Ok(())
}

fn stop(home: &Home) -> Result<()> {
    cluster::check_host(home)?;
    let has_stopped = daemon::stop(home)?;
    output::remark(match (has_stopped, Route::local(home)?) {
        (true, Route::Shared) => "your own daemon has stopped, and any running jobs go on; the shared one is root's",
        (true, _) => "the daemon has stopped; any running jobs go on",
        (false, Route::Shared) => bail!("this host's daemon is shared, and root's to stop"),
        (false, _) => "no daemon is running",
    });
    Ok(())
}

async fn status(home: &Home, json: bool) -> Result<ExitCode> {
    let route = Route::find(home)?;
    let client = route.client(home);
    let status = match (crate::silence::explained(home, &route, &client, client.status()).await, &route) {
        (Err(Error::NoDaemon), Route::Shared) => bail!(shared::IS_DOWN),
        (Err(error), _) if error.is_transient() => {
            output::remark(&error.to_string());
            return Ok(ExitCode::FAILURE);
        }
        (status, _) => status?,
    };
    let own = matches!(route, Route::Own).then_some(home);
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
