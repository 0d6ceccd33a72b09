//! What passes between a [`Server`](super::Server) handle and the engine's thread.

use std::sync::{Arc, mpsc};

use tokio::sync::watch;
use trainyard_model::sync::{Orders, Report, Stamp};
use trainyard_model::{Limits, NodeName, Timestamp};

use super::feed::Feed;
use super::node_tasks::NodeTasks;
use super::reads::PendingRead;
use super::reply::Reply;
use crate::Error;
use crate::engine::{Engine, EngineView, ValidTokens};

/// Answers a command, once its batch has been committed or has failed.
pub(super) type Answer = Box<dyn FnOnce(Result<EngineView<'_>, &Error>) + Send>;

/// Applies a command, and returns its answer and any error that fails the batch. It gets no engine if the batch has
/// failed already.
pub(super) type WriteCommand = Box<dyn FnOnce(Option<&mut Engine>, Timestamp) -> (Answer, Option<Error>) + Send>;

pub(super) enum Request {
    Read(PendingRead),
    Write(WriteCommand),
    /// The report has a stamp if it came over the network.
    Report(Box<Report>, Option<Stamp>, Reply<Orders>),
    /// The connection that waited for the answer to the report with this stamp has closed.
    AgentHungUp(NodeName, Stamp),
    NewNodeTask(NodeName),
    SetLimits(Limits),
    Stop,
}

/// The worker's ends of the channels to the rest of the server.
pub(crate) struct WorkerChannels {
    pub(super) inbox: mpsc::Receiver<Request>,
    pub(super) node_tasks: NodeTasks,
    pub(super) feed: Feed,
    pub(super) tokens: watch::Sender<Arc<ValidTokens>>,
    pub(super) is_ready: watch::Sender<bool>,
}
