//! The flags of `service`.

use std::path::PathBuf;

use super::agent::AgentArgs;
use super::daemon::DaemonFlags;
use super::server::ServerArgs;

pub(super) const EXAMPLES: &str = "\
Root gets a system unit, and anyone else a user unit. Stopping or restarting it leaves the jobs running.

Examples:
  trainyard service install
  sudo trainyard service install daemon --shared
  trainyard service install server --listen 0.0.0.0:7070
  sudo --preserve-env=TRAINYARD_TOKEN trainyard service install agent --server https://head:7070";

#[derive(clap::Subcommand)]
pub(crate) enum ServiceCommand {
    /// Write a systemd unit for the daemon (the default), a server or an agent, and print its path
    #[command(after_help = EXAMPLES)]
    Install {
        #[command(subcommand)]
        kind: Option<ServiceKind>,
        /// Put it here, and not where systemd looks
        #[arg(long = "to", value_name = "DIR", global = true)]
        dir: Option<PathBuf>,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum ServiceKind {
    /// The queue of this machine
    Daemon(DaemonFlags),
    Server(ServerArgs),
    Agent(AgentArgs),
}
