//! The client's half of [`trainyard_supervisor::terminal`].

mod terminal;

use std::io::{self, IsTerminal};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use terminal::Relay;
use tokio::net::UnixListener;
use trainyard_model::api::{Job, JobChange, JobQuery, Submission};
use trainyard_model::card::Gpu;
use trainyard_model::spec::{ATTACH_SHELL, Draft, environment};
use trainyard_model::{JobId, NodeName, Selector};
use trainyard_supervisor::terminal::{self as job_side, Session};

use super::submit::{NeedFlags, Prepared, complete, queue, variables};
use crate::connection::Connection;
use crate::exit::{self, Usage};
use crate::output;

const EXAMPLES: &str = "\
It waits for its turn like any job. When the shell exits or its terminal dies, all that it has started is ended and the
GPUs are free. It exits as the shell did.

Examples:
  trainyard shell
  trainyard shell --gpus 2 --time-limit 1h
  trainyard shell --vram 8G --now";

/// Book GPUs on this host, and open a shell on them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Shell {
    #[command(flatten)]
    needs: NeedFlags,
    /// What `ls` calls it
    #[arg(long, default_value = "shell")]
    name: String,
    /// Fail unless it can start at once
    #[arg(long)]
    now: bool,
}

impl Shell {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<ExitCode> {
        let socket = format!("trainyard-shell-{}-{}", std::process::id(), output::job::now().0);
        let listener = job_side::listen(&socket)?;
        listener.set_nonblocking(true)?;
        let (listener, mut stopped) = (UnixListener::from_std(listener)?, Box::pin(exit::at_a_signal()?));
        let prepared = Prepared { submission: self.submission(daemon, socket).await?, uploads: Vec::new() };
        let id = queue(daemon, &prepared).await?.id;
        daemon.ride_out_restarts();

        let job = tokio::select! {
            biased;
            job = accept(&listener) => job?,
            ended = daemon.finished_job(id) => {
                bail!("{}; `trainyard logs {id}` may say more", output::job::outcome(&ended?))
            }
            _ = &mut stopped => {
                daemon.stop_riding_out();
                cancel(daemon, id).await?;
                return Ok(exit::INTERRUPTED.into());
            }
        };
        drop(listener);
        daemon.stop_riding_out();
        output::remark(&greeting(&daemon.call(async |client| client.job(id, &JobQuery::default()).await).await?));

        let code = tokio::select! {
            code = attend(&job) => code,
            _ = &mut stopped => Ok(None),
        };
        let _ = job.shutdown(Shutdown::Both);
        let end = async {
            if !matches!(code, Ok(Some(_))) {
                output::remark("");
                // `node stop` would put it back in line.
                cancel(daemon, id).await?;
            }
            daemon.finished_job(id).await
        };
        let explain_delay = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            output::remark(&format!("waiting for the end of job {id}, which frees its GPUs; Ctrl-C leaves it to that"));
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = end => ended.ok(),
            never = explain_delay => never,
            _ = exit::at_a_signal()? => None,
        };
        match (code?, ended) {
            (Some(code), _) => Ok(code.into()),
            (None, ended) => {
                ended.iter().for_each(|ended| output::remark(&output::job::outcome(ended)));
                Ok(ExitCode::FAILURE)
            }
        }
    }

    async fn submission(self, daemon: &Connection, socket: String) -> Result<Submission> {
        let (needs, node) = (self.needs.into_draft()?, own_node(daemon).await?);
        ensure!(
            needs.node.as_ref().is_none_or(|named| *named == node),
            Usage(format!("a shell opens on this host, which is {node}"))
        );
        let binary = std::env::current_exe()?
            .into_os_string()
            .into_string()
            .ok()
            .context("trainyard's own path is not UTF-8")?;
        // The other defaults are for trainings: a shell is never retried, and expects no file.
        let Draft { env, path, setup, tag, gpus, vram, cpus, memory, priority, time_limit, .. } =
            daemon.home.config.on_demand.defaults()?;
        let defaults =
            Draft { env, path, setup, tag, gpus, vram, cpus, memory, priority, time_limit, ..Draft::default() };
        let command = Some(vec![binary, ATTACH_SHELL.to_owned(), socket]);
        complete(
            Draft { command, node: Some(node), name: Some(self.name), now: Some(self.now), ..needs },
            defaults,
            &daemon.home,
        )
    }
}

fn greeting(job: &Job) -> String {
    let cards = output::joined(job.latest.gpus.iter().map(Gpu::label), ",")
        .map_or("no GPU".to_owned(), |it| format!("GPU {it}"));
    let limit = job.spec.time_limit.map(|limit| format!(", or for {limit} at most")).unwrap_or_default();
    let outer = std::env::var(environment::JOB_ID)
        .map(|id| format!("; job {id}, around it, keeps its own"))
        .unwrap_or_default();
    format!("this shell is job {}, and has {cards} until it exits{limit}{outer}", job.id)
}

async fn cancel(daemon: &Connection, id: JobId) -> Result<()> {
    daemon.call(async |client| client.change_jobs(&[Selector::Id(id)], &JobChange::Cancel).await).await.map(drop)
}

async fn own_node(daemon: &Connection) -> Result<NodeName> {
    let (nodes, host) =
        (daemon.call(async |client| client.nodes().await).await?.items, trainyard_supervisor::host::name()?);
    let here = nodes.into_iter().filter(|node| node.host == host);
    match here.max_by_key(|node| (!node.executor.is_cluster(), node.name == daemon.home.node, node.connected)) {
        Some(node) if let Some(cluster) = node.executor.cluster() => {
            bail!(Usage(format!("this is a login node, where `{}` opens a shell on a GPU", cluster.shell_command())))
        }
        Some(node) => Ok(node.name),
        None => bail!(Usage(format!(
            "a shell opens on this host, and {host} is no node; log in to one of `trainyard nodes`"
        ))),
    }
}

async fn accept(listener: &UnixListener) -> io::Result<UnixStream> {
    loop {
        let peer = listener.accept().await?.0.into_std()?;
        if job_side::is_own(&peer) {
            return peer.set_nonblocking(false).map(|()| peer);
        }
    }
}

/// Gives the shell's exit code, unless the job was stopped or the terminal died.
async fn attend(job: &UnixStream) -> io::Result<Option<u8>> {
    let shell = std::env::var("SHELL").ok().filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".to_owned());
    let session = Session { shell, login: variables().filter(|(name, _)| environment::is_of_login(name)).collect() };
    let outcome =
        job.try_clone().map(|job| async { tokio::task::spawn_blocking(move || job_side::outcome(&job)).await })?;
    if !io::stdin().is_terminal() {
        job_side::hand_over(job, [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()], &session)?;
        return Ok(outcome.await?);
    }
    let (mut relay, its_end) = Relay::open()?;
    job_side::hand_over(job, [its_end.as_fd(); 3], &session)?;
    drop(its_end);
    let code = tokio::select! {
        code = outcome => code?,
        _ = relay.run() => None,
    };
    relay.drain().await;
    Ok(code)
}
