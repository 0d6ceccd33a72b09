//! The tasks that clients are waiting for a node to do, such as reading a file: see [`trainyard_model::node_task`].
//!
//! An agent only makes requests. So a task goes out among its orders, and the result comes back as the body of a
//! request, which is streamed on to the client.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::AsyncRead;
use tokio::sync::oneshot;
use trainyard_model::NodeName;
use trainyard_model::node_task::{NodeTask, NodeTaskId};

/// The result of a node's task, as it streams in.
pub type Delivery = Box<dyn AsyncRead + Send + Unpin>;

#[derive(Clone, Default)]
pub(super) struct NodeTasks(Arc<Mutex<BTreeMap<NodeTaskId, AwaitedTask>>>);

struct AwaitedTask {
    node: NodeName,
    task: NodeTask,
    client: oneshot::Sender<Delivery>,
}

impl NodeTasks {
    /// Dropping the receiver calls the task off.
    pub(super) fn add(&self, node: NodeName, task: NodeTask) -> oneshot::Receiver<Delivery> {
        let (client, delivery) = oneshot::channel();
        self.awaited().insert(task.id, AwaitedTask { node, task, client });
        delivery
    }

    pub(super) fn for_node(&self, node: &NodeName) -> Vec<NodeTask> {
        self.awaited().values().filter(|awaited| awaited.node == *node).map(|awaited| awaited.task.clone()).collect()
    }

    /// Returns whether a client was waiting for this result from `node`.
    pub(super) fn deliver_task_result(&self, node: &NodeName, id: NodeTaskId, delivery: Delivery) -> bool {
        let awaited = self.awaited().extract_if(id..=id, |_, awaited| awaited.node == *node).next();
        awaited.is_some_and(|(_, awaited)| awaited.client.send(delivery).is_ok())
    }

    /// Locks the table, and drops the tasks whose client has gone.
    fn awaited(&self) -> MutexGuard<'_, BTreeMap<NodeTaskId, AwaitedTask>> {
        let mut tasks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tasks.retain(|_, awaited| !awaited.client.is_closed());
        tasks
    }
}
