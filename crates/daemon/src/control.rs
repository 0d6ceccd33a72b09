//! `daemon start` and `daemon stop`: changing the saved flags, and starting, reloading or ending the process.

use std::cell::Cell;
use std::num::NonZero;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use trainyard_model::Signal;
use trainyard_model::api::{DaemonStatus, NodeStatus};
use trainyard_sdk::config::ExecutorKind;
use trainyard_sdk::local::{DaemonStart, SavedFlags};
use trainyard_sdk::{Connection, Error, Home, Target, runtime};

use crate::serve::{self, ServePlan};
use crate::{lock, login_node, settings, shared};

/// How long a daemon may take to act on a signal.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(10);
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(5);
const HUP: Signal = Signal(1);

/// The flags of one `daemon start`. What is `None` stays as it was saved.
#[derive(Clone, Default)]
pub struct FlagChanges {
    pub max_parallel: Option<FlagValue<NonZero<usize>>>,
    pub listen: Option<FlagValue<String>>,
    pub shared: Option<bool>,
    pub executor: Option<ExecutorKind>,
}

/// A new value for a flag. `None` goes back to the config.
pub type FlagValue<T> = Option<T>;

impl FlagChanges {
    pub(crate) fn check(&self, home: &Home) -> Result<()> {
        if let Some(executor) = self.executor {
            login_node::check_programs(home, executor)?;
        }
        if self.shared == Some(true) && !crate::is_root() {
            bail!(Error::usage("--shared needs root, to run each job as its submitter"));
        }
        Ok(())
    }

    fn apply(self, saved: SavedFlags, home: &Home) -> SavedFlags {
        let mut flags = SavedFlags {
            max_parallel: self.max_parallel.unwrap_or(saved.max_parallel),
            listen: self.listen.unwrap_or(saved.listen),
            shared: self.shared.unwrap_or(saved.shared),
            is_server: false,
            ..saved
        };
        if let Some(executor) = self.executor {
            flags.choose_executor(executor, &home.environment);
        }
        flags
    }
}

#[derive(Clone, Copy)]
pub enum StartKind {
    Started,
    /// It was running, and has read its flags and config again.
    Reloaded,
    Restarted,
}

pub struct StartReport {
    pub kind: StartKind,
    pub status: DaemonStatus,
    pub flags: SavedFlags,
    pub own_node: Option<NodeStatus>,
    /// The daemon was running already, and the config has named another database since.
    pub has_outdated_database: bool,
}

/// The saved flags before and after a `daemon start`.
struct FlagUpdate {
    old: SavedFlags,
    new: SavedFlags,
    was_running: bool,
}

impl FlagUpdate {
    /// Refuses a start that must not be, and otherwise saves the new flags.
    fn begin(home: &Home, changes: FlagChanges) -> Result<Self> {
        if changes.shared.is_none() && Target::on_this_host(home)?.is_shared() {
            bail!("this host has a shared daemon, which is root's to start; TRAINYARD_HOME makes a queue of your own");
        }
        login_node::check_can_start(home)?;
        home.create()?;
        let old = SavedFlags::load(&home.state)?;
        let was_running = home.is_daemon_running();
        ensure!(!(old.is_server && was_running), "`trainyard server` is running here; `trainyard daemon stop` ends it");
        let new = changes.apply(old.clone(), home);
        login_node::check_can_switch(home, old.executor(), new.executor())?;
        if new != old {
            new.save(&home.state)?;
        }
        Ok(Self { old, new, was_running })
    }

    /// The daemon runs with the new flags.
    fn commit(&self) {
        if self.old.shared && !self.new.shared {
            shared::take_down();
        }
    }

    /// Flags that do not work, such as a port that is taken, must not keep the next command from starting a daemon.
    /// Says whether there was anything to undo.
    fn roll_back(&self, home: &Home) -> Result<bool> {
        let has_changed = self.new != self.old;
        if has_changed {
            self.old.save(&home.state)?;
        }
        Ok(has_changed)
    }
}

/// Makes this process the daemon, until it is stopped.
pub fn start_in_foreground(home: &Home, changes: FlagChanges) -> Result<()> {
    // The deferred sections of the config are not checked: under systemd nobody would read the error, and queued jobs
    // would wait.
    changes.check(home)?;
    let update = FlagUpdate::begin(home, changes)?;
    let has_started = Cell::new(false);
    let outcome = serve::in_foreground(home, &ServePlan::of_daemon(home)?, || {
        has_started.set(true);
        update.commit();
    });
    if outcome.is_err() && !has_started.get() {
        update.roll_back(home)?;
    }
    outcome
}

