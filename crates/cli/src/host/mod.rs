//! The commands that work on this host itself, and so need the `daemon` crate. Their flags are in `commands/`, since a
//! client-only build parses them too.

mod backup;
mod daemon;
mod doctor;
mod service;
mod shell;

use std::process::ExitCode;

use anyhow::Result;
use trainyard_daemon::agent::{AgentOptions, RemoteAgent};
pub(crate) use trainyard_daemon::run_internal_process;
use trainyard_daemon::serve::{self, ServerOptions};
use trainyard_sdk::DaemonSupport;
use trainyard_sdk::config::ExecutorKind;

use crate::commands::agent::AgentArgs;
use crate::commands::daemon::DaemonCommand;
use crate::commands::server::ServerArgs;
use crate::commands::{HostCommand, connected, find_home};

#[expect(clippy::unnecessary_wraps, reason = "a client-only build has none")]
pub(crate) fn daemon_support() -> Option<DaemonSupport> {
    Some(trainyard_daemon::support())
}

pub(crate) fn execute(command: HostCommand) -> Result<ExitCode> {
    match command {
        HostCommand::Shell(command) => return connected(async |connection| shell::open(command, connection).await),
        HostCommand::Doctor(command) => return doctor::examine(&command),
        HostCommand::Daemon(DaemonCommand::Serve) => return Ok(serve::run_detached(find_home())),
        HostCommand::Daemon(DaemonCommand::Status { json }) => return crate::commands::daemon::status(json),
        HostCommand::Daemon(DaemonCommand::Start { flags, foreground }) => daemon::start(flags, foreground)?,
        HostCommand::Daemon(DaemonCommand::Stop) => daemon::stop()?,
        HostCommand::Server(command) => serve::run_server(&find_home()?, &server_options(command))?,
        HostCommand::Agent(command) => {
            let home = find_home()?;
            RemoteAgent::new(&home, agent_options(command)?)?.run(&home)?;
        }
        HostCommand::Service(command) => service::install(command)?,
        HostCommand::Backup(command) => backup::back_up(&command.folder)?,
        HostCommand::Restore(command) => backup::restore(&command.folder)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn server_options(ServerArgs { listen, database }: ServerArgs) -> ServerOptions {
    ServerOptions { listen, database }
}

fn agent_options(AgentArgs { server, name, slurm, settings }: AgentArgs) -> Result<AgentOptions> {
    Ok(AgentOptions { server, name, executor: ExecutorKind::from_flags(slurm), overrides: settings.overrides()? })
}
