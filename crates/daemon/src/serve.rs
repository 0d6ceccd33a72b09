//! The process of a daemon or a server. The API runs on the main thread; the engine and a daemon's agent each have
//! their own, so that neither a sync nor a slow folder holds up a request.

use std::cell::Cell;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::net::UnixListener;
use tokio::sync::watch;
use trainyard_model::Limits;
use trainyard_model::api::VERSION;
use trainyard_model::prune::Retention;
use trainyard_sdk::config::{Config, ExecutorKind};
use trainyard_sdk::local::{SavedFlags, refuse_inside_job};
use trainyard_sdk::{Error, Home, runtime};
use trainyard_server::{Address, Content, Listeners, Logs, OpenError, Server, Services, Setup};
use trainyard_supervisor::{detach, limits};

use crate::network::{self, CertificateSource};
use crate::signals::Signals;
use crate::{agent, host_warnings, lock, login_node, settings, shared, work_dir};

const STANDBY_RETRY_DELAY: Duration = Duration::from_millis(500);

/// What a daemon or a server cannot change without a restart.
pub(crate) struct ServePlan {
    database: Address,
    listen: Option<String>,
    shared: bool,
    executor: ExecutorKind,
    /// A server has no agent of its own.
    is_server: bool,
}

/// The flags of `trainyard server`.
pub struct ServerOptions {
    pub listen: Option<String>,
    /// This is parsed late, since clap would repeat a bad value, password and all.
    pub database: Option<String>,
}

impl ServePlan {
    pub(crate) fn of_daemon(home: &Home) -> Result<Self> {
        let flags = SavedFlags::load(&home.state)?;
        Ok(Self {
            database: settings::configured_database(home)?,
            listen: flags.listen(&home.config),
            shared: flags.shared,
            executor: flags.executor(),
            is_server: false,
        })
    }

    pub(crate) fn of_server(home: &Home, options: &ServerOptions) -> Result<Self> {
        let given = options.database.as_deref().map(str::parse::<Address>).transpose();
        let given = given.map_err(|problem| Error::Usage(format!("--database: {problem}")))?;
        let configured = settings::configured_database(home)?;
        // Forgetting the flag would bring up another queue, which knows neither the jobs nor the tokens.
        if let Some(last) = SavedFlags::load(&home.state)?.server_database
            && given.is_none()
            && home.config.database.is_none()
            && last != configured.to_string()
        {
            let advice = format!("this server last had --database {last}; give that again, or --database {configured}");
            bail!(Error::Usage(advice));
        }
        let Some(listen) = options.listen.clone().or_else(|| home.config.listen.clone()) else {
            bail!(Error::usage("a server needs an address, like --listen 0.0.0.0:7070"));
        };
        let database = given.unwrap_or(configured);
        Ok(Self { database, listen: Some(listen), shared: false, executor: ExecutorKind::Local, is_server: true })
    }

    /// A server on PostgreSQL may be a standby: it waits for the lock and for its database, and does not fail.
    fn can_stand_by(&self) -> bool {
        self.is_server && matches!(self.database, Address::Postgres(_))
    }
}

/// Makes this process a server, until it is stopped.
pub fn run_server(home: &Home, options: &ServerOptions) -> Result<()> {
    login_node::check_can_start(home)?;
    in_foreground(home, &ServePlan::of_server(home, options)?, || {})
}

pub(crate) fn in_foreground(home: &Home, plan: &ServePlan, on_ready: impl FnOnce()) -> Result<()> {
    refuse_inside_job(&home.environment)?;
    home.create()?;
    run(home, plan, || {
        on_ready();
        Ok(())
    })
}

/// Makes this process a daemon in the background. The client that has started it reads stdout to its end: nothing
/// means ready, and anything else is why not. That includes the error of finding `home`.
pub fn run_detached(home: Result<Home, Error>) -> ExitCode {
    let Err(error) = home.map_err(anyhow::Error::from).and_then(|home| detach_and_run(&home)) else {
        return ExitCode::SUCCESS;
    };
    tracing::error!("{error:#}");
    // The client may have gone, and the log has the error too.
    let _ = write!(io::stdout(), "{error:#}");
    ExitCode::FAILURE
}

