//! Starting and stopping the daemon, from a client.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use trainyard_client::Client;
use trainyard_model::api::DaemonStatus;
use trainyard_model::{Signal, WarningKind};
use trainyard_sbatch::CLUSTER_VARIABLES;

use super::{Flags, STARTS, cluster, lock, refuse_inside_job};
use crate::home::Home;
use crate::route::Route;
use crate::{output, silence};

/// A start checks the whole database, which takes a while with a long history.
const START_LIMIT: Duration = Duration::from_mins(1);
const STOP_LIMIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

pub(crate) fn is_running(home: &Home) -> bool {
    lock::is_held(&home.lock())
}

pub(crate) async fn start_on_demand(home: &Home) -> Result<()> {
    let flags = Flags::load(&home.state)?;
    if !flags.is_server {
        // Or a training would run on the login node.
        ensure!(
            !(flags.slurm.is_none() && home.config.has_slurm && cluster::has_sbatch()),
            "the config has [slurm]: run `trainyard daemon start --slurm`, or `--slurm=false` to run jobs on this host"
        );
        return ensure_running(home).await.map(drop);
    }
    let (client, began) = (Client::local(home.socket()), Instant::now());
    while client.status().await.is_err_and(|error| error.is_transient()) {
        ensure!(
            is_running(home),
            "the server of this queue is not running; start `trainyard server` again, or make this host a queue of its \
             own with `trainyard daemon start`"
        );
        ensure!(began.elapsed() < STOP_LIMIT, "the server does not answer yet; its log says what it waits for");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// Gives the daemon's status, and whether this call started it.
pub(crate) async fn ensure_running(home: &Home) -> Result<(DaemonStatus, bool)> {
    let other_hosts = home.create()?;
    if !other_hosts.is_empty() {
        output::remark(&format!(
            "starting a new queue for {}; each host has its own, and there is one for {} (if this machine was \
             renamed, set [node] name to its old name in {})",
            home.node,
            other_hosts.join(", "),
            home.config_file().display()
        ));
    }
    // Clients take turns, so that a crowd of them starts one daemon and not a crowd that fights for the lock.
    let turn = lock::open(&home.state.join("start.lock"))?;
    turn.lock().context("cannot lock the state folder")?;

    let (client, began) = (Client::local(home.socket()), Instant::now());
    let mut starts = 0;
    loop {
        match silence::explained(home, &Route::Own, &client, client.status()).await {
            Ok(status) => {
                for warning in status.warnings.iter().filter(|_| starts > 0) {
                    let say = if warning.kind == WarningKind::InheritedMask { output::remark } else { output::warning };
                    say(&warning.summary);
                }
                return Ok((status, starts > 0));
            }
            Err(error) if !error.is_transient() => bail!(error),
            Err(_) if lock::is_held(&home.lock()) && began.elapsed() < START_LIMIT => tokio::time::sleep(POLL).await,
            Err(_) if starts == STARTS || began.elapsed() >= START_LIMIT => {
                bail!("the daemon does not answer; see {}", home.daemon_log().display())
            }
            Err(_) => {
                spawn(&Flags::load(&home.state)?)?;
                starts += 1;
            }
        }
    }
}

/// Returns when the daemon closes its stdout: either it is ready, or it has written why not.
fn spawn(flags: &Flags) -> Result<()> {
    refuse_inside_job()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["daemon", "serve"]).stdin(Stdio::null()).stderr(Stdio::null());
    if flags.is_slurm() {
        CLUSTER_VARIABLES.iter().fold(&mut command, Command::env_remove).envs(&flags.cluster_variables);
    }
    let problem = command.output().context("cannot start the daemon")?.stdout;
    ensure!(problem.is_empty(), "cannot start the daemon: {}", String::from_utf8_lossy(&problem));
    Ok(())
}

/// Has a running daemon read its flags and config again, and returns when they are in force.
pub(crate) async fn reload(home: &Home) -> Result<DaemonStatus> {
    const HUP: Signal = Signal(1);
    let flags = Flags::load(&home.state)?;
    let is_fixed = flags.max_parallel.or(home.config.node.max_parallel).is_some();
    let expected = home.config.agent_settings(flags.overrides(), flags.is_slurm()).node;
    lock::holder(&home.lock())
        .is_some_and(|daemon| daemon.signal(HUP))
        .then_some(())
        .context("cannot signal the daemon")?;

    let (client, began) = (Client::local(home.socket()), Instant::now());
    loop {
        let mut found =
            client.nodes().await?.items.into_iter().find(|node| node.name == home.node).map(|it| it.configured);
        // The daemon may be allowed other cores than this client, and so count another default.
        if let Some(found) = found.as_mut().filter(|_| !is_fixed && began.elapsed() > Duration::from_secs(1)) {
            found.max_parallel = expected.max_parallel;
        }
        if found.is_some_and(|found| found == expected) {
            return Ok(client.status().await?);
        }
        ensure!(began.elapsed() < STOP_LIMIT, "the daemon did not take the flags; see {}", home.daemon_log().display());
        tokio::time::sleep(POLL).await;
    }
}

/// Returns when the daemon is gone, and says whether there was one. It goes by signal, so that it works on a daemon of
/// any version and on one that hangs.
pub(crate) fn stop(home: &Home) -> Result<bool> {
    let began = Instant::now();
    let daemon = loop {
        if !lock::is_held(&home.lock()) {
            return Ok(false);
        } else if let Some(daemon) = lock::holder(&home.lock()) {
            break daemon;
        }
        ensure!(began.elapsed() < STOP_LIMIT, "cannot find the process that holds {}", home.lock().display());
        std::thread::sleep(POLL);
    };
    // KILL costs nothing but a tidy database file.
    for signal in [Signal::TERM, Signal::KILL] {
        let signalled_at = Instant::now();
        daemon.signal(signal);
        daemon.signal(Signal::CONT);
        while signalled_at.elapsed() < STOP_LIMIT {
            if !daemon.is_alive() {
                return Ok(true);
            }
            std::thread::sleep(POLL);
        }
    }
    bail!("the daemon (pid {}) does not end", daemon.pid)
}
