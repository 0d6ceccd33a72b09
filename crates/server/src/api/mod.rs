//! The HTTP API. `docs/api.md` describes it.

mod access;
mod agents;
mod connections;
mod content;
mod files;
mod input;
mod jobs;
mod listen;
mod log;
mod manifest;
mod metrics;
mod nodes;
mod patience;
mod prune;
mod refusal;
mod submit;
mod tokens;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use access::Who;
use axum::extract::State;
use axum::handler::Handler;
use axum::http::{HeaderValue, Method};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router, middleware};
use connections::Connections;
pub use listen::{Listeners, Tcp};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::watch;
use trainyard_model::access::{Caller, Pin, Role};
use trainyard_model::api::{DaemonStatus, VERSION, header};
use trainyard_model::job::Job;
use trainyard_model::prune::Retention;
use trainyard_model::spec::Draft;
use trainyard_model::{JobId, NodeName, Remark};

use crate::engine::Engine;
use crate::{Content, Error, Logs, Server};

pub struct Api {
    pub server: Server,
    pub logs: Logs,
    pub content: Content,
    pub retention: watch::Receiver<Retention>,
    /// Every user of this host may use the local socket.
    pub shared: bool,
    /// Its TCP address as it was given, and the URL that this came to.
    pub tcp: Option<(String, String)>,
    /// The `[defaults]` for jobs that come from no shell, as the config has them now.
    pub defaults: Box<dyn Fn() -> Result<Draft, String> + Send + Sync>,
    /// What a new token is to pin.
    pub pin: Box<dyn Fn() -> io::Result<Option<Pin>> + Send + Sync>,
    /// What is amiss with the daemon's surroundings.
    pub warnings: Vec<Remark>,
}

type Shared = State<Arc<Api>>;

const ADMINS: &[Role] = &[Role::Admin];
const SUBMITTERS: &[Role] = &[Role::Admin, Role::User];
const PEOPLE: &[Role] = &[Role::Admin, Role::User, Role::Viewer];
const AGENTS: &[Role] = &[Role::Node];

struct Route(Method, &'static str, &'static [Role], MethodRouter<Arc<Api>>);

impl Route {
    fn get<T: 'static>(path: &'static str, roles: &'static [Role], handler: impl Handler<T, Arc<Api>>) -> Self {
        Self(Method::GET, path, roles, get(handler))
    }

    fn post<T: 'static>(path: &'static str, roles: &'static [Role], handler: impl Handler<T, Arc<Api>>) -> Self {
        Self(Method::POST, path, roles, post(handler))
    }
}

fn table() -> Vec<Route> {
    vec![
        Route::get("/v1/whoami", &Role::ALL, async |Extension(caller): Who| Json(caller)),
        Route::get("/v1/daemon", PEOPLE, status),
        Route::get("/v1/jobs", PEOPLE, jobs::list),
        Route::post("/v1/jobs", SUBMITTERS, submit::job),
        Route::post("/v1/sweeps", SUBMITTERS, submit::sweep),
        Route::post("/v1/jobs/cancel", SUBMITTERS, jobs::cancel_many),
        Route::post("/v1/jobs/hold", SUBMITTERS, jobs::hold),
        Route::post("/v1/jobs/release", SUBMITTERS, jobs::release),
        Route::post("/v1/jobs/edit", SUBMITTERS, jobs::edit),
        Route::get("/v1/jobs/{id}", PEOPLE, jobs::show),
        Route::get("/v1/jobs/{id}/why", PEOPLE, jobs::why),
        Route::post("/v1/jobs/{id}/cancel", SUBMITTERS, jobs::cancel),
        Route::get("/v1/jobs/{id}/log", PEOPLE, log::text),
        Route::get("/v1/jobs/{id}/log/times", PEOPLE, log::marks),
        Route::get("/v1/jobs/{id}/metrics", PEOPLE, metrics::summary),
        Route::get("/v1/jobs/{id}/metrics/points", PEOPLE, metrics::points),
        Route::get("/v1/jobs/{id}/artifacts", &Role::ALL, files::list),
        Route::get("/v1/jobs/{id}/artifacts/file", &Role::ALL, files::content),
        Route::get("/v1/jobs/{id}/manifest", PEOPLE, manifest::show),
        Route::post("/v1/jobs/{id}/verify", PEOPLE, manifest::verify),
        Route::post("/v1/jobs/{id}/rerun", SUBMITTERS, submit::rerun),
        Route::post("/v1/jobs/{id}/content", &Role::ALL, content::send),
        Route::post("/v1/content", SUBMITTERS, content::receive),
        Route::post("/v1/content/missing", SUBMITTERS, content::missing),
        Route::get("/v1/data", PEOPLE, content::list),
        Route::post("/v1/data", SUBMITTERS, content::add),
        Route::post("/v1/data/{name}/remove", SUBMITTERS, content::remove),
        Route::post("/v1/prune", SUBMITTERS, prune::prune),
        Route::get("/v1/usage", PEOPLE, jobs::usage),
        Route::get("/v1/gpus", PEOPLE, nodes::gpus),
        Route::get("/v1/nodes", PEOPLE, nodes::list),
        Route::get("/v1/nodes/{name}", PEOPLE, nodes::show),
        Route::post("/v1/nodes/{name}/drain", ADMINS, nodes::drain),
        Route::post("/v1/nodes/{name}/resume", ADMINS, nodes::resume),
        Route::post("/v1/nodes/{name}/stop", ADMINS, nodes::stop),
        Route::post("/v1/nodes/{name}/remove", ADMINS, nodes::remove),
        Route::post("/v1/nodes/{name}/set", ADMINS, nodes::set),
        Route::get("/v1/tokens", ADMINS, tokens::list),
        Route::post("/v1/tokens", ADMINS, tokens::create),
        Route::post("/v1/tokens/{name}/revoke", ADMINS, tokens::revoke),
        Route::post("/v1/agent/sync", AGENTS, agents::sync),
        Route::post("/v1/agent/attempts/{id}", AGENTS, agents::upload),
        Route::post("/v1/agent/errands/{id}", AGENTS, agents::deliver),
    ]
}

/// Every route but `/healthz`, like `GET /v1/jobs/{id}`.
pub fn routes() -> Vec<String> {
    table().iter().map(|Route(method, path, ..)| format!("{method} {path}")).collect()
}

pub async fn serve(api: Api, Listeners { local, tcp, open_files }: Listeners) -> Infallible {
    let (mut tokens, api) = (api.server.tokens().clone(), Arc::new(api));
    let add = |router: Router<_>, Route(_, path, roles, handler)| {
        router.route(path, handler.route_layer(middleware::from_fn_with_state(roles, access::authorise)))
    };
    let router = (table().into_iter().fold(Router::new(), add))
        .fallback(refusal::no_such_route)
        .method_not_allowed_fallback(refusal::no_such_method)
        .layer(middleware::from_fn_with_state(Arc::clone(&api), access::authenticate))
        .route("/healthz", get(async || Json(serde_json::json!({ "status": "ok" }))))
        .layer(middleware::map_response(async |mut response: Response| {
            response.headers_mut().insert(header::VERSION, HeaderValue::from_static(VERSION));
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
    }
}

async fn status(State(api): Shared) -> Result<Json<DaemonStatus>, Error> {
    let mut status = api.server.read_anyway(|engine| Ok(engine.status())).await?;
    status.warnings.extend(api.warnings.iter().cloned());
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
