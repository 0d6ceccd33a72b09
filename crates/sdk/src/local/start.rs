//! Starting the user's own daemon, and waiting until it answers.

use std::process::Stdio;
use std::time::{Duration, Instant};

use trainyard_model::WarningKind;
use trainyard_model::api::DaemonStatus;
use trainyard_model::spec::environment::JOB_ID;

use super::{DaemonError, MAX_DAEMON_STARTS, SavedFlags, lock, login_node};
use crate::{Connection, Environment, Home, Result};

/// A start checks the whole database, which takes a while with a long history.
const DAEMON_START_TIMEOUT: Duration = Duration::from_mins(1);
const SERVER_READY_TIMEOUT: Duration = Duration::from_secs(10);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct DaemonStart {
    pub status: DaemonStatus,
    /// This call has started it. Otherwise it was running, or another client was quicker.
    pub is_new: bool,
}

/// The end of that job would end the daemon too, and with it every job that the daemon had started.
pub fn refuse_inside_job(environment: &Environment) -> Result<()> {
    if environment.is_set(JOB_ID) { Err(DaemonError::InsideJob.into()) } else { Ok(()) }
}

impl Connection {
    /// Starts a daemon that the user has not asked for by name, where that cannot be a surprise.
    pub(crate) async fn start_daemon_on_demand(&self) -> Result<()> {
        let home = &self.home;
        let flags = SavedFlags::load(&home.state)?;
        if flags.is_server {
            return self.wait_for_own_server().await;
        }
        login_node::check_executor_is_chosen(home, &flags)?;
        self.ensure_daemon().await?;
        Ok(())
    }

    async fn wait_for_own_server(&self) -> Result<()> {
        let began = Instant::now();
        while self.client.status().await.is_err_and(|error| error.is_transient()) {
            if !self.home.is_daemon_running() {
                return Err(DaemonError::ServerIsDown.into());
            }
            if began.elapsed() >= SERVER_READY_TIMEOUT {
                return Err(DaemonError::ServerNotReady.into());
            }
            tokio::time::sleep(READY_POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Starts the daemon unless it runs, and returns when it answers. The target must be [`Own`](crate::Target::Own).
    pub async fn ensure_daemon(&self) -> Result<DaemonStart> {
        let home = &self.home;
        let other_hosts = home.create()?;
        if !other_hosts.is_empty() {
            self.observer.remark(&format!(
                "starting a new queue for {}; each host has its own, and there is one for {} (if this machine was \
                 renamed, set [node] name to its old name in {})",
                home.node,
                other_hosts.join(", "),
                home.config_file().display()
            ));
        }
        // Clients take turns, so that a crowd of them starts one daemon and not a crowd that fights for the lock.
        let start_lock = lock::open(&home.state.join("start.lock"))?;
        start_lock.lock().map_err(DaemonError::CannotLockState)?;

        let began = Instant::now();
        let mut starts = 0;
        let status = loop {
            match self.report_if_stalled(self.client.status()).await {
                Ok(status) => break status,
                Err(error) if !error.is_transient() => return Err(error.into()),
                Err(_) => {}
            }
            let has_time = began.elapsed() < DAEMON_START_TIMEOUT;
            if has_time && home.is_daemon_running() {
                tokio::time::sleep(READY_POLL_INTERVAL).await;
            } else if has_time && starts < MAX_DAEMON_STARTS {
                spawn_daemon(home)?;
                starts += 1;
            } else {
                return Err(DaemonError::NoAnswer { log: home.daemon_log() }.into());
            }
        };
        if starts > 0 {
            self.pass_on_warnings(&status);
        }
        Ok(DaemonStart { status, is_new: starts > 0 })
    }

    fn pass_on_warnings(&self, status: &DaemonStatus) {
        for warning in &status.warnings {
            // A mask of GPUs is often meant.
            if warning.kind == WarningKind::InheritedMask {
                self.observer.remark(&warning.summary);
            } else {
                self.observer.warning(&warning.summary);
            }
        }
    }
}

/// Returns when the daemon closes its stdout: either it is ready, or it has written why not. It gets all of the
/// client's variables, so it finds the same home and follows the same `TRAINYARD_LOG`.
fn spawn_daemon(home: &Home) -> Result<()> {
    let flags = SavedFlags::load(&home.state)?;
    refuse_inside_job(&home.environment)?;
    let program = home.daemon_program.clone().ok_or_else(|| home.no_server_url())?.map_err(DaemonError::NoProgram)?;
    tracing::debug!(program = %program.display(), "starting the daemon");

    let mut command = home.environment.command(program);
    command.args(["daemon", "serve"]).stdin(Stdio::null()).stderr(Stdio::null());
    if let Some(cluster) = flags.executor().cluster() {
        for name in cluster.variables {
            command.env_remove(name);
        }
        command.envs(&flags.cluster_variables);
    }
    let problem = command.output().map_err(DaemonError::CannotSpawn)?.stdout;
    if problem.is_empty() {
        Ok(())
    } else {
        Err(DaemonError::FailedToStart(String::from_utf8_lossy(&problem).into_owned()).into())
    }
}
