//! One file per command.

mod agent;
mod artifacts;
mod backup;
mod change;
mod compare;
mod daemon;
mod data;
mod doctor;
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
mod recipe;
mod rerun;
mod run;
mod server;
mod service;
mod shell;
mod show;
mod submit;
mod tensorboard;
mod token;
mod top;
mod usage;
mod verify;
mod wait;
mod web;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use trainyard_model::api::JobChange;

use crate::connection::Connection;
use crate::home::Home;
use crate::runtime;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    Submit(submit::Submit),
    Run(run::Run),
    Shell(shell::Shell),
    Ls(ls::Ls),
    Top(top::Top),
    Web(web::Web),
    Show(show::Show),
    Why(why::Why),
    Logs(logs::Logs),
    Wait(wait::Wait),
    /// Stop jobs, or take them out of the queue
    #[command(after_help = change::CANCEL)]
    Cancel(change::Jobs),
    /// Keep waiting jobs from starting
    #[command(after_help = change::HOLD)]
    Hold(change::Jobs),
    /// Let held jobs start
    #[command(after_help = change::RELEASE)]
    Release(change::Jobs),
    Edit(change::Edit),
    Rerun(rerun::Rerun),
    Metrics(metrics::Metrics),
    Compare(compare::Compare),
    Tensorboard(tensorboard::Tensorboard),
    Artifacts(artifacts::Artifacts),
    Get(get::Get),
    Manifest(manifest::Manifest),
    Verify(verify::Verify),
    /// Add, list or remove data sets
    #[command(subcommand, after_help = data::EXAMPLES)]
    Data(data::Data),
    /// List or show the recipes that `submit --recipe` takes
    #[command(subcommand, after_help = recipe::EXAMPLES)]
    Recipe(recipe::Recipe),
    Prune(prune::Prune),
    Gpus(gpus::Gpus),
    Nodes(nodes::Nodes),
    Usage(usage::Usage),
    /// Drain, resume, stop, set or remove a node
    #[command(subcommand, after_help = node::EXAMPLES)]
    Node(node::Node),
    /// Start, stop or inspect the daemon
    #[command(subcommand, after_help = daemon::EXAMPLES)]
    Daemon(daemon::Daemon),
    Server(server::Server),
    Agent(agent::Agent),
    /// Create, list or revoke the tokens of users and nodes
    #[command(subcommand, after_help = token::EXAMPLES)]
    Token(token::Token),
    /// Run the daemon, a server or an agent under systemd
    #[command(subcommand, after_help = service::EXAMPLES)]
    Service(service::Service),
    Doctor(doctor::Doctor),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Completions(manual::Completions),
    Man(manual::Man),
}

impl Command {
    pub(crate) fn passes_on_job_codes(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Wait(_) | Self::Shell(_))
    }

    pub(crate) fn execute(self) -> Result<ExitCode> {
        let done = |()| ExitCode::SUCCESS;
        match self {
            Self::Submit(command) => connected(async |daemon| Box::pin(command.execute(daemon)).await).map(done),
            Self::Run(command) => connected(async |daemon| Box::pin(command.execute(daemon)).await),
            Self::Ls(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Top(command) => connected(async |daemon| Box::pin(command.execute(daemon)).await),
            Self::Web(command) => connected(async |daemon| command.execute(daemon).await),
            Self::Show(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Logs(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Wait(command) => connected(async |daemon| command.execute(daemon).await),
            Self::Cancel(jobs) => connected(async |daemon| jobs.change(daemon, &JobChange::Cancel).await).map(done),
            Self::Hold(jobs) => connected(async |daemon| jobs.change(daemon, &JobChange::Hold).await).map(done),
            Self::Release(jobs) => connected(async |daemon| jobs.change(daemon, &JobChange::Release).await).map(done),
            Self::Edit(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Why(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Compare(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Usage(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Shell(command) => connected(async |daemon| command.execute(daemon).await),
            Self::Metrics(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Artifacts(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Gpus(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Get(command) => connected(async |daemon| command.execute(daemon).await),
            Self::Nodes(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Node(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Token(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Rerun(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Manifest(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Verify(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Data(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Recipe(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Tensorboard(command) => connected(async |daemon| command.execute(daemon).await),
            Self::Prune(command) => connected(async |daemon| command.execute(daemon).await).map(done),
            Self::Daemon(command) => command.execute(),
            Self::Server(command) => command.execute().map(done),
            Self::Agent(command) => command.execute().map(done),
            Self::Service(command) => command.execute().map(done),
            Self::Doctor(command) => command.execute(),
            Self::Backup(command) => runtime()?.block_on(command.execute()).map(done),
            Self::Restore(command) => command.execute().map(done),
            Self::Completions(command) => command.execute().map(done),
            Self::Man(command) => command.execute().map(done),
        }
    }
}

fn connected<T>(command: impl AsyncFnOnce(&Connection) -> Result<T>) -> Result<T> {
    let daemon = Connection::new(Home::find()?)?;
    runtime()?.block_on(command(&daemon))
}

fn key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}
