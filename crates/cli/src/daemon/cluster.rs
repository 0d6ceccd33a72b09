//! A daemon on a login node. The other login nodes share its home folder, but can reach neither its socket nor its lock.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use trainyard_model::spec::Table;
use trainyard_sbatch::CLUSTER_VARIABLES;
use trainyard_server::Address;
use trainyard_supervisor::host;

use super::Flags;
use crate::exit::Usage;
use crate::home::Home;
use crate::output;

/// In the state folder of a Slurm daemon, with the name of its host.
const SIGN: &str = "slurm-host";

pub(crate) fn has_sbatch() -> bool {
    trainyard_project::tools::on_path("sbatch").is_some()
}

pub(crate) fn variables() -> Table {
    CLUSTER_VARIABLES.iter().filter_map(|&name| Some((name.to_owned(), env::var(name).ok()?))).collect()
}

pub(crate) fn require_sbatch() -> Result<(), Usage> {
    let problem = "--slurm needs sbatch on PATH; is this a login node, and is Slurm's module loaded?";
    has_sbatch().then_some(()).ok_or_else(|| Usage(problem.to_owned()))
}

/// A daemon knows only its own kind of attempt, and would take the others for lost.
pub(crate) fn check_switch(home: &Home, was_slurm: bool) -> Result<()> {
    let unsettled = super::own_work_dir(home, was_slurm).unsettled().unwrap_or_default();
    let place = if was_slurm { "in Slurm" } else { "on this host" };
    ensure!(unsettled.is_empty(), "this queue has jobs {place}; wait for them or cancel them, and then change --slurm");
    Ok(())
}

pub(super) fn sign(home: &Home, is_slurm: bool) -> Result<()> {
    let path = home.state.join(SIGN);
    if is_slurm {
        fs::write(&path, host::name()? + "\n").with_context(|| format!("cannot write {}", path.display()))
    } else {
        let _ = fs::remove_file(path);
        Ok(())
    }
}

pub(crate) fn is_signed(home: &Home) -> bool {
    home.state.join(SIGN).exists()
}

/// Keeps a command from taking an empty queue for the user's, which is on another host. A workstation with the same
/// home folder has no `sbatch`, and may have a queue of its own.
pub(crate) fn check_host(home: &Home) -> Result<()> {
    check_own_state(home)?;
    let Some(host) = other_host(home).filter(|_| !is_signed(home)) else { return Ok(()) };
    let is_meant = super::is_running(home) || Flags::load(&home.state)?.slurm.is_some();
    match (has_sbatch(), is_meant) {
        (true, true) => output::remark(&format!("this is the queue of {}; your Slurm queue is on {host}", home.node)),
        (false, _) if home.lock().exists() => {}
        _ => bail!("your Slurm queue is on {host}: `ssh {host}`, and run trainyard there"),
    }
    Ok(())
}

/// A second queue is the user's business, unless it would take the database of the first.
pub(crate) fn check_start(home: &Home) -> Result<()> {
    check_own_state(home)?;
    let is_there = match &home.config.database {
        Some(Address::Sqlite(file)) => file.exists(),
        database => database.is_some(),
    };
    match other_host(home).filter(|_| is_there && !home.lock().exists()) {
        Some(host) => bail!("your Slurm queue is on {host}, and a daemon here would take its [server] database"),
        None => Ok(()),
    }
}

/// With `[node] name` in the config, all login nodes have one state folder. Two daemons in it would ruin it.
fn check_own_state(home: &Home) -> Result<()> {
    let Some((host, sign)) = elsewhere(&home.state) else { return Ok(()) };
    bail!(
        "your Slurm queue is on {host}: `ssh {host}`, and run trainyard there. To move it here, stop its daemon and \
         delete {}",
        sign.display()
    )
}

fn other_host(home: &Home) -> Option<String> {
    let states = fs::read_dir(&home.root).ok()?.flatten().map(|entry| entry.path());
    states.filter(|state| *state != home.state).find_map(|state| elsewhere(&state)).map(|(host, _)| host)
}

fn elsewhere(state: &Path) -> Option<(String, PathBuf)> {
    let sign = state.join(SIGN);
    let host = fs::read_to_string(&sign).ok()?.trim().to_owned();
    (!host.is_empty() && host::name().is_ok_and(|own| own != host)).then_some((host, sign))
}