/// Returns when a daemon runs with these flags. The target of `connection` must be [`Target::Own`].
pub fn start_in_background(connection: &Connection, changes: FlagChanges) -> Result<StartReport> {
    let home = &connection.home;
    changes.check(home)?;
    home.config.check_deferred()?;
    let update = FlagUpdate::begin(home, changes)?;
    let runtime = runtime()?;
    let outcome = runtime.block_on(bring_into_force(connection, &update.new));
    if outcome.is_ok() {
        update.commit();
    } else if update.roll_back(home)? && update.was_running {
        runtime.block_on(connection.ensure_daemon())?;
    }
    outcome
}

async fn bring_into_force(connection: &Connection, flags: &SavedFlags) -> Result<StartReport> {
    let home = &connection.home;
    let DaemonStart { status, is_new } = connection.ensure_daemon().await?;
    let needs_restart = status.shared != flags.shared
        || status.executor.is_cluster() != flags.executor().is_cluster()
        || status.listen != flags.listen(&home.config);
    let (kind, status) = if is_new {
        (StartKind::Started, status)
    } else if needs_restart {
        stop(home)?;
        (StartKind::Restarted, connection.ensure_daemon().await?.status)
    } else {
        (StartKind::Reloaded, reload(connection).await?)
    };
    Ok(StartReport {
        kind,
        flags: flags.clone(),
        own_node: own_node(connection).await?,
        has_outdated_database: status.database != settings::configured_database(home)?.to_string(),
        status,
    })
}

async fn own_node(connection: &Connection) -> Result<Option<NodeStatus>> {
    Ok(connection.client.nodes().await?.items.into_iter().find(|node| node.name == connection.home.node))
}

/// Has a running daemon read its flags and config again, and returns when they are in force.
async fn reload(connection: &Connection) -> Result<DaemonStatus> {
    let home = &connection.home;
    let flags = SavedFlags::load(&home.state)?;
    let has_max_parallel = flags.max_parallel.or(home.config.node.max_parallel).is_some();
    let expected = settings::for_agent(&home.config, flags.overrides(), flags.executor()).node;
    let is_signalled = lock::holder(&home.lock()).is_some_and(|daemon| daemon.signal(HUP));
    ensure!(is_signalled, "cannot signal the daemon");

    let began = Instant::now();
    loop {
        if let Some(mut found) = own_node(connection).await?.map(|node| node.configured) {
            // The daemon may be allowed other cores than this client, and so count another default.
            if !has_max_parallel && began.elapsed() > Duration::from_secs(1) {
                found.max_parallel = expected.max_parallel;
            }
            if found == expected {
                return Ok(connection.client.status().await?);
            }
        }
        if began.elapsed() >= SIGNAL_TIMEOUT {
            bail!("the daemon did not take the flags; see {}", home.daemon_log().display());
        }
        tokio::time::sleep(SIGNAL_POLL_INTERVAL).await;
    }
}

/// Returns when the daemon is gone, and says whether there was one. It goes by signal, so that it works on a daemon of
/// any version and on one that hangs.
pub fn stop(home: &Home) -> Result<bool> {
    let began = Instant::now();
    let daemon = loop {
        if !home.is_daemon_running() {
            return Ok(false);
        }
        // A daemon that has just taken the lock has yet to write its name there.
        if let Some(daemon) = lock::holder(&home.lock()) {
            break daemon;
        }
        ensure!(began.elapsed() < SIGNAL_TIMEOUT, "cannot find the process that holds {}", home.lock().display());
        std::thread::sleep(SIGNAL_POLL_INTERVAL);
    };
    // KILL costs nothing but a tidy database file.
    for signal in [Signal::TERM, Signal::KILL] {
        tracing::debug!(pid = daemon.pid, signal = signal.0, "signalling the daemon");
        let signalled_at = Instant::now();
        daemon.signal(signal);
        daemon.signal(Signal::CONT);
        while signalled_at.elapsed() < SIGNAL_TIMEOUT {
            if !daemon.is_alive() {
                return Ok(true);
            }
            std::thread::sleep(SIGNAL_POLL_INTERVAL);
        }
    }
    bail!("the daemon (pid {}) does not end", daemon.pid)
}
