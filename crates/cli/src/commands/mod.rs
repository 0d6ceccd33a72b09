//! The commands, one file each: its flags, its calls to the sdk, and its output.

pub(crate) mod agent;
mod artifacts;
pub(crate) mod backup;
mod change;
mod compare;
pub(crate) mod daemon;
mod data;
mod diff;
pub(crate) mod doctor;
mod get;
mod gpus;
mod logs;
mod ls;
mod manifest;
mod manual;
mod metrics;
mod node;
mod nodes;
mod prune;
mod read;
mod recipe;
mod rerun;
mod resume;
mod run;
pub(crate) mod server;
pub(crate) mod service;
pub(crate) mod shell;
mod show;
pub(crate) mod submit;
mod tensorboard;
mod token;
mod top;
mod usage;
mod verify;
mod wait;
mod web;
mod why;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use daemon::DaemonCommand;
use trainyard_model::api::JobChange;
use trainyard_sdk::{Connection, Environment, Home};

use crate::host;
use crate::output::TerminalObserver;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    Submit(submit::SubmitArgs),
    Run(run::RunArgs),
    Shell(shell::ShellArgs),
    Ls(ls::LsArgs),
    Top(top::TopArgs),
    Web(web::WebArgs),
    Show(show::ShowArgs),
    Why(why::WhyArgs),
    Logs(logs::LogsArgs),
    Wait(wait::WaitArgs),
    /// Stop jobs, or take them out of the queue
    #[command(after_help = change::CANCEL)]
    Cancel(change::JobList),
    /// Keep waiting jobs from starting
    #[command(after_help = change::HOLD)]
    Hold(change::JobList),
    /// Let held jobs start
    #[command(after_help = change::RELEASE)]
    Release(change::JobList),
    /// Stop running jobs, and put them back in line
    #[command(after_help = change::REQUEUE)]
    Requeue(change::JobList),
    Edit(change::EditArgs),
    Rerun(rerun::RerunArgs),
    Resume(resume::ResumeArgs),
    Metrics(metrics::MetricsArgs),
    Compare(compare::CompareArgs),
    Diff(diff::DiffArgs),
    Read(read::ReadArgs),
    Tensorboard(tensorboard::TensorboardArgs),
    Artifacts(artifacts::ArtifactsArgs),
    Get(get::GetArgs),
    Manifest(manifest::ManifestArgs),
    Verify(verify::VerifyArgs),
    /// Add, list or remove data sets
    #[command(subcommand, after_help = data::EXAMPLES)]
    Data(data::DataCommand),
    /// List or show the recipes that `submit --recipe` takes
    #[command(subcommand, after_help = recipe::EXAMPLES)]
    Recipe(recipe::RecipeCommand),
    Prune(prune::PruneArgs),
    Gpus(gpus::GpusArgs),
    Nodes(nodes::NodesArgs),
    Usage(usage::UsageArgs),
    /// Drain, resume, stop, set or remove a node
    #[command(subcommand, after_help = node::EXAMPLES)]
    Node(node::NodeCommand),
    /// Start, stop or inspect the daemon
    #[command(subcommand, after_help = daemon::EXAMPLES)]
    Daemon(DaemonCommand),
    Server(server::ServerArgs),
    Agent(agent::AgentArgs),
    /// Create, list or revoke the tokens of users and nodes
    #[command(subcommand, after_help = token::EXAMPLES)]
    Token(token::TokenCommand),
    /// Run the daemon, a server or an agent under systemd
    #[command(subcommand, after_help = service::EXAMPLES)]
    Service(service::ServiceCommand),
    Doctor(doctor::DoctorArgs),
    Backup(backup::BackupArgs),
    Restore(backup::RestoreArgs),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

/// The commands that need the daemon's side.
#[derive(strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum HostCommand {
    Shell(shell::ShellArgs),
    Daemon(DaemonCommand),
    Server(server::ServerArgs),
    Agent(agent::AgentArgs),
    Service(service::ServiceCommand),
    Doctor(doctor::DoctorArgs),
    Backup(backup::BackupArgs),
    Restore(backup::RestoreArgs),
}

impl Command {
    /// Says whether this process becomes a daemon, a server or an agent.
    pub(crate) fn is_long_running(&self) -> bool {
        matches!(
            self,
            Self::Daemon(DaemonCommand::Serve | DaemonCommand::Start { foreground: true, .. })
                | Self::Server(_)
                | Self::Agent(_)
        )
    }

    /// Says whether it exits as a job did, so that its own errors need a code apart.
    pub(crate) fn passes_on_job_codes(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Wait(_) | Self::Shell(_))
    }

    pub(crate) fn execute(self) -> Result<ExitCode> {
        let done = |()| ExitCode::SUCCESS;
        match self {
            Self::Submit(command) => {
                connected(async |connection| Box::pin(command.execute(connection)).await).map(done)
            }
            Self::Run(command) => connected(async |connection| Box::pin(command.execute(connection)).await),
            Self::Ls(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Top(command) => connected(async |connection| Box::pin(command.execute(connection)).await),
            Self::Web(command) => connected(async |connection| command.execute(connection).await),
            Self::Show(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Logs(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Wait(command) => connected(async |connection| command.execute(connection).await),
            Self::Cancel(jobs) => {
                connected(async |connection| jobs.change(connection, &JobChange::Cancel).await).map(done)
            }
            Self::Hold(jobs) => connected(async |connection| jobs.change(connection, &JobChange::Hold).await).map(done),
            Self::Release(jobs) => {
                connected(async |connection| jobs.change(connection, &JobChange::Release).await).map(done)
            }
            Self::Requeue(jobs) => {
                connected(async |connection| jobs.change(connection, &JobChange::Requeue).await).map(done)
            }
            Self::Edit(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Why(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Compare(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Diff(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Usage(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Metrics(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Artifacts(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Gpus(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Get(command) => connected(async |connection| command.execute(connection).await),
            Self::Nodes(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Node(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Token(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Rerun(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Resume(command) => {
                connected(async |connection| Box::pin(command.execute(connection)).await).map(done)
            }
            Self::Manifest(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Verify(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Data(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Recipe(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Tensorboard(command) => connected(async |connection| command.execute(connection).await),
            Self::Prune(command) => connected(async |connection| command.execute(connection).await).map(done),
            Self::Daemon(DaemonCommand::Status { json }) => daemon::status(json),
            Self::Daemon(command) => host::execute(HostCommand::Daemon(command)),
            Self::Server(command) => host::execute(HostCommand::Server(command)),
            Self::Agent(command) => host::execute(HostCommand::Agent(command)),
            Self::Service(command) => host::execute(HostCommand::Service(command)),
            Self::Doctor(command) => host::execute(HostCommand::Doctor(command)),
            Self::Backup(command) => host::execute(HostCommand::Backup(command)),
            Self::Restore(command) => host::execute(HostCommand::Restore(command)),
            Self::Shell(command) => host::execute(HostCommand::Shell(command)),
            Self::Read(command) => command.execute().map(done),
            Self::Completions(command) => command.execute().map(done),
            Self::Man(command) => command.execute().map(done),
        }
    }
}

pub(crate) fn find_home() -> trainyard_sdk::Result<Home> {
    Home::find(Environment::of_process(), host::daemon_support())
}

pub(crate) fn connected<T>(command: impl AsyncFnOnce(&Connection) -> Result<T>) -> Result<T> {
    let connection = Connection::open(find_home()?, Arc::new(TerminalObserver))?;
    trainyard_sdk::runtime()?.block_on(command(&connection))
}

fn key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}
