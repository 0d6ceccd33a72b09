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
use trainyard_agent::Settings;
use trainyard_model::Limits;
use trainyard_model::api::VERSION;
use trainyard_model::prune::Retention;
use trainyard_server::{Address, Api, Content, Listeners, Logs, OpenError, Server, Setup};
use trainyard_supervisor::{detach, limits};

use super::network::{self, Certificate};
use super::signals::Signals;
use super::{Flags, agent, cluster, lock, shared, surroundings};
use crate::config::Config;
use crate::home::Home;
use crate::runtime;

const RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Plan {
    pub(crate) database: Address,
    pub(crate) listen: Option<String>,
    pub(crate) shared: bool,
    pub(crate) slurm: bool,
    /// It has no agent of its own.
    pub(crate) is_server: bool,
}

impl Plan {
    pub(crate) fn of_daemon(home: &Home) -> Result<Self> {
        let flags = Flags::load(&home.state)?;
        Ok(Self {
            database: home.database(),
            listen: flags.listen(&home.config),
            shared: flags.shared,
            slurm: flags.is_slurm(),
            is_server: false,
        })
    }

    /// It waits for its turn, and for its database.
    fn stands_by(&self) -> bool {
        self.is_server && matches!(self.database, Address::Postgres(_))
    }
}

pub(crate) fn serve_in_foreground(home: &Home, plan: &Plan, on_ready: impl FnOnce()) -> Result<()> {
    super::refuse_inside_job()?;
    home.create()?;
    serve(home, plan, || {
        on_ready();
        Ok(())
    })
}

