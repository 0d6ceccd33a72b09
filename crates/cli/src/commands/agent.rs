//! The flags of `agent`.

use trainyard_client::Url;
use trainyard_model::NodeName;

use super::node::SettingFlags;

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
pub(crate) struct AgentArgs {
    /// Like https://head:7070 [default: the config's url]
    #[arg(long, value_name = "URL", env = "TRAINYARD_URL")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    pub(crate) server: Option<Url>,
    /// The node's name, to make sure that the token is this node's [default: the token's]
    #[arg(long)]
    pub(crate) name: Option<NodeName>,
    /// On a login node: make the Slurm cluster the node, and hand the jobs to it
    #[arg(long, conflicts_with_all = ["gpus", "foreign_vram", "foreign_cooldown"])]
    pub(crate) slurm: bool,
    #[command(flatten)]
    pub(crate) settings: SettingFlags,
}
