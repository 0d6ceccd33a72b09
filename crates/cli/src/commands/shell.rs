//! The flags of `shell`.

use super::submit::ResourceFlags;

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
pub(crate) struct ShellArgs {
    #[command(flatten)]
    pub(crate) needs: ResourceFlags,
    /// What `ls` calls it
    #[arg(long, default_value = "shell")]
    pub(crate) name: String,
    /// Fail unless it can start at once
    #[arg(long)]
    pub(crate) now: bool,
}