fn detach_and_run(home: &Home) -> Result<()> {
    detach::from_parent()?;
    detach::from_caller()?;
    limits::remove_inherited();
    let log = File::options().append(true).create(true).mode(0o600).open(home.daemon_log());
    nix::unistd::dup2_stderr(log.context("cannot open its log")?)?;
    let close_stdout = || Ok(nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?);
    run(home, &ServePlan::of_daemon(home)?, close_stdout)
}

/// The parts of the config that a SIGHUP brings into force.
struct Reloadable {
    agent: watch::Sender<trainyard_agent::AgentSettings>,
    limits: Cell<Limits>,
    retention: watch::Sender<Retention>,
}

impl Reloadable {
    fn new(home: &Home, plan: &ServePlan) -> Result<Self> {
        Ok(Self {
            agent: watch::Sender::new(Self::agent_settings(&home.config, home, plan)?),
            limits: Cell::new(home.config.limits),
            retention: watch::Sender::new(home.config.retention),
        })
    }

    fn reload(&self, home: &Home, plan: &ServePlan) -> Result<()> {
        let config = settings::load_config(&home.config_files)?;
        self.limits.set(config.limits);
        self.retention.send_replace(config.retention);
        self.agent.send_replace(Self::agent_settings(&config, home, plan)?);
        Ok(())
    }

    fn agent_settings(config: &Config, home: &Home, plan: &ServePlan) -> Result<trainyard_agent::AgentSettings> {
        Ok(settings::for_agent(config, SavedFlags::load(&home.state)?.overrides(), plan.executor))
    }
}

/// A server that has the state folder and the database to itself.
struct ActiveServer {
    state_lock: File,
    server: Server,
    engine: JoinHandle<()>,
}

fn run(home: &Home, plan: &ServePlan, announce_ready: impl FnOnce() -> io::Result<()>) -> Result<()> {
    crate::make_files_private();
    let runtime = runtime()?;
    let outcome = runtime.block_on(async {
        // Signals are caught before the lock is taken, since the lock tells clients whom to signal.
        let mut signals = Signals::catch()?;
        let current = Reloadable::new(home, plan)?;
        let reload = || current.reload(home, plan);
        let Some(active) = signals.until_stopped(become_active(home, plan, &current), reload).await else {
            return Ok(());
        };
        let ActiveServer { state_lock, server, engine } = active?;

        let reload = || {
            current.reload(home, plan)?;
            server.set_limits(current.limits.get());
            Ok(())
        };
        let failure = signals.until_stopped(serve(home, plan, &server, &current, announce_ready), reload).await;
        if failure.is_none() {
            tracing::info!("stopping; jobs go on running");
        }
        // There is no socket if the start has failed before it was made.
        let _ = fs::remove_file(home.socket());
        server.stop();
        // A panic of the engine has been printed already.
        let _ = engine.join();
        drop(state_lock);
        failure.transpose().map(drop)
    });
    // A client may be in the middle of a long log.
    runtime.shutdown_background();
    outcome
}

async fn become_active(home: &Home, plan: &ServePlan, current: &Reloadable) -> Result<ActiveServer> {
    let mut last_logged = String::new();
    let mut stand_by = async |reason: String| {
        if reason != last_logged {
            tracing::warn!("{reason}; waiting");
            last_logged = reason;
        }
        tokio::time::sleep(STANDBY_RETRY_DELAY).await;
    };
    let state_lock = loop {
        match lock::try_take(&home.lock())? {
            Some(lock) => break lock,
            None if plan.can_stand_by() => {
                stand_by(format!("another server or daemon is active in {}", home.state.display())).await;
            }
            None => bail!(
                "a daemon or server is running already; `trainyard daemon stop` ends it and leaves the jobs running"
            ),
        }
    };
    tracing::debug!(state = %home.state.display(), "the state folder is locked");
    update_flags(home, |flags| flags.is_server = plan.is_server)?;
    login_node::update_marker(home, plan.executor)?;

    let mut has_waited = false;
    let (server, engine) = loop {
        let setup = Setup {
            database: plan.database.clone(),
            state_dir: home.state.clone(),
            has_waited,
            own_node: (!plan.is_server).then(|| home.node.clone()),
            limits: current.limits.get(),
        };
        match Server::start(setup).await {
            Ok(started) => break started,
            Err(error @ (OpenError::Taken { .. } | OpenError::Unreachable { .. })) if plan.can_stand_by() => {
                stand_by(error.to_string()).await;
                has_waited = true;
            }
            Err(error) => bail!(error),
        }
    };
    if plan.is_server {
        update_flags(home, |flags| flags.server_database = Some(plan.database.to_string()))?;
    }
    Ok(ActiveServer { state_lock, server, engine })
}

