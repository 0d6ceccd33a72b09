//! Who is asking. The kernel says so; the request has no say.

use std::sync::LazyLock;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::serve::IncomingStream;
use nix::unistd::{Uid, User};
use tokio::net::UnixListener;

use crate::Error;

/// The owner of the jobs that this process's user submits. It is looked up once: behind it may be a directory server.
pub fn own_user_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let uid = Uid::effective();
        User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
    });
    &NAME
}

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
            Some(uid) if uid == Uid::effective() => Ok(Self(own_user_name().to_owned())),
            Some(uid) if uid.is_root() => Ok(Self("root".to_owned())),
            _ => Err(Error::Forbidden),
        }
    }
}
