//! Finding a user's queue for a cluster among its login nodes. They share the home folder, but can reach neither each
//! other's sockets nor each other's locks, so a marker file names the host that has the daemon.

use std::fs;
use std::path::{Path, PathBuf};

use super::{DaemonError, SavedFlags};
use crate::cluster::Cluster;
use crate::config::ExecutorKind;
use crate::{Home, Observer, Result};

/// A queue of this user that hands its jobs to a cluster, from another host.
pub struct OtherQueue {
    pub cluster: &'static Cluster,
    pub host: String,
}

/// The marker in a state folder. It exists if the daemon there last handed its jobs to `cluster`.
pub fn marker_in(state: &Path, cluster: &Cluster) -> PathBuf {
    state.join(format!("{}-host", cluster.backend.words().config_table))
}

pub(crate) fn has_queue(home: &Home, cluster: &Cluster) -> bool {
    marker_in(&home.state, cluster).exists()
}

/// Keeps a training from running on the login node of a cluster that the config names, unless the user has chosen that.
pub(super) fn check_executor_is_chosen(home: &Home, flags: &SavedFlags) -> Result<()> {
    if flags.chosen_executor().is_some() {
        return Ok(());
    }
    let configured = ExecutorKind::ALL.into_iter().filter(|executor| executor.has_table_in(&home.config));
    match configured.filter_map(ExecutorKind::cluster).find(|cluster| cluster.is_login_node(&home.environment)) {
        Some(Cluster { backend, flag, .. }) => {
            Err(DaemonError::ExecutorUndecided { table: backend.words().config_table, flag }.into())
        }
        None => Ok(()),
    }
}

/// Keeps a client from taking an empty queue for the user's, which is on another host. A workstation with the same
/// home folder is no login node, and may have a queue of its own.
pub fn check_queue_is_here(home: &Home, observer: &dyn Observer) -> Result<()> {
    check_state_is_ours(home)?;
    let other = other_queue(home).filter(|other| !has_queue(home, other.cluster));
    let Some(OtherQueue { cluster, host }) = other else { return Ok(()) };
    let backend = cluster.backend;
    let is_intended = home.is_daemon_running() || SavedFlags::load(&home.state)?.chosen_executor().is_some();
    match (cluster.is_login_node(&home.environment), is_intended) {
        (true, true) => {
            observer.remark(&format!("this is the queue of {}; your {backend} queue is on {host}", home.node));
        }
        (false, _) if home.lock().exists() => {}
        _ => return Err(DaemonError::OnOtherLoginNode { backend, host }.into()),
    }
    Ok(())
}

/// With `[node] name` in the config, all login nodes have one state folder. Two daemons in it would ruin it.
pub fn check_state_is_ours(home: &Home) -> Result<()> {
    let Some(OtherQueue { cluster, host }) = other_queue_in(&home.state) else { return Ok(()) };
    let marker = marker_in(&home.state, cluster);
    Err(DaemonError::StateUsedByOtherLoginNode { backend: cluster.backend, host, marker }.into())
}

/// Returns such a queue that has a state folder of its own.
pub fn other_queue(home: &Home) -> Option<OtherQueue> {
    let states = fs::read_dir(&home.root).ok()?.flatten().map(|entry| entry.path());
    states.filter(|state| *state != home.state).find_map(|state| other_queue_in(&state))
}

/// Returns the queue that a marker in `state` names, unless that is this host's.
fn other_queue_in(state: &Path) -> Option<OtherQueue> {
    Cluster::all().find_map(|cluster| {
        let host = fs::read_to_string(marker_in(state, cluster)).ok()?.trim().to_owned();
        let is_foreign = !host.is_empty() && trainyard_platform::host_name().is_ok_and(|own| own != host);
        is_foreign.then_some(OtherQueue { cluster, host })
    })
}
