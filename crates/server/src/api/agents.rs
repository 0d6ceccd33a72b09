//! What agents send. A node's token speaks for that node alone.

use std::io;

use axum::Json;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::TryStreamExt;
use tokio::sync::oneshot;
use tokio_util::io::StreamReader;
use trainyard_formats::upload::{Lengths, Piece, UploadQuery};
use trainyard_model::access::Caller;
use trainyard_model::api::{VERSION, header};
use trainyard_model::errand::ErrandId;
use trainyard_model::sync::{Envelope, Orders, PROTOCOL};
use trainyard_model::{AttemptId, NodeName};

use super::Shared;
use super::input::{Body, Id, Query};
use crate::Error;

/// The node of an agent that speaks this server's protocol.
pub(super) struct Agent(NodeName);

impl<S: Sync> FromRequestParts<S> for Agent {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let text = |name| parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("unknown");
        match parts.extensions.get::<Caller>() {
            Some(caller) if text(header::PROTOCOL) == PROTOCOL.to_string() => Ok(Self(NodeName(caller.user.clone()))),
            _ => Err(Error::Incompatible(format!(
                "the agent (version {}, protocol {}) and the server (version {VERSION}, protocol {PROTOCOL}) do not \
                 understand each other; upgrade the older one, which leaves jobs running",
                text(header::VERSION),
                text(header::PROTOCOL)
            ))),
        }
    }
}

pub(super) async fn sync(State(api): Shared, Agent(node): Agent, body: Body) -> Result<Json<Orders>, Error> {
    let envelope: Envelope = body.parse()?;
    if envelope.report.node.name != node {
        return Err(Error::Forbidden(format!(
            "this is the token of node {node}, not of {}",
            envelope.report.node.name
        )));
    }
    api.server.sync_remote(envelope).await.map(Json)
}

pub(super) async fn upload(
    State(api): Shared,
    Agent(node): Agent,
    Id(attempt): Id<AttemptId>,
    Query(query): Query<UploadQuery>,
    Body(body): Body,
) -> Result<Json<Lengths>, Error> {
    if !api.server.read(move |engine| engine.is_attempt_of(&node, attempt)).await? {
        return Err(Error::NotFound(format!("this node was given no attempt {attempt}")));
    }
    let receive = api.on_disk("write the log", move |logs| {
        Piece::parse_all(&body).map(|pieces| logs.receive(attempt, &pieces, query.last)).transpose()
    });
    receive.await?.map(Json).ok_or_else(|| Error::Malformed("the body is not a list of pieces".to_owned()))
}

/// The answer comes when the client has read all that it wants.
pub(super) async fn deliver(
    State(api): Shared,
    Agent(node): Agent,
    Id(id): Id<u64>,
    request: Request,
) -> Result<StatusCode, Error> {
    let (in_use, dropped) = oneshot::channel::<()>();
    let bytes = request.into_body().into_data_stream().map_err(move |error| {
        let _held_by_the_stream = &in_use;
        io::Error::other(error)
    });
    if !api.server.deliver(&node, ErrandId(id), Box::new(StreamReader::new(bytes))) {
        return Err(Error::NotFound(format!("nobody waits for errand {id} from this node")));
    }
    let _ = dropped.await;
    Ok(StatusCode::NO_CONTENT)
}
