//! Starting a daemon on a cluster's login node. [`trainyard_sdk::local::login_node`] says how clients find it.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use trainyard_model::spec::Table;
use trainyard_sbatch::CLUSTER_VARIABLES;
use trainyard_sdk::config::ExecutorKind;
use trainyard_sdk::local::login_node::{check_state_is_ours, has_sbatch, marker_in, other_slurm_host};
use trainyard_sdk::{Error, Home};
use trainyard_server::Address;

use crate::{settings, work_dir};

/// The variables by which Slurm's commands find their cluster.
pub(crate) fn cluster_variables(home: &Home) -> Table {
    let with_value = |name: &&str| Some(((*name).to_owned(), home.environment.text(name)?.to_owned()));
    CLUSTER_VARIABLES.iter().filter_map(with_value).collect()
}

/// Checks that this host has the programs that `executor` needs.
pub(crate) fn check_programs(home: &Home, executor: ExecutorKind) -> Result<()> {
    let problem = "--slurm needs sbatch on PATH; is this a login node, and is Slurm's module loaded?";
    ensure!(executor != ExecutorKind::Slurm || has_sbatch(&home.environment), Error::usage(problem));
    Ok(())
}

/// A daemon knows only its own kind of attempt, and would take the others for lost.
pub(crate) fn check_can_switch(home: &Home, before: ExecutorKind) -> Result<()> {
    let unsettled = work_dir::of_daemon(home, before).unsettled().unwrap_or_default();
    let place = match before {
        ExecutorKind::Local => "on this host",
        ExecutorKind::Slurm => "in Slurm",
    };
    ensure!(unsettled.is_empty(), "this queue has jobs {place}; wait for them or cancel them, and then change --slurm");
    Ok(())
}

/// Tells the other login nodes whether this host has the user's Slurm queue.
pub(crate) fn update_marker(home: &Home, executor: ExecutorKind) -> Result<()> {
    let path = marker_in(&home.state);
    if executor == ExecutorKind::Slurm {
        let line = trainyard_platform::host_name()? + "\n";
        return fs::write(&path, line).with_context(|| format!("cannot write {}", path.display()));
    }
    // Most daemons never had one.
    let _ = fs::remove_file(path);
    Ok(())
}

/// A second queue is the user's business, unless it would take the database of the first.
pub(crate) fn check_can_start(home: &Home) -> Result<()> {
    check_state_is_ours(home)?;
    let names_existing_database = home.config.database.is_some()
        && match settings::configured_database(home)? {
            Address::Sqlite(file) => file.exists(),
            Address::Postgres(_) => true,
        };
    if names_existing_database
        && !home.lock().exists()
        && let Some(host) = other_slurm_host(home)
    {
        bail!("your Slurm queue is on {host}, and a daemon here would take its [server] database");
    }
    Ok(())
}