/// The client that started it reads stdout to its end: nothing means ready, and anything else is why not.
pub(crate) fn serve_detached(home: Result<Home>) -> ExitCode {
    let run = || {
        let home = home?;
        detach::from_parent().and_then(|()| detach::from_caller())?;
        limits::lift();
        let log = File::options().append(true).create(true).mode(0o600).open(home.daemon_log());
        nix::unistd::dup2_stderr(log.context("cannot open its log")?)?;
        let close_stdout = || Ok(nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?);
        serve(&home, &Plan::of_daemon(&home)?, close_stdout)
    };
    run().map_or_else(
        |error: anyhow::Error| {
            tracing::error!("{error:#}");
            let _ = write!(io::stdout(), "{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn serve(home: &Home, plan: &Plan, announce_ready: impl FnOnce() -> io::Result<()>) -> Result<()> {
    super::settle_in();
    let runtime = runtime()?;
    let served = runtime.block_on(async {
        // Before the lock, which tells clients whom to signal.
        let mut signals = Signals::catch()?;
        let read_settings =
            |config: &Config| Ok(config.agent_settings(Flags::load(&home.state)?.overrides(), plan.slurm));
        let settings = watch::Sender::new(read_settings(&home.config)?);
        let (limits, retention) = (Cell::new(home.config.limits), watch::Sender::new(home.config.retention));
        let reload = || {
            let config = Config::load(&home.config_files)?;
            limits.set(config.limits);
            retention.send_replace(config.retention);
            read_settings(&config).map(|new| drop(settings.send_replace(new)))
        };

        let Some(turn) = signals.during(take_turn(home, plan, &limits), reload).await else { return Ok(()) };
        let (_lock, server, engine) = turn?;
        let reload = || reload().map(|()| server.set_limits(limits.get()));
        let outcome = signals
            .during(answer(home, plan, &server, (settings.subscribe(), retention.subscribe()), announce_ready), reload)
            .await;

        if outcome.is_none() {
            tracing::info!("stopping; jobs go on running");
        }
        let _ = fs::remove_file(home.socket());
        server.stop();
        let _ = engine.join();
        outcome.transpose().map(drop)
    });
    // A client may be in the middle of a long log.
    runtime.shutdown_background();
    served
}

/// Returns when this process has the state folder and the database to itself.
async fn take_turn(home: &Home, plan: &Plan, limits: &Cell<Limits>) -> Result<(File, Server, JoinHandle<()>)> {
    let mut said = String::new();
    let mut wait = async |reason: String| {
        if std::mem::replace(&mut said, reason) != said {
            tracing::warn!("{said}; waiting");
        }
        tokio::time::sleep(RETRY).await;
    };
    let lock = loop {
        match lock::try_take(&home.lock())? {
            Some(lock) => break lock,
            None if plan.stands_by() => {
                wait(format!("another server or daemon is active in {}", home.state.display())).await;
            }
            None => bail!(
                "a daemon or server is running already; `trainyard daemon stop` ends it and leaves the jobs running"
            ),
        }
    };
    let flags = Flags::load(&home.state)?;
    if flags.is_server != plan.is_server {
        Flags { is_server: plan.is_server, ..flags }.save(&home.state)?;
    }

    cluster::sign(home, plan.slurm)?;

    let own_node = (!plan.is_server).then(|| home.node.clone());
    let mut setup = Setup {
        database: plan.database.clone(),
        state_dir: home.state.clone(),
        has_waited: false,
        own_node,
        limits: limits.get(),
    };
    loop {
        match Server::start(Setup { limits: limits.get(), ..setup.clone() }).await {
            Ok((server, engine)) => {
                let (flags, server_database) = (Flags::load(&home.state)?, Some(plan.database.to_string()));
                if plan.is_server && flags.server_database != server_database {
                    Flags { server_database, ..flags }.save(&home.state)?;
                }
                return Ok((lock, server, engine));
            }
            Err(error @ (OpenError::Taken { .. } | OpenError::Unreachable { .. })) if plan.stands_by() => {
                wait(error.to_string()).await;
                setup.has_waited = true;
            }
            Err(error) => bail!(error),
        }
    }
}

async fn answer(
    home: &Home,
    plan: &Plan,
    server: &Server,
    (settings, retention): (watch::Receiver<Settings>, watch::Receiver<Retention>),
    announce_ready: impl FnOnce() -> io::Result<()>,
) -> Result<Infallible> {
    let certificate = Certificate::of(home)?;
    let (tcp, url) = match &plan.listen {
        Some(address) => Some(network::listen(address, &certificate).await?).unzip(),
        None => (None, None),
    };
    let for_others = plan.shared || plan.listen.is_some();
    let work_dir = (!plan.is_server)
        .then(|| agent::work_dir(home, &home.node, home.state.clone(), for_others, plan.slurm))
        .transpose()?;
    let mut warnings: Vec<_> = surroundings::of_database(home, &plan.database).into_iter().collect();
    if let Some(work_dir) = &work_dir {
        warnings.extend(surroundings::of_jobs(work_dir, for_others).await);
    }

    // The logs of its own agent are read where that has them, so nothing is copied. A server may have been a daemon.
    let own = [plan.slurm, !plan.slurm].map(|for_slurm| super::own_work_dir(home, for_slurm));
    let config_files = home.config_files.clone();
    let api = Api {
        server: server.clone(),
        logs: Logs { own: own.iter().flat_map(|it| [it.attempts(), it.logs()]).collect(), uploads: home.uploads() },
        content: Content::at(home.content()),
        retention,
        shared: plan.shared,
        tcp: plan.listen.clone().zip(url.clone()),
        settings: Box::new(move || {
            Config::load(&config_files).map(|config| config.on_demand.for_the_server()).map_err(|error| error.0)
        }),
        recipes: home.recipes(),
        check_paths: trainyard_supervisor::check_paths_for,
        record_code: trainyard_supervisor::record_code_for,
        mlflow_dir: home.state.join("mlflow"),
        troubles: watch::Sender::default(),
        pin: Box::new(move || certificate.pin()),
        warnings,
    };

    let open_files = limits::allow_many_files();
    let serve = async {
        server.ready().await;
        let (local, _shared_lock) = listen_locally(home, plan).await?;
        announce_ready()?;
        let places = url.into_iter().chain([home.socket().display().to_string()]);
        tracing::info!(
            "trainyard {VERSION} listens on {}, with the database {}",
            places.collect::<Vec<_>>().join(" and "),
            plan.database
        );
        Ok(trainyard_server::serve(api, Listeners { local, tcp, open_files }).await)
    };
    let agent = async {
        match work_dir {
            Some(work_dir) => agent::start_in_process(home, work_dir, settings, server.clone()).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        outcome = serve => outcome,
        failure = agent => Err(failure),
        () = server.superseded() => Err(anyhow!("another server has taken over the database {}", plan.database)),
    }
}

/// The lock is ours, so a socket that is there is a dead daemon's.
async fn listen_locally(home: &Home, plan: &Plan) -> Result<(UnixListener, Option<File>)> {
    let socket = home.socket();
    let _ = fs::remove_file(&socket);
    let context = || format!("cannot listen on {}", socket.display());
    if plan.shared {
        let (listener, lock) = shared::listen()?;
        std::os::unix::fs::symlink(shared::SOCKET, &socket).with_context(context)?;
        return Ok((listener, Some(lock)));
    }
    let listener = trainyard_platform::with_short_path(&socket, async |path| UnixListener::bind(path)).await;
    Ok((listener.with_context(context)?, None))
}
