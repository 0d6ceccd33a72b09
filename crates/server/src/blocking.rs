//! Slow work leaves the thread that serves requests, which a daemon's own agent runs on too.

use std::io;

use crate::Error;

pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    // A panic aborts the process, so the task can fail only by the runtime's shutdown.
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Stopping)
}

/// `action` completes "the server cannot" in the error.
pub(crate) async fn on_disk<T: Send + 'static>(
    action: &'static str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    run(work).await?.map_err(|source| Error::Disk { action, source: source.into() })
}
