//! Reporting jobs to MLflow, from the series that the server has anyway.
//!
//! A record for each job says how many points of each series have been sent, and MLflow ignores a point that comes
//! twice. So a job never waits for its tracker, and what a tracker misses while it is down, or while we are, arrives
//! later.

mod config;
mod local;
mod mlflow;
mod reporter;
mod run;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

pub use config::Trackers;
pub(crate) use local::LocalMlflow;
use tokio::task::{AbortHandle, JoinSet};

use crate::store::Store;
use crate::{Logs, Server};

pub(crate) struct TrackContext {
    pub(crate) server: Server,
    pub(crate) logs: Logs,
    /// Reads the trackers as the config has them now.
    pub(crate) trackers: Box<dyn Fn() -> Result<Trackers, String> + Send + Sync>,
    pub(crate) local: LocalMlflow,
}

/// Keeps a reporter running for each address that a job has yet to be reported to, so that an address that hangs holds
/// up no other.
pub(crate) async fn run(context: TrackContext) -> Infallible {
    let context = Arc::new(context);
    let mut reporters = JoinSet::new();
    let mut by_url = BTreeMap::<_, AbortHandle>::new();
    loop {
        // An error needs no retry here, since the end of an outage of the database wakes this loop.
        let urls = context.server.read_store(Store::urls_with_open_tracking).await.unwrap_or_default();
        by_url.retain(|_, reporter| !reporter.is_finished());
        for url in urls {
            by_url.entry(url.clone()).or_insert_with(|| reporters.spawn(reporter::run(Arc::clone(&context), url)));
        }
        tokio::select! {
            () = context.server.feed().wait_for_new_tracking() => {}
            Some(_) = reporters.join_next() => {}
        }
    }
}
