//! Reporting jobs to MLflow, from the series that the server has anyway.
//!
//! What has been sent is in the store, and sending it again changes nothing. So a job never waits for its tracker,
//! and what a tracker misses while it is down, or while we are, arrives later.

mod config;
mod line;
mod local;
mod mlflow;
mod report;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

pub use config::Trackers;
pub(crate) use local::url_for as local_url;
use tokio::task::{AbortHandle, JoinSet};

use crate::Api;

/// Keeps a line to each address that a job has yet to be reported to, so that one that hangs holds up no other.
pub(crate) async fn run(api: &Arc<Api>) -> Infallible {
    let (mut lines, mut served) = (JoinSet::new(), BTreeMap::<_, AbortHandle>::new());
    loop {
        // After an outage of the database it is woken again.
        let urls = api.server.read(|engine| Ok(engine.store().urls_with_open_tracking()?)).await.unwrap_or_default();
        served.retain(|_, line| !line.is_finished());
        for url in urls {
            served.entry(url.clone()).or_insert_with(|| lines.spawn(line::serve(Arc::clone(api), url)));
        }
        tokio::select! {
            () = api.server.feed.tracked.notified() => {}
            Some(_) = lines.join_next() => {}
        }
    }
}
