//! Running the server's node tasks, each in a process that has only the rights of the job's owner.

use std::collections::HashMap;
use std::io;
use std::process::Stdio;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use trainyard_model::node_task::{NodeTask, NodeTaskId};
use trainyard_supervisor::node_task::NodePaths;

use crate::link::ServerLink;

/// This limit is for each owner. Downloads that have stalled must not use up the agent's processes or connections.
const MAX_TASKS_AT_ONCE: usize = 16;

#[derive(Default)]
pub(crate) struct NodeTaskRunner {
    /// The tasks of the last orders, all of which have been started.
    taken: Vec<NodeTaskId>,
    permits: HashMap<String, Arc<Semaphore>>,
}

impl NodeTaskRunner {
    pub(crate) fn taken(&self) -> Vec<NodeTaskId> {
        self.taken.clone()
    }

    /// Starts those of the `wanted` tasks that are new.
    pub(crate) fn run(
        &mut self,
        wanted: Vec<NodeTask>,
        link: &impl ServerLink,
        mut prepare: impl FnMut(&NodeTask) -> NodePaths,
    ) {
        let before = std::mem::replace(&mut self.taken, wanted.iter().map(|node_task| node_task.id).collect());
        for node_task in wanted.into_iter().filter(|node_task| !before.contains(&node_task.id)) {
            let permits =
                self.permits.entry(node_task.owner.clone()).or_insert_with(|| Semaphore::new(MAX_TASKS_AT_ONCE).into());
            let permits = Arc::clone(permits);
            let link = link.clone();
            let paths = prepare(&node_task);
            tokio::spawn(async move {
                let _permit = permits.acquire().await;
                if let Err(error) = run_one(node_task, paths, link).await {
                    tracing::warn!("cannot run an errand: {error}");
                }
            });
        }
    }
}

async fn run_one(node_task: NodeTask, paths: NodePaths, link: impl ServerLink) -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.arg(trainyard_supervisor::node_task::NODE_TASK_ARGUMENT).env_clear().current_dir("/");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    input.write_all(&serde_json::to_vec(&(&node_task, paths))?).await?;
    drop(input);
    link.deliver_task_result(node_task.id, output).await;
    // If nobody reads to the end, it ends on a broken pipe.
    child.wait().await.map(drop)
}
