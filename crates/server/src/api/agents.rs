//! The routes of agents. A node's token speaks for that node alone.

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
use trainyard_model::node_task::NodeTaskId;
use trainyard_model::sync::{Envelope, Orders, PROTOCOL};
use trainyard_model::{AttemptId, NodeName};

use super::input::{Body, Id, Query, WithServices};
use crate::Error;
use crate::engine::views;

/// The node of an agent that speaks this server's protocol.
pub(super) struct AgentNode(NodeName);

impl<S: Sync> FromRequestParts<S> for AgentNode {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let header_text = |name| parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("unknown");
        match parts.extensions.get::<Caller>() {
            Some(caller) if header_text(header::PROTOCOL) == PROTOCOL.to_string() => {
                Ok(Self(NodeName(caller.user.clone())))
            }
            _ => Err(Error::Incompatible(format!(
                "the agent (version {}, protocol {}) and the server (version {VERSION}, protocol {PROTOCOL}) do not \
                 understand each other; upgrade the older one, which leaves jobs running",
                header_text(header::VERSION),
                header_text(header::PROTOCOL)
            ))),
        }
    }
}

pub(super) async fn sync(
    State(services): WithServices,
    AgentNode(node): AgentNode,
    body: Body,
) -> Result<Json<Orders>, Error> {
    let envelope: Envelope = body.parse()?;
    if envelope.report.node.name != node {
        return Err(Error::Forbidden(format!(
            "this is the token of node {node}, not of {}",
            envelope.report.node.name
        )));
    }
    services.server.sync_remote(envelope).await.map(Json)
}

pub(super) async fn upload(
    State(services): WithServices,
    AgentNode(node): AgentNode,
    Id(attempt): Id<AttemptId>,
    Query(query): Query<UploadQuery>,
    Body(body): Body,
) -> Result<Json<Lengths>, Error> {
    if !services.server.read(move |view| views::is_attempt_of(view, &node, attempt)).await? {
        return Err(Error::NotFound(format!("this node was given no attempt {attempt}")));
    }
    let receive = services.logs.on_disk("write the log", move |logs| {
        Piece::parse_all(&body).map(|pieces| logs.receive(attempt, &pieces, query.last)).transpose()
    });
    receive.await?.map(Json).ok_or_else(|| Error::Malformed("the body is not a list of pieces".to_owned()))
}

/// Passes the result of a node's task on to the client that waits for it. The agent is answered when that client has
/// read all that it wants.
pub(super) async fn deliver_task_result(
    State(services): WithServices,
    AgentNode(node): AgentNode,
    Id(id): Id<u64>,
    request: Request,
) -> Result<StatusCode, Error> {
    let (in_use, dropped) = oneshot::channel::<()>();
    let bytes = request.into_body().into_data_stream().map_err(move |error| {
        let _held_by_the_stream = &in_use;
        io::Error::other(error)
    });
    if !services.server.deliver_task_result(&node, NodeTaskId(id), Box::new(StreamReader::new(bytes))) {
        return Err(Error::NotFound(format!("nobody waits for task {id} from this node")));
    }
    // Nothing is ever sent, so this ends with an error when the stream is dropped.
    let _ = dropped.await;
    Ok(StatusCode::NO_CONTENT)
}
