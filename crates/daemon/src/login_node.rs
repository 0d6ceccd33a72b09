//! Starting a daemon on a cluster's login node. [`trainyard_sdk::local::login_node`] says how clients find it.

use std::fs;

use anyhow::{Context, Result, bail};
use trainyard_sdk::Home;
use trainyard_sdk::cluster::Cluster;
use trainyard_sdk::config::ExecutorKind;
use trainyard_sdk::local::login_node::{OtherQueue, check_state_is_ours, marker_in, other_queue};
use trainyard_server::Address;

use crate::{settings, work_dir};

/// Checks that this host has the programs that `executor` needs.
pub(crate) fn check_programs(home: &Home, executor: ExecutorKind) -> Result<()> {
    if let Some(cluster) = executor.cluster() {
        cluster.require_login_node(&home.environment)?;
    }
    Ok(())
}

/// A daemon knows only its own kind of attempt, and would take the others for lost.
pub(crate) fn check_can_switch(home: &Home, before: ExecutorKind, after: ExecutorKind) -> Result<()> {
    let Some(Cluster { flag, .. }) = before.cluster().or(after.cluster()).filter(|_| before != after) else {
        return Ok(());
    };
    if work_dir::of_daemon(home, before).unsettled().unwrap_or_default().is_empty() {
        return Ok(());
    }
    let place = before.cluster().map_or_else(|| "on this host".to_owned(), |cluster| format!("in {}", cluster.backend));
    bail!("this queue has jobs {place}; wait for them or cancel them, and then change {flag}")
}

/// Tells the other login nodes whether this host has the user's queue for a cluster.
pub(crate) fn update_marker(home: &Home, executor: ExecutorKind) -> Result<()> {
    for cluster in Cluster::all() {
        let path = marker_in(&home.state, cluster);
        if executor.cluster().is_some_and(|own| own.backend == cluster.backend) {
            let line = trainyard_platform::host_name()? + "\n";
            fs::write(&path, line).with_context(|| format!("cannot write {}", path.display()))?;
        } else {
            // Most daemons never had one.
            let _ = fs::remove_file(path);
        }
    }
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
        && let Some(OtherQueue { cluster, host }) = other_queue(home)
    {
        bail!("your {} queue is on {host}, and a daemon here would take its [server] database", cluster.backend);
    }
    Ok(())
}
