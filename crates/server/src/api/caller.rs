//! Who is asking. The kernel says so; the request has no say.

use std::sync::LazyLock;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::serve::IncomingStream;
use nix::unistd::{Uid, User};
use tokio::net::UnixListener;

use crate::Error;

/// Looked up once: behind it may be a directory server.
static OWN_NAME: LazyLock<String> = LazyLock::new(|| {
    let uid = Uid::effective();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
});

#[derive(Clone)]
pub(super) struct Peer(Option<Uid>);

impl Connected<IncomingStream<'_, UnixListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().ok().map(|credentials| credentials.uid().into()))
    }
}

/// The name of a user who may use this daemon.
pub(super) struct Caller(pub(super) String);

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        match parts.extensions.get::<ConnectInfo<Peer>>().and_then(|peer| peer.0.0) {
            Some(uid) if uid == Uid::effective() => Ok(Self(OWN_NAME.clone())),
            Some(uid) if uid.is_root() => Ok(Self("root".to_owned())),
            _ => Err(Error::Forbidden),
        }
    }
}
