//! Finding a user's Slurm queue among a cluster's login nodes. They share the home folder, but can reach neither each
//! other's sockets nor each other's locks, so a marker file names the host that has the daemon.

use std::fs;
use std::path::{Path, PathBuf};

use super::{DaemonError, SavedFlags};
use crate::{Environment, Home, Observer, Result};

/// The marker in a state folder. It exists if the daemon there last ran with `--slurm`.
pub fn marker_in(state: &Path) -> PathBuf {
    state.join("slurm-host")
}

pub fn has_sbatch(environment: &Environment) -> bool {
    environment.find_on_path("sbatch").is_some()
}

pub(crate) fn has_slurm_queue(home: &Home) -> bool {
    marker_in(&home.state).exists()
}

/// Keeps a client from taking an empty queue for the user's, which is on another host. A workstation with the same
/// home folder has no `sbatch`, and may have a queue of its own.
pub fn check_queue_is_here(home: &Home, observer: &dyn Observer) -> Result<()> {
    check_state_is_ours(home)?;
    let Some(host) = other_slurm_host(home).filter(|_| !has_slurm_queue(home)) else { return Ok(()) };
    let is_intended = home.is_daemon_running() || SavedFlags::load(&home.state)?.slurm.is_some();
    match (has_sbatch(&home.environment), is_intended) {
        (true, true) => observer.remark(&format!("this is the queue of {}; your Slurm queue is on {host}", home.node)),
        (false, _) if home.lock().exists() => {}
        _ => return Err(DaemonError::OnOtherLoginNode { host }.into()),
    }
    Ok(())
}

/// With `[node] name` in the config, all login nodes have one state folder. Two daemons in it would ruin it.
pub fn check_state_is_ours(home: &Home) -> Result<()> {
    match foreign_host_of(&home.state) {
        Some(host) => Err(DaemonError::StateUsedByOtherLoginNode { host, marker: marker_in(&home.state) }.into()),
        None => Ok(()),
    }
}

/// Another host that has a Slurm queue of this user, in a state folder of its own.
pub fn other_slurm_host(home: &Home) -> Option<String> {
    let states = fs::read_dir(&home.root).ok()?.flatten().map(|entry| entry.path());
    states.filter(|state| *state != home.state).find_map(|state| foreign_host_of(&state))
}

/// The host that the marker in `state` names, unless that is this one.
fn foreign_host_of(state: &Path) -> Option<String> {
    let host = fs::read_to_string(marker_in(state)).ok()?.trim().to_owned();
    let is_foreign = !host.is_empty() && trainyard_platform::host_name().is_ok_and(|own| own != host);
    is_foreign.then_some(host)
}
