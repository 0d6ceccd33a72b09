//! `shell`: the client's half of [`trainyard_daemon::terminal`]. It queues a job that connects back to this process.

mod relay;

use std::io::{self, IsTerminal};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use relay::TerminalRelay;
use tokio::net::UnixListener;
use trainyard_daemon::terminal::{self as job_side, Session};
use trainyard_model::api::{Detail, Job, JobChange, JobQuery};
use trainyard_model::card::Gpu;
use trainyard_model::spec::environment::{JOB_ID, is_of_login};
use trainyard_model::spec::{ATTACH_SHELL, Draft};
use trainyard_model::{JobId, NodeName, Selector};
use trainyard_sdk::{Connection, Environment, PreparedSubmit};

use crate::commands::shell::ShellArgs;
use crate::commands::submit::queue;
use crate::exit::{self, UsageError};
use crate::output;

pub(super) async fn open(command: ShellArgs, connection: &Connection) -> Result<ExitCode> {
    let environment = &connection.home.environment;
    let socket = format!("trainyard-shell-{}-{}", std::process::id(), output::job::now().0);
    let listener = job_side::listen(&socket)?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let mut stopped = Box::pin(exit::stop_signal()?);
    let id = queue(connection, &prepare(command, connection, socket).await?).await?.id;

    connection.wait_through_restarts(true);
    let stream = tokio::select! {
        biased;
        stream = accept_own(&listener) => stream?,
        ended = connection.finished_job(id, Detail::Whole) => {
            bail!("{}; `trainyard logs {id}` may say more", output::job::outcome(&ended?))
        }
        _ = &mut stopped => {
            connection.wait_through_restarts(false);
            cancel(connection, id).await?;
            return Ok(exit::INTERRUPTED.into());
        }
    };
    drop(listener);
    connection.wait_through_restarts(false);
    let job = connection.call(async |client| client.job(id, &JobQuery::default()).await).await?;
    output::remark(&greeting(&job, environment));

    let code = tokio::select! {
        code = run_session(&stream, environment) => code,
        _ = &mut stopped => Ok(None),
    };
    // The job may have closed its end already.
    let _ = stream.shutdown(Shutdown::Both);
    let ended = wait_for_end(connection, id, matches!(code, Ok(Some(_)))).await?;
    if let Some(code) = code? {
        return Ok(code.into());
    }
    if let Some(ended) = ended {
        output::remark(&output::job::outcome(&ended));
    }
    Ok(ExitCode::FAILURE)
}

async fn prepare(command: ShellArgs, connection: &Connection, socket: String) -> Result<PreparedSubmit> {
    let needs = command.needs.into_draft()?;
    let node = own_node(connection).await?;
    ensure!(
        needs.node.as_ref().is_none_or(|named| *named == node),
        UsageError(format!("a shell opens on this host, which is {node}"))
    );
    let binary = std::env::current_exe()?.to_str().context("trainyard's own path is not UTF-8")?.to_owned();
    // The other defaults are for trainings: a shell is never retried, and expects no file.
    let Draft { env, path, setup, tag, gpus, vram, cpus, memory, priority, time_limit, .. } =
        connection.home.config.deferred.defaults()?;
    let defaults = Draft { env, path, setup, tag, gpus, vram, cpus, memory, priority, time_limit, ..Draft::default() };
    let keys = Draft {
        command: Some(vec![binary, ATTACH_SHELL.to_owned(), socket]),
        node: Some(node),
        name: Some(command.name),
        now: Some(command.now),
        ..needs
    };
    Ok(connection.prepare_plain(keys, defaults)?)
}

async fn own_node(connection: &Connection) -> Result<NodeName> {
    let nodes = connection.call(async |client| client.nodes().await).await?.items;
    let host = trainyard_platform::host_name()?;
    let here = nodes.into_iter().filter(|node| node.host == host);
    let best = here.max_by_key(|node| (!node.executor.is_cluster(), node.name == connection.home.node, node.connected));
    let Some(node) = best else {
        bail!(UsageError(format!(
            "a shell opens on this host, and {host} is no node; log in to one of `trainyard nodes`"
        )));
    };
    if let Some(cluster) = node.executor.cluster() {
        bail!(UsageError(format!(
            "this is a login node, where `{}` opens a shell on a GPU",
            cluster.words().shell_command
        )));
    }
    Ok(node.name)
}

fn greeting(job: &Job, environment: &Environment) -> String {
    let cards = match output::joined(job.latest.gpus.iter().map(Gpu::label), ",") {
        Some(labels) => format!("GPU {labels}"),
        None => "no GPU".to_owned(),
    };
    let limit = job.spec.time_limit.map(|limit| format!(", or for {limit} at most")).unwrap_or_default();
    let outer = environment.text(JOB_ID).map(|id| format!("; job {id}, around it, keeps its own")).unwrap_or_default();
    format!("this shell is job {}, and has {cards} until it exits{limit}{outer}", job.id)
}

/// Anyone can connect to the socket, so the connections of other users are dropped.
async fn accept_own(listener: &UnixListener) -> io::Result<UnixStream> {
    loop {
        let peer = listener.accept().await?.0.into_std()?;
        if job_side::is_own(&peer) {
            peer.set_nonblocking(false)?;
            return Ok(peer);
        }
    }
}

/// Gives the shell's exit code, unless the job was stopped or the terminal died.
async fn run_session(job: &UnixStream, environment: &Environment) -> io::Result<Option<u8>> {
    let shell = environment.text("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh").to_owned();
    let mut login = environment.table();
    login.retain(|name, _| is_of_login(name));
    let session = Session { shell, login };
    let stream = job.try_clone()?;
    let exit_code = async { tokio::task::spawn_blocking(move || job_side::outcome(&stream)).await };
    if !io::stdin().is_terminal() {
        job_side::hand_over(job, [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()], &session)?;
        return Ok(exit_code.await?);
    }
    let (mut relay, jobs_end) = TerminalRelay::open()?;
    job_side::hand_over(job, [jobs_end.as_fd(); 3], &session)?;
    drop(jobs_end);
    let code = tokio::select! {
        code = exit_code => code?,
        _ = relay.run() => None,
    };
    relay.drain().await;
    Ok(code)
}

/// Gives the job once its GPUs are free, unless the user or the daemon goes away first.
async fn wait_for_end(connection: &Connection, id: JobId, has_exited: bool) -> Result<Option<Job>> {
    let end = async {
        if !has_exited {
            output::remark("");
            // Otherwise `node stop` would put the job back in the queue.
            cancel(connection, id).await?;
        }
        connection.finished_job(id, Detail::Whole).await
    };
    let explain_delay = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        output::remark(&format!("waiting for the end of job {id}, which frees its GPUs; Ctrl-C leaves it to that"));
        std::future::pending().await
    };
    Ok(tokio::select! {
        ended = end => ended.ok(),
        never = explain_delay => never,
        _ = exit::stop_signal()? => None,
    })
}

async fn cancel(connection: &Connection, id: JobId) -> trainyard_sdk::Result<()> {
    connection.change_jobs(&[Selector::Id(id)], &JobChange::Cancel).await?;
    Ok(())
}
