//! The requests that are more than one call on the engine: those that take several steps, wait, read files or ask a
//! node. Nothing here knows of HTTP, so the API's routes and the pages share it.

pub(crate) mod artifacts;
pub(crate) mod compare;
pub(crate) mod content;
pub(crate) mod diff;
pub(crate) mod freeze;
pub(crate) mod jobs;
pub(crate) mod listing;
pub(crate) mod logs;
pub(crate) mod manifest;
pub(crate) mod metrics;
mod node_tasks;
pub(crate) mod prune;
pub(crate) mod recipes;
pub(crate) mod resume;
pub(crate) mod retention;
pub(crate) mod submit;
pub(crate) mod sweeps;
pub(crate) mod tokens;
pub(crate) mod verify;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use trainyard_model::access::{Caller, Pin, Role};
use trainyard_model::api::DaemonStatus;
use trainyard_model::job::Job;
use trainyard_model::prune::Retention;
use trainyard_model::spec::{CodeRecord, Draft, FieldErrors, Spec};
use trainyard_model::{JobId, NodeName, Warning, WarningKind};
use trainyard_recipe::{Checkouts, Library, Trainers};

use crate::engine::views;
use crate::notify::{DeliveryProblems, NotifyContext};
use crate::track::{LocalMlflow, TrackContext};
use crate::{Channel, Content, Error, Logs, Server, Trackers};

/// All that the server needs to answer requests. The daemon puts it together.
pub struct Services {
    pub server: Server,
    pub logs: Logs,
    pub content: Content,
    pub retention: watch::Receiver<Retention>,
    /// Every user of this host may use the local socket.
    pub shared: bool,
    /// The TCP address as it was given, and the URL that this came to.
    pub tcp: Option<(String, String)>,
    /// Reads the settings as the config has them now.
    pub settings: Box<dyn Fn() -> Result<ServerSettings, String> + Send + Sync>,
    pub recipes: Library,
    pub trainers: Trainers,
    /// Checks the paths among a job's parameters, on this host and with the rights of the given owner.
    pub check_paths: fn(&str, &Spec, &mut FieldErrors),
    /// Puts the code that a job would find on this host into the store, reading it with the rights of the given owner.
    pub record_code: fn(&str, &Spec, &trainyard_content::ContentStore) -> io::Result<Option<CodeRecord>>,
    /// The folder of the local MLflow server.
    pub mlflow_dir: PathBuf,
    pub notify_problems: DeliveryProblems,
    /// Returns the certificate's pin, for a new token.
    pub pin: Box<dyn Fn() -> io::Result<Option<Pin>> + Send + Sync>,
    /// What is wrong with the host that the daemon runs on.
    pub warnings: Vec<Warning>,
}

/// The parts of the config that are read for each use, so that an edit counts at once. An error in one part leaves the
/// others usable.
pub struct ServerSettings {
    /// The defaults for jobs that come from no shell.
    pub defaults: Result<Draft, String>,
    pub checkouts: Result<Checkouts, String>,
    pub channels: Result<Vec<Channel>, String>,
    pub trackers: Result<Trackers, String>,
}

impl Services {
    pub(crate) async fn status(&self, caller: &Caller) -> Result<DaemonStatus, Error> {
        let mut status = self.server.read_even_in_outage(|view| Ok(views::daemon_status(view))).await?;
        status.warnings.extend(self.warnings.iter().cloned());
        status
            .warnings
            .extend(self.notify_problems.borrow().values().map(|problem| Warning::new(WarningKind::Notify, problem)));
        if let Err(problem) = self.channels() {
            let problem = Error::in_config(problem, caller);
            status
                .warnings
                .push(Warning::new(WarningKind::Notify, format!("{problem}; no change to [[notify]] counts")));
        }
        let (listen, url) = self.tcp.clone().unzip();
        Ok(DaemonStatus { listen, url, shared: self.shared, ..status })
    }

    /// Returns the job if the caller may read its log, metrics and files. Every way to those begins here. A node may
    /// read them only while one of its jobs needs them as input.
    pub(crate) async fn readable_job(&self, id: JobId, caller: &Caller) -> Result<Job, Error> {
        let caller = caller.clone();
        self.server
            .read(move |view| {
                let job = view.entry(id)?.job;
                let may_read = match caller.role {
                    Role::Node => views::is_input_on(view, &NodeName(caller.user), id)?,
                    _ => caller.may_read(&job.owner),
                };
                if may_read { Ok(job) } else { Err(Error::not_owner(&job)) }
            })
            .await
    }

    pub(crate) fn notify_context(self: &Arc<Self>) -> NotifyContext {
        let services = Arc::clone(self);
        NotifyContext {
            server: self.server.clone(),
            logs: self.logs.clone(),
            channels: Box::new(move || services.channels()),
            problems: self.notify_problems.clone(),
        }
    }

    pub(crate) fn track_context(self: &Arc<Self>) -> TrackContext {
        let services = Arc::clone(self);
        TrackContext {
            server: self.server.clone(),
            logs: self.logs.clone(),
            trackers: Box::new(move || (services.settings)()?.trackers),
            local: self.local_mlflow(),
        }
    }

    fn channels(&self) -> Result<Vec<Channel>, String> {
        (self.settings)()?.channels
    }

    fn local_mlflow(&self) -> LocalMlflow {
        LocalMlflow { folder: self.mlflow_dir.clone(), is_daemon_shared: self.shared }
    }
}
