//! Having a node do something for a client, with the rights of a job's owner, and reading its answer.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Take};
use tokio::sync::oneshot;
use tokio::time::timeout;
use trainyard_model::node_task::{NodeTask, NodeTaskId, Task, TaskResultHeader};
use trainyard_model::{JobId, NodeName};

use crate::engine::views;
use crate::{Delivery, Error, Server};

/// How long a node may take to begin its answer, and may pause within an answer in JSON.
const NODE_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESULT_HEADER_BYTES: u64 = 16 * 1024;
const MAX_JSON_ANSWER_BYTES: u64 = 64 << 20;

/// A node's answer as it streams in. Its limit is its length.
pub(crate) type NodeStream = Take<BufReader<Delivery>>;

/// Fails at once if the node is out of touch, where a task would wait for its timeout.
pub(super) async fn check_reachable(server: &Server, node: &NodeName, job: JobId) -> Result<(), Error> {
    let node = node.clone();
    server.read(move |view| views::check_files_reachable(view, &node, job)).await
}

/// Runs a task whose answer is JSON.
pub(super) async fn ask<T: DeserializeOwned>(
    server: &Server,
    node: &NodeName,
    owner: &str,
    task: Task,
) -> Result<T, Error> {
    let answer = fetch(server, node, owner, task).await?;
    read_json(answer).await.map_err(|source| broke_off(node, source))
}

pub(super) async fn fetch(server: &Server, node: &NodeName, owner: &str, task: Task) -> Result<NodeStream, Error> {
    let id = NodeTaskId(getrandom::u64().map_err(Error::NoRandomness)?);
    let delivery = server.start_node_task(node.clone(), NodeTask { id, owner: owner.to_owned(), task });
    let Ok(answer) = timeout(NODE_ANSWER_TIMEOUT, read_result_header(delivery)).await else {
        return Err(Error::NodeAway(format!(
            "{node} does not answer, or is busy with other downloads of {owner}'s files"
        )));
    };
    let (header, body) = answer.map_err(|source| broke_off(node, source))?;
    let length = header.map_err(|problem| Error::NotFound(format!("on {node}: {problem}")))?;
    Ok(body.take(length))
}

/// The first line of an answer has the length of the rest, or the reason why there is none.
async fn read_result_header(
    delivery: oneshot::Receiver<Delivery>,
) -> io::Result<(TaskResultHeader, BufReader<Delivery>)> {
    let mut answer = BufReader::new(delivery.await.map_err(io::Error::other)?);
    let mut line = String::new();
    (&mut answer).take(MAX_RESULT_HEADER_BYTES).read_line(&mut line).await?;
    Ok((serde_json::from_str(&line)?, answer))
}

async fn read_json<T: DeserializeOwned>(answer: NodeStream) -> io::Result<T> {
    let mut answer = answer.take(MAX_JSON_ANSWER_BYTES);
    let mut json = Vec::new();
    while timeout(NODE_ANSWER_TIMEOUT, answer.read_buf(&mut json)).await?? > 0 {}
    Ok(serde_json::from_slice(&json)?)
}

fn broke_off(node: &NodeName, source: io::Error) -> Error {
    Error::NodeBrokeOff { node: node.clone(), source: source.into() }
}
