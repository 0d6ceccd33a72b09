//! The server: it keeps the jobs, decides where they run, and answers clients and agents.
//!
//! Its layers, from the outside in. Each uses only those below it.
//!
//! | Layer | Does |
//! |---|---|
//! | `api` | HTTP: connections, authentication, routes and pages |
//! | `service` | Requests that take more than one step, or that touch disks or nodes |
//! | `notify`, `track` | Follow what is committed, and tell webhooks and MLflow |
//! | `worker` | The one thread that owns the engine. All above reach it through a [`Server`] handle. |
//! | `engine` | The logic: commands that change jobs and nodes, and views of them |
//! | `store`, `logs`, `content` | The database, the files of attempts, and stored code and data |

mod api;
mod blocking;
mod compare;
mod content;
mod engine;
mod error;
mod logs;
mod notify;
mod outbound;
mod own_user;
mod restore;
mod service;
mod setup;
#[cfg(test)]
mod simulation;
mod store;
mod track;
mod worker;

use std::convert::Infallible;
use std::sync::Arc;

pub use api::{Listeners, NetworkListener, routes};
pub use content::Content;
pub use engine::{Destination, Restored};
pub use error::Error;
pub use logs::Logs;
pub use notify::Channel;
pub use restore::restore;
pub use service::{ServerSettings, Services};
pub use setup::Setup;
pub use store::{Address, DatabaseFile, OpenError, PostgresUrl, set_aside_command};
pub use track::Trackers;
pub use worker::{Delivery, Server};

/// Answers requests and runs the background tasks, until the future is dropped.
pub async fn serve(services: Services, listeners: Listeners) -> Infallible {
    let services = Arc::new(services);
    tokio::select! {
        never = api::serve(&services, listeners) => never,
        never = service::retention::enforce(&services) => never,
        never = notify::run(services.notify_context()) => never,
        never = track::run(services.track_context()) => never,
    }
}
