//! The HTTP API. `docs/api.md` describes it.

mod access;
mod agents;
mod compare;
mod connections;
mod content;
mod events;
mod files;
mod freeze;
mod input;
mod jobs;
mod listen;
mod listing;
mod log;
mod manifest;
mod metrics;
mod nodes;
mod openapi;
mod pages;
mod patience;
mod prune;
mod recipes;
mod refusal;
mod routes;
mod submit;
mod tokens;

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use access::OWN_NAME;
use axum::extract::State;
use axum::http::HeaderValue;
use axum::response::Response;
use axum::{Extension, Json, Router, middleware};
use connections::Connections;
pub use listen::{Listeners, Tcp};
pub use routes::routes;
use routes::{Audience, Route};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::watch;
use trainyard_model::access::{Caller, Pin, Role};
use trainyard_model::api::{DaemonStatus, VERSION, header};
use trainyard_model::job::Job;
use trainyard_model::prune::Retention;
use trainyard_model::spec::{FieldErrors, Record, Spec};
use trainyard_model::{AttemptId, JobId, NodeName, Warning, WarningKind};
use trainyard_recipe::{Checkouts, Library};

use crate::engine::Engine;
use crate::logs::series::Catalogue;
use crate::notify::Troubles;
use crate::{Content, Error, Logs, Server, Settings, notify, track};

pub struct Api {
    pub server: Server,
    pub logs: Logs,
    pub content: Content,
    pub retention: watch::Receiver<Retention>,
    /// Every user of this host may use the local socket.
    pub shared: bool,
    /// Its TCP address as it was given, and the URL that this came to.
    pub tcp: Option<(String, String)>,
    /// As the config has them now.
    pub settings: Box<dyn Fn() -> Result<Settings, String> + Send + Sync>,
    pub recipes: Library,
    /// Looks at the paths among a job's parameters, on this host and with the rights of this owner.
    pub check_paths: fn(&str, &Spec, &mut FieldErrors),
    /// Puts the code that a job would find on this host into the store, reading it with the rights of this owner.
    pub record_code: fn(&str, &Spec, &trainyard_content::Store) -> io::Result<Option<Record>>,
    /// For the local MLflow server.
    pub mlflow_dir: PathBuf,
    pub troubles: Troubles,
    /// What a new token is to pin.
    pub pin: Box<dyn Fn() -> io::Result<Option<Pin>> + Send + Sync>,
    /// What is amiss with the daemon's surroundings.
    pub warnings: Vec<Warning>,
}

type Shared = State<Arc<Api>>;

pub async fn serve(api: Api, Listeners { local, tcp, open_files }: Listeners) -> Infallible {
    let (mut tokens, api) = (api.server.tokens().clone(), Arc::new(api));
    let add = |router: Router<_>, Route { path, audience, handler, .. }| match audience {
        Audience::Anyone => router.route(path, handler),
        _ => router.route(path, handler.route_layer(middleware::from_fn_with_state(audience, access::authorise))),
    };
    let (open, guarded): (Vec<_>, _) = routes::table().into_iter().partition(|it| it.audience == Audience::Anyone);
    let router = (guarded.into_iter().fold(Router::new(), add))
        .fallback(refusal::no_such_route)
        .method_not_allowed_fallback(refusal::no_such_method)
        .layer(middleware::from_fn_with_state(Arc::clone(&api), access::authenticate));
    let router = (open.into_iter().fold(router, add))
        .merge(pages::router(&api))
        .layer(middleware::map_response(async |mut response: Response| {
            response.headers_mut().insert(header::VERSION, HeaderValue::from_static(VERSION));
            trainyard_pages::session::protect(response.headers_mut());
            response
        }))
        .with_state(Arc::clone(&api));

    let connections = Connections::new(open_files);
    let revoke = async {
        while tokens.changed().await.is_ok() {
            connections.close_revoked(&tokens.borrow_and_update());
        }
        std::future::pending().await
    };
    tokio::select! {
        never = listen::local(local, router.clone(), &connections) => never,
        never = listen::tcp(tcp, router, &connections) => never,
        never = revoke => never,
        never = prune::keep_to_retention(&api) => never,
        never = notify::run(&api) => never,
        never = track::run(&api) => never,
    }
}

async fn status(State(api): Shared, Extension(caller): access::Who) -> Result<Json<DaemonStatus>, Error> {
    let mut status = api.server.read_anyway(|engine| Ok(engine.status())).await?;
    status.warnings.extend(api.warnings.iter().cloned());
    status.warnings.extend(api.troubles.borrow().values().map(|trouble| Warning::new(WarningKind::Notify, trouble)));
    let slip = (api.settings)().and_then(|settings| settings.channels).err().map(|it| Error::in_config(it, &caller));
    status
        .warnings
        .extend(slip.map(|slip| Warning::new(WarningKind::Notify, format!("{slip}; no change to [[notify]] counts"))));
    let (listen, url) = api.tcp.clone().unzip();
    Ok(Json(DaemonStatus { listen, url, shared: api.shared, ..status }))
}

impl Api {
    /// The only way to a job's log, metrics and files. A node has it only while one of its jobs needs them as input.
    async fn readable(&self, id: JobId, caller: &Caller) -> Result<Job, Error> {
        let node = (caller.role == Role::Node).then(|| NodeName(caller.user.clone()));
        let look = move |engine: &Engine| {
            Ok((engine.entry(id)?.job, node.map_or(Ok(false), |node| engine.is_input_on(&node, id))?))
        };
        let (job, is_input) = self.server.read(look).await?;
        if is_input || caller.may_read(&job.owner) { Ok(job) } else { Err(Error::not_yours(id, &job.owner)) }
    }

    fn checkouts(&self, caller: &Caller) -> Result<Checkouts, Error> {
        (self.settings)().and_then(|settings| settings.checkouts).map_err(|problem| Error::in_config(problem, caller))
    }

    pub(crate) async fn with_catalogue<T: Send + 'static>(
        &self,
        attempts: Vec<AttemptId>,
        read: impl FnOnce(Catalogue) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.on_disk("read the metrics", move |logs| read(Catalogue::read(logs, &attempts)?)).await
    }

    /// Runs `work` off the thread that serves requests. `doing` goes into its error.
    async fn on_disk<T: Send + 'static>(
        &self,
        doing: &str,
        work: impl FnOnce(Logs) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let logs = self.logs.clone();
        let result = tokio::task::spawn_blocking(move || work(logs)).await.map_err(|_| Error::Stopping)?;
        result.map_err(|error| Error::Storage(format!("the server cannot {doing}: {error}")))
    }
}

/// Returns when `job` may have changed.
async fn changed(changes: &mut broadcast::Receiver<JobId>, job: JobId) {
    loop {
        match changes.recv().await {
            Ok(id) if id != job => {}
            Ok(_) | Err(RecvError::Lagged(_) | RecvError::Closed) => return,
        }
    }
}

/// The end of a request's `wait`.
fn deadline(wait: Option<trainyard_model::Duration>) -> tokio::time::Instant {
    tokio::time::Instant::now() + wait.map_or(std::time::Duration::ZERO, Into::into)
}
