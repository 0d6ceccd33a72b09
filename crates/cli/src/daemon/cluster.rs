//! A daemon on a login node. The other login nodes share its home folder, but can reach neither its socket nor its lock.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use trainyard_supervisor::host;

use crate::exit::Usage;
use crate::home::Home;
use crate::output;

/// In the state folder of a Slurm daemon, with the name of its host.
const SIGN: &str = "slurm-host";

pub(crate) fn has_sbatch() -> bool {
    env::var_os("PATH").is_some_and(|path| env::split_paths(&path).any(|folder| folder.join("sbatch").is_file()))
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

/// Keeps a command from taking an empty queue for the user's, which is on another host.
pub(crate) fn check_host(home: &Home) -> Result<()> {
    check_own_state(home)?;
    let states = fs::read_dir(&home.root).into_iter().flatten().flatten().map(|entry| entry.path());
    match states.filter(|state| *state != home.state).find_map(|state| elsewhere(&state)) {
        _ if home.state.join(SIGN).exists() => {}
        Some((host, _)) if !home.lock().exists() => bail!(
            "your Slurm queue is on {host}: `ssh {host}`, and run trainyard there. `trainyard daemon start` would make \
             another queue here"
        ),
        Some((host, _)) if has_sbatch() => {
            output::remark(&format!("this is the queue of {}; your Slurm queue is on {host}", home.node));
        }
        _ => {}
    }
    Ok(())
}

/// With `[node] name` in the config, all login nodes have one state folder. Two daemons in it would ruin it.
pub(crate) fn check_own_state(home: &Home) -> Result<()> {
    let Some((host, sign)) = elsewhere(&home.state) else { return Ok(()) };
    bail!(
        "your Slurm queue is on {host}: `ssh {host}`, and run trainyard there. To move it here, stop its daemon and \
         delete {}",
        sign.display()
    )
}

fn elsewhere(state: &Path) -> Option<(String, PathBuf)> {
    let sign = state.join(SIGN);
    let host = fs::read_to_string(&sign).ok()?.trim().to_owned();
    (!host.is_empty() && host::name().is_ok_and(|own| own != host)).then_some((host, sign))
}
