//! Wiring an agent: to the server in this process, or to one elsewhere.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::process::ChildStdout;
use tokio::sync::{oneshot, watch};
use trainyard_agent::{Link, Remote, Settings, WorkDir};
use trainyard_client::{Client, Url};
use trainyard_model::NodeName;
use trainyard_model::access::{Caller, Role, Token};
use trainyard_model::api::VERSION;
use trainyard_model::errand::ErrandId;
use trainyard_model::node::Overrides;
use trainyard_model::sync::{Orders, Report};
use trainyard_server::Server;

use super::signals::Signals;
use super::surroundings;
use crate::config::Config;
use crate::exit::Usage;
use crate::home::Home;
use crate::runtime;

/// Where root puts the output folders of other users, who cannot enter its home.
pub(crate) const OPEN_OUTPUTS: &str = "/var/lib/trainyard/outputs";

#[derive(Clone)]
struct InProcess(NodeName, Server, Client);

impl Link for InProcess {
    async fn sync(&self, report: Report) -> io::Result<Option<Orders>> {
        Ok(self.1.sync(report).await.ok())
    }

    fn client(&self) -> Client {
        self.2.clone()
    }

    async fn deliver(&self, errand: ErrandId, result: ChildStdout) {
        self.1.deliver(&self.0, errand, Box::new(result));
    }
}

/// Where the agent of `node` keeps its attempts, if the config says. Several hosts may share that of a cluster.
pub(super) fn placed_root(home: &Home, node: &NodeName, for_slurm: bool) -> Option<PathBuf> {
    if for_slurm { Some(home.config.slurm_work_dir.as_ref()?.join(&node.0)) } else { home.config.work_dir.clone() }
}

/// `by_default` is in the state folder. With `for_others`, this agent gets the jobs of other users too.
pub(super) fn work_dir(
    home: &Home,
    node: &NodeName,
    by_default: PathBuf,
    for_others: bool,
    is_for_slurm: bool,
) -> Result<WorkDir> {
    let placed = placed_root(home, node, is_for_slurm);
    let is_placed = home.is_chosen || placed.is_some() || is_for_slurm;
    let (root, switches_user) = (placed.unwrap_or(by_default), for_others && nix::unistd::geteuid().is_root());
    let outputs = if switches_user && !is_placed { OPEN_OUTPUTS.into() } else { root.join("outputs") };
    if switches_user {
        let let_pass = |folder: &Path| {
            fs::set_permissions(folder, Permissions::from_mode(folder.metadata()?.permissions().mode() | 0o011))
        };
        let mut ours = outputs.ancestors().take_while(|folder| folder.starts_with(&home.root));
        (trainyard_supervisor::outputs::create_root(&outputs).and_then(|()| ours.try_for_each(let_pass)))
            .with_context(|| format!("cannot create {}", outputs.display()))?;
    }
    // Locks do not reach from one host to another, so each node has its own.
    let cache = home.config.cache_dir.as_ref().map_or_else(|| outputs.with_file_name("cache"), |it| it.join(&node.0));
    Ok(WorkDir { root, outputs, cache, is_for_slurm })
}

/// Runs it on a thread of its own. The answer comes only if it cannot run.
pub(super) fn start_in_process(
    home: &Home,
    work_dir: WorkDir,
    settings: watch::Receiver<Settings>,
    server: Server,
) -> impl Future<Output = anyhow::Error> + use<> {
    let (name, client) = (home.node.clone(), Client::local(home.socket()));
    let (failed, failure) = oneshot::channel();
    std::thread::spawn(move || {
        let agent = trainyard_agent::run(name.clone(), work_dir, settings, InProcess(name, server, client));
        let Err(error) = runtime().and_then(|runtime| runtime.block_on(agent));
        let _ = failed.send(anyhow!(error));
    });
    async { failure.await.unwrap_or_else(|_| anyhow!("the agent crashed")) }
}

pub(crate) fn run_remote(
    home: &Home,
    url: &Url,
    token: Token,
    name: Option<NodeName>,
    flags: &Overrides,
    for_slurm: bool,
) -> Result<()> {
    super::refuse_inside_job()?;
    home.create()?;
    super::settle_in();
    let (client, settings) = (
        Client::remote(url.clone(), Some(token)),
        watch::Sender::new(home.config.agent_settings(flags.clone(), for_slurm)),
    );
    let work = async {
        let name = ask_name(&client, name.or_else(|| home.config.node_name.clone())).await?;
        let by_default = home.state.join(if for_slurm { "clusters" } else { "nodes" }).join(&name.0);
        let work_dir = work_dir(home, &name, by_default, true, for_slurm)?;
        tracing::info!("trainyard {VERSION} is node {name} of {url}, and works in {}", work_dir.root.display());
        if !nix::unistd::geteuid().is_root() {
            tracing::warn!(
                "this agent is not root, so everyone's jobs run as its user, and can read each other's files"
            );
        }
        surroundings::of_jobs(&work_dir, true).await;
        let link = Remote::new(client, work_dir.clone())?;
        let Err(error) = trainyard_agent::run(name, work_dir, settings.subscribe(), link).await;
        Err(anyhow!("{error}; any running jobs go on"))
    };
    let reload = || {
        settings.send_replace(Config::load(&home.config_files)?.agent_settings(flags.clone(), for_slurm));
        Ok(())
    };
    let runtime = runtime()?;
    let outcome = runtime.block_on(async { Signals::catch()?.during(work, reload).await.unwrap_or(Ok(())) });
    // A call to the driver may hang.
    runtime.shutdown_background();
    outcome.inspect(|()| tracing::info!("stopping; jobs go on running, and their results wait here for the next agent"))
}

/// The token says which node this is.
async fn ask_name(client: &Client, given: Option<NodeName>) -> Result<NodeName> {
    let mut said = String::new();
    let caller = loop {
        match client.whoami().await {
            Err(error) if error.is_transient() => {
                if std::mem::replace(&mut said, error.to_string()) != said {
                    tracing::warn!("{said}; the agent keeps trying");
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            answer => break answer?,
        }
    };
    node_of(&caller, given)
}

pub(crate) fn node_of(caller: &Caller, given: Option<NodeName>) -> Result<NodeName> {
    match given {
        _ if caller.role != Role::Node => {
            bail!(Usage(format!(
                "this is a token of the role {}; an agent needs one from `trainyard token create NAME --role node`",
                caller.role
            )))
        }
        Some(name) if name.0 != caller.user => {
            bail!(Usage(format!("this is the token of node {}, not of {name}", caller.user)))
        }
        _ => Ok(caller.user.parse()?),
    }
}
