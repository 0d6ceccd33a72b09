//! Holding the database's file still, so that a program on this host can copy or check it. The file itself is never
//! sent, since it has the jobs' environments.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::Shared;
use super::access::Who;
use crate::{Error, Server};

/// For the end of the last freeze to be noticed.
const PATIENCE: Duration = Duration::from_secs(5);

struct Freeze {
    server: Server,
    _turn: OwnedMutexGuard<()>,
}

impl Drop for Freeze {
    fn drop(&mut self) {
        self.server.in_passing(|engine| drop(engine.store().thaw()));
    }
}

pub(super) async fn until_hung_up(State(api): Shared, Extension(caller): Who) -> Result<Response, Error> {
    if caller.token.is_some() {
        return Err(Error::Forbidden("only the local socket takes this, since the file is on that host".to_owned()));
    }
    let turn = timeout(PATIENCE, Arc::clone(&api.server.freeze).lock_owned()).await;
    let busy = |_| Error::Conflict("another backup or check of the database is under way".to_owned());
    let freeze = Freeze { server: api.server.clone(), _turn: turn.map_err(busy)? };
    api.server.read(|engine| Ok(engine.store().freeze()?)).await?;
    let forever = stream::once(async {
        let _freeze = freeze;
        std::future::pending().await
    });
    let words = stream::iter([Ok::<_, Infallible>("frozen\n")]).chain(forever);
    Ok(([(CONTENT_TYPE, "text/plain")], Body::from_stream(words)).into_response())
}
