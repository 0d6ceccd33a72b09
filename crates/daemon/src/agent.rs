//! Wiring an agent: to the server in this process, or to one elsewhere.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::process::ChildStdout;
use tokio::sync::{oneshot, watch};
use trainyard_agent::{AgentError, AgentSettings, Remote, ServerLink, WorkDir};
use trainyard_client::{Client, Url};
use trainyard_model::NodeName;
use trainyard_model::access::{Caller, Role, Token};
use trainyard_model::api::VERSION;
use trainyard_model::node::Overrides;
use trainyard_model::node_task::NodeTaskId;
use trainyard_model::sync::{Orders, Report};
use trainyard_sdk::config::ExecutorKind;
use trainyard_sdk::local::refuse_inside_job;
use trainyard_sdk::{Error, Home, Target, runtime};
use trainyard_server::Server;

use crate::signals::Signals;
use crate::{host_warnings, login_node, settings, work_dir};

const WHOAMI_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The link of a daemon's own agent. Only what is not a sync goes through the socket.
#[derive(Clone)]
struct InProcessLink {
    node: NodeName,
    server: Server,
    client: Client,
}

impl ServerLink for InProcessLink {
    async fn sync(&self, report: Report) -> Result<Option<Orders>, AgentError> {
        // The engine has logged why it failed, and the agent reports again.
        Ok(self.server.sync(report).await.ok())
    }

    fn client(&self) -> Client {
        self.client.clone()
    }

    async fn deliver_task_result(&self, node_task: NodeTaskId, result: ChildStdout) {
        self.server.deliver_task_result(&self.node, node_task, Box::new(result));
    }
}

/// Runs the daemon's own agent on a thread of its own. The future ends only if that agent fails.
pub(crate) fn start_in_process(
    home: &Home,
    work_dir: WorkDir,
    settings: watch::Receiver<AgentSettings>,
    server: Server,
) -> impl Future<Output = anyhow::Error> + use<> {
    let link = InProcessLink { node: home.node.clone(), server, client: Client::local(home.socket()) };
    let (failed, failure) = oneshot::channel();
    std::thread::spawn(move || {
        let agent = trainyard_agent::run(link.node.clone(), work_dir, settings, link);
        let Err(error) = runtime().map_err(AgentError::Startup).and_then(|runtime| runtime.block_on(agent));
        // Nobody listens if the daemon is stopping anyway.
        let _ = failed.send(anyhow!(error));
    });
    async { failure.await.unwrap_or_else(|_| anyhow!("the agent crashed")) }
}

/// The flags of `trainyard agent`.
pub struct AgentOptions {
    pub server: Option<Url>,
    pub name: Option<NodeName>,
    pub executor: ExecutorKind,
    pub overrides: Overrides,
}

/// An agent of a server elsewhere, with all that it needs to start.
pub struct RemoteAgent {
    pub(crate) url: Url,
    pub(crate) token: Token,
    pub(crate) options: AgentOptions,
}

impl RemoteAgent {
    pub fn new(home: &Home, options: AgentOptions) -> Result<Self> {
        login_node::check_programs(home, options.executor)?;
        let Some(url) = options.server.clone().or_else(|| home.config.url.clone()) else {
            bail!(Error::usage("an agent needs its server, like --server https://head:7070"));
        };
        let Some(token) = Target::token(home)? else {
            bail!(Error::usage(
                "an agent needs TRAINYARD_TOKEN; `trainyard token create NAME --role node` makes one on the server's \
                 host"
            ));
        };
        Ok(Self { url, token, options })
    }

    /// Returns at TERM or Ctrl-C.
    pub fn run(&self, home: &Home) -> Result<()> {
        refuse_inside_job(&home.environment)?;
        home.create()?;
        crate::make_files_private();
        let AgentOptions { overrides, executor, .. } = &self.options;
        let current = watch::Sender::new(settings::for_agent(&home.config, overrides.clone(), *executor));
        let reload = || {
            let config = settings::load_config(&home.config_files)?;
            current.send_replace(settings::for_agent(&config, overrides.clone(), *executor));
            Ok(())
        };
        let runtime = runtime()?;
        let outcome = runtime.block_on(async {
            let work = self.work(home, current.subscribe());
            Signals::catch()?.until_stopped(work, reload).await.unwrap_or(Ok(()))
        });
        // A call to the driver may hang.
        runtime.shutdown_background();
        outcome?;
        tracing::info!("stopping; jobs go on running, and their results wait here for the next agent");
        Ok(())
    }

    async fn work(&self, home: &Home, settings: watch::Receiver<AgentSettings>) -> Result<()> {
        let client = self.client();
        let name = self.node_name(home, &ask_identity(&client).await?)?;
        let executor = self.options.executor;
        let default_root = home.state.join(if executor.is_cluster() { "clusters" } else { "nodes" }).join(&name.0);
        let work_dir = work_dir::prepare(home, &name, default_root, true, executor)?;
        tracing::info!("trainyard {VERSION} is node {name} of {}, and works in {}", self.url, work_dir.root.display());
        if !crate::is_root() {
            tracing::warn!(
                "this agent is not root, so everyone's jobs run as its user, and can read each other's files"
            );
        }
        host_warnings::log(&host_warnings::for_jobs(&work_dir, true).await);
        let link = Remote::new(client, work_dir.clone())?;
        let Err(error) = trainyard_agent::run(name, work_dir, settings, link).await;
        bail!("{error}; any running jobs go on")
    }

    pub(crate) fn client(&self) -> Client {
        Client::remote(self.url.clone(), Some(self.token))
    }

    /// The token says which node this is. A name in the flags or the config is only checked against that.
    pub(crate) fn node_name(&self, home: &Home, caller: &Caller) -> Result<NodeName> {
        if caller.role != Role::Node {
            bail!(Error::Usage(format!(
                "this is a token of the role {}; an agent needs one from `trainyard token create NAME --role node`",
                caller.role
            )));
        }
        if let Some(name) = self.options.name.as_ref().or(home.config.node_name.as_ref())
            && name.0 != caller.user
        {
            bail!(Error::Usage(format!("this is the token of node {}, not of {name}", caller.user)));
        }
        Ok(caller.user.parse()?)
    }
}

/// Waits without limit for the server to say whose token this is.
async fn ask_identity(client: &Client) -> Result<Caller> {
    let mut last_logged = String::new();
    loop {
        let problem = match client.whoami().await {
            Err(error) if error.is_transient() => error.to_string(),
            answer => return Ok(answer?),
        };
        if problem != last_logged {
            tracing::warn!("{problem}; the agent keeps trying");
            last_logged = problem;
        }
        tokio::time::sleep(WHOAMI_RETRY_DELAY).await;
    }
}