/// Writes only if `change` changes anything, so that a start needs no room on a full disk.
fn update_flags(home: &Home, change: impl FnOnce(&mut SavedFlags)) -> Result<()> {
    let old = SavedFlags::load(&home.state)?;
    let mut new = old.clone();
    change(&mut new);
    if new != old {
        new.save(&home.state)?;
    }
    Ok(())
}

/// Runs the API, and a daemon's agent. It returns only at a failure.
async fn serve(
    home: &Home,
    plan: &ServePlan,
    server: &Server,
    current: &Reloadable,
    announce_ready: impl FnOnce() -> io::Result<()>,
) -> Result<Infallible> {
    let certificate = CertificateSource::of(home)?;
    let (tcp, url) = match &plan.listen {
        Some(address) => Some(network::listen(address, &certificate).await?).unzip(),
        None => (None, None),
    };
    let for_others = plan.shared || plan.listen.is_some();
    let mut warnings: Vec<_> = host_warnings::for_database(home, &plan.database).into_iter().collect();
    let mut own_work_dir = None;
    if !plan.is_server {
        let work_dir = work_dir::prepare(home, &home.node, home.state.clone(), for_others, plan.executor)?;
        warnings.extend(host_warnings::for_jobs(&work_dir, for_others).await);
        own_work_dir = Some(work_dir);
    }
    host_warnings::log(&warnings);

    // The logs of its own agent are read where that has them, so nothing is copied. A server may have been a daemon.
    let mut executors = ExecutorKind::ALL;
    executors.sort_by_key(|&executor| executor != plan.executor);
    let own = executors.map(|executor| work_dir::of_daemon(home, executor));
    let config_files = home.config_files.clone();
    let services = Services {
        server: server.clone(),
        logs: Logs { own: own.iter().flat_map(|it| [it.attempts(), it.logs()]).collect(), uploads: home.uploads() },
        content: Content::at(home.content()),
        retention: current.retention.subscribe(),
        shared: plan.shared,
        tcp: plan.listen.clone().zip(url.clone()),
        settings: Box::new(move || match settings::load_config(&config_files) {
            Ok(config) => Ok(settings::for_server(&config.deferred)),
            Err(error) => Err(error.to_string()),
        }),
        recipes: home.recipes(),
        trainers: home.trainers(),
        check_paths: trainyard_supervisor::check_paths_for,
        record_code: trainyard_supervisor::record_code_for,
        mlflow_dir: home.state.join("mlflow"),
        notify_problems: watch::Sender::default(),
        pin: Box::new(move || certificate.pin()),
        warnings,
    };

    let open_files = limits::allow_many_files();
    let answer_requests = async {
        server.ready().await;
        let (local, _shared_lock) = listen_locally(home, plan).await?;
        announce_ready()?;
        let places: Vec<_> = url.into_iter().chain([home.socket().display().to_string()]).collect();
        tracing::info!("trainyard {VERSION} listens on {}, with the database {}", places.join(" and "), plan.database);
        Ok(trainyard_server::serve(services, Listeners { local, tcp, open_files }).await)
    };
    let run_agent = async {
        match own_work_dir {
            Some(work_dir) => agent::start_in_process(home, work_dir, current.agent.subscribe(), server.clone()).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        outcome = answer_requests => outcome,
        failure = run_agent => Err(failure),
        () = server.superseded() => Err(anyhow!("another server has taken over the database {}", plan.database)),
    }
}

/// For a shared daemon, also gives the host's lock.
async fn listen_locally(home: &Home, plan: &ServePlan) -> Result<(UnixListener, Option<File>)> {
    let socket = home.socket();
    // This process has the lock, so a socket that is there is a dead daemon's. Usually there is none.
    let _ = fs::remove_file(&socket);
    let context = || format!("cannot listen on {}", socket.display());
    if plan.shared {
        let (listener, lock) = shared::listen()?;
        std::os::unix::fs::symlink(trainyard_sdk::local::shared::SOCKET, &socket).with_context(context)?;
        return Ok((listener, Some(lock)));
    }
    let listener = trainyard_platform::with_short_path(&socket, async |path| UnixListener::bind(path)).await;
    Ok((listener.with_context(context)?, None))
}
