//! The daemon's process. The API runs on the main thread; the engine and the agent each have their own, so that
//! neither a sync nor a slow folder holds up a request.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use trainyard_agent::{Settings, WorkDir};
use trainyard_model::api::VERSION;
use trainyard_model::{NodeName, Remark};
use trainyard_server::{Api, Location, Logs, Server};
use trainyard_supervisor::{detach, host, limits};

use super::{Flags, lock};
use crate::commands::runtime;
use crate::config::Config;
use crate::home::Home;

pub(crate) fn serve_in_foreground(home: &Home) -> Result<ExitCode> {
    super::refuse_inside_job()?;
    home.create()?;
    serve(home, || Ok(())).map(|()| ExitCode::SUCCESS)
}

/// The client that started it reads stdout to its end: nothing means ready, and anything else is why not.
pub(crate) fn serve_detached(home: Result<Home>) -> ExitCode {
    let run = || {
        let home = home?;
        detach::from_parent().and_then(|()| detach::from_caller())?;
        limits::lift();
        let log = File::options().append(true).create(true).open(home.daemon_log()).context("cannot open its log")?;
        nix::unistd::dup2_stderr(log)?;
        serve(&home, || Ok(nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?))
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

fn serve(home: &Home, announce_ready: impl FnOnce() -> io::Result<()>) -> Result<()> {
    // Its own complaint about a full disk would be a panic.
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    let runtime = runtime()?;
    let served = runtime.block_on(async {
        // Before the lock, which tells clients whom to signal.
        let [terminate, interrupt, hangup] =
            [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
        let (mut terminate, mut interrupt, mut hangup) = (terminate?, interrupt?, hangup?);
        let _lock = lock::take(&home.lock())?;

        let settings = watch::Sender::new(Flags::load(&home.state)?.settings(&home.config));
        let (server, engine) = Server::start(&Location { database: home.database(), state_dir: home.state.clone() })?;
        let work_dir = WorkDir(home.state.clone());
        // The server reads the logs where the agent has them, so nothing is copied.
        let logs = Logs(vec![work_dir.attempts(), work_dir.logs()]);
        let config_file = home.config_file.clone();
        let defaults =
            Box::new(move || Config::load(&config_file).and_then(|config| config.defaults()).map_err(|error| error.0));
        let api = Api { server: server.clone(), logs, defaults, warnings: warnings(home) };
        let agent_failure = start_agent(home.node.clone(), work_dir, settings.subscribe(), server.clone());

        let answer = async {
            server.first_report().await;
            let listener =
                listen(home).await.with_context(|| format!("cannot listen on {}", home.socket().display()))?;
            announce_ready()?;
            tracing::info!("trainyard {VERSION} listens on {}", home.socket().display());
            anyhow::Ok(trainyard_server::serve(api, listener).await?)
        };
        let reload = async {
            while hangup.recv().await.is_some() {
                match reread_settings(home) {
                    Ok(new) => drop(settings.send_replace(new)),
                    Err(error) => tracing::error!("keeping the old settings: {error:#}"),
                }
            }
        };
        let outcome = tokio::select! {
            outcome = answer => outcome,
            failure = agent_failure => Err(failure.unwrap_or_else(|_| anyhow!("the agent crashed"))),
            () = reload => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };

        tracing::info!("stopping; jobs go on running");
        let _ = fs::remove_file(home.socket());
        server.stop();
        let _ = engine.join();
        outcome
    });
    // A client may be in the middle of a long log.
    runtime.shutdown_background();
    served
}

fn reread_settings(home: &Home) -> Result<Settings> {
    Ok(Flags::load(&home.state)?.settings(&Config::load(&home.config_file)?))
}

/// The answer comes only if the agent cannot run.
fn start_agent(
    name: NodeName,
    work_dir: WorkDir,
    settings: watch::Receiver<Settings>,
    server: Server,
) -> oneshot::Receiver<anyhow::Error> {
    let (failed, failure) = oneshot::channel();
    std::thread::spawn(move || {
        let context = format!("cannot use {}", work_dir.0.display());
        let agent = trainyard_agent::run(name, work_dir, settings, async |report| server.sync(report).await);
        let Err(error) = runtime().and_then(|runtime| runtime.block_on(agent));
        let _ = failed.send(anyhow!(error).context(context));
    });
    failure
}

/// The lock is ours, so a socket that is there is a dead daemon's.
async fn listen(home: &Home) -> io::Result<UnixListener> {
    let _ = fs::remove_file(home.socket());
    trainyard_client::with_short_path(&home.socket(), async |path| UnixListener::bind(path)).await
}

fn warnings(home: &Home) -> Vec<Remark> {
    let database = home.database();
    let remote = host::network_filesystem(&database).map(|kind| {
        let summary = format!(
            "{} is on {kind}, where a database is slow and may be damaged; set [server] database in {} to a file on a \
             local disk",
            database.display(),
            home.config_file.display()
        );
        Remark::new("network_filesystem", summary)
    });
    let lingering = host::user_without_lingering().map(|user| {
        let summary = format!(
            "logging out may end the jobs or delete their shared memory; run `loginctl enable-linger {user}`, and if \
             logind has KillUserProcesses=yes, start the daemon with `systemd-run --user --scope trainyard daemon start`"
        );
        Remark::new("no_lingering", summary)
    });
    let binding = Some(limits::binding()).filter(|limits| !limits.is_empty()).map(|limits| {
        let summary = format!(
            "the daemon was started under {}, which binds every job; to lift that, run `trainyard daemon stop` and \
             start it from another shell",
            limits.join(", ")
        );
        Remark::new("limits", summary)
    });
    [remote, lingering, binding]
        .into_iter()
        .flatten()
        .inspect(|warning| tracing::warn!("{}", warning.summary))
        .collect()
}
