use anyhow::Result;
use trainyard_client::Url;
use trainyard_model::NodeName;
use trainyard_model::access::Token;

use super::node::SettingFlags;
use crate::exit::Usage;
use crate::home::Home;
use crate::{daemon, route};

const EXAMPLES: &str = "\
TRAINYARD_TOKEN holds the node's token, from `trainyard token create NAME --role node`.
As root it runs each job as its owner, and otherwise all as its own user. Ctrl-C leaves the jobs running.

Examples:
  TRAINYARD_TOKEN=ty_… trainyard agent --server https://head:7070
  TRAINYARD_TOKEN=ty_… trainyard agent --server https://head:7070 --label a100 --gpus 0,1
  TRAINYARD_TOKEN=ty_… trainyard agent --server https://head:7070 --slurm";

/// Run a server's jobs on this host, in the foreground
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Agent {
    /// Like https://head:7070 [default: the config's url]
    #[arg(long, value_name = "URL", env = "TRAINYARD_URL")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    server: Option<Url>,
    /// The node's name, to make sure that the token is this node's [default: the token's]
    #[arg(long)]
    pub(super) name: Option<NodeName>,
    /// On a login node: make the Slurm cluster the node, and hand the jobs to it
    #[arg(long, conflicts_with_all = ["gpus", "foreign_vram", "foreign_cooldown"])]
    pub(super) slurm: bool,
    #[command(flatten)]
    pub(super) settings: SettingFlags,
}

impl Agent {
    pub(super) fn execute(self) -> Result<()> {
        let home = Home::find()?;
        let (url, token) = self.server(&home)?;
        daemon::run_agent(&home, &url, token, self.name, &self.settings.overrides()?, self.slurm)
    }

    pub(super) fn server(&self, home: &Home) -> Result<(Url, Token)> {
        self.slurm.then(daemon::cluster::require_sbatch).transpose()?;
        let url = self.server.clone().or_else(|| home.config.url.clone());
        let url = url.ok_or_else(|| Usage("an agent needs its server, like --server https://head:7070".to_owned()))?;
        let advice =
            "an agent needs TRAINYARD_TOKEN; `trainyard token create NAME --role node` makes one on the server's host";
        Ok((url, route::token(home)?.ok_or_else(|| Usage(advice.to_owned()))?))
    }
}
