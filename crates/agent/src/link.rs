//! How an agent reaches its server.

use tokio::process::ChildStdout;
use trainyard_client::Client;
use trainyard_model::node_task::NodeTaskId;
use trainyard_model::sync::{Orders, Report};

use crate::AgentError;

/// The way to the server, in this process or over the network.
pub trait ServerLink: Clone + Send + 'static {
    /// Sends a report, and returns the answer if there is one. An error ends the agent.
    fn sync(&self, report: Report) -> impl Future<Output = Result<Option<Orders>, AgentError>>;

    fn deliver_task_result(&self, node_task: NodeTaskId, result: ChildStdout) -> impl Future<Output = ()> + Send;

    /// Returns a client for fetching inputs and content.
    fn client(&self) -> Client;
}
