//! The HTTP API. `docs/api.md` describes it.

mod caller;
mod input;
mod jobs;
mod log;
mod refusal;
mod results;

use std::io;
use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderValue;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
pub use caller::own_user_name;
use tokio::net::UnixListener;
use tokio::sync::broadcast::{self, error::RecvError};
use trainyard_model::api::{DaemonStatus, GpuStatus, Page, VERSION, header};
use trainyard_model::spec::Draft;
use trainyard_model::{JobId, Remark};

use crate::{Error, Logs, Server};

pub struct Api {
    pub server: Server,
    pub logs: Logs,
    /// The `[defaults]` for jobs that come from no shell, as the config has them now.
    pub defaults: Box<dyn Fn() -> Result<Draft, String> + Send + Sync>,
    /// What is amiss with the daemon's surroundings.
    pub warnings: Vec<Remark>,
}

type Shared = State<Arc<Api>>;

/// Serves this process's user and root.
pub async fn serve(api: Api, listener: UnixListener) -> io::Result<()> {
    let router = Router::new()
        .route("/v1/jobs", get(jobs::list).post(jobs::submit))
        .route("/v1/jobs/cancel", post(jobs::cancel_many))
        .route("/v1/jobs/{id}", get(jobs::show))
        .route("/v1/jobs/{id}/cancel", post(jobs::cancel))
        .route("/v1/jobs/{id}/log", get(log::text))
        .route("/v1/jobs/{id}/log/times", get(log::marks))
        .route("/v1/jobs/{id}/metrics", get(results::metrics))
        .route("/v1/jobs/{id}/metrics/points", get(results::points))
        .route("/v1/jobs/{id}/artifacts", get(results::artifacts))
        .route("/v1/gpus", get(gpus))
        .route("/v1/daemon", get(status))
        .route_layer(middleware::from_extractor::<caller::Caller>())
        .route("/healthz", get(async || Json(serde_json::json!({ "status": "ok" }))))
        .fallback(refusal::no_such_route)
        .method_not_allowed_fallback(refusal::no_such_method)
        .layer(middleware::map_response(async |mut response: Response| {
            response.headers_mut().insert(header::VERSION, HeaderValue::from_static(VERSION));
            response
        }))
        .with_state(Arc::new(api));
    axum::serve(listener, router.into_make_service_with_connect_info::<caller::Peer>()).await
}

async fn gpus(State(api): Shared) -> Result<Json<Page<GpuStatus>>, Error> {
    api.server.read(crate::engine::Engine::gpus).await.map(Page::whole).map(Json)
}

async fn status(State(api): Shared) -> Result<Json<DaemonStatus>, Error> {
    let mut status = api.server.read(|engine| Ok(engine.status())).await?;
    status.warnings.extend(api.warnings.iter().cloned());
    Ok(Json(status))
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
