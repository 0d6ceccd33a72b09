//! The agent runs the attempts of one node. It reports what it sees, and does what the server's answer asks.
//!
//! It keeps nothing of its own: the attempt folders say what runs, and the server says what should. So a restart needs
//! no recovery beyond the ordinary loop, which is [`run`].
//!
//! | Module | Job |
//! |---|---|
//! | [`reconciler`] | Holds the node's attempts against the server's orders. |
//! | [`executor`] | Starts, observes and stops an attempt: on this host, or through a cluster. |
//! | [`host`] | All that those two ask of the operating system, so that a simulation can stand in for it. |
//! | `node` | Describes the node, and routes events. |
//! | `gpus`, `reading`, `fetch` | Probe the cards, read the logs, and bring a job its inputs and code. |
//! | `remote`, `node_tasks` | Reach a server on another host, and do the server's tasks on a job's files. |

mod error;
mod event;
pub mod executor;
mod fetch;
mod gpus;
pub mod host;
mod link;
mod node;
mod node_tasks;
mod reading;
pub mod reconciler;
mod remote;
mod settings;
mod work_dir;

use std::convert::Infallible;
use std::pin::pin;

pub use error::AgentError;
use error::RETRY_PAUSE;
use event::Events;
pub use executor::ExecutorSettings;
pub use gpus::{GpuSurvey, inherited_mask, survey};
pub use link::ServerLink;
use node::Agent;
use node_tasks::NodeTaskRunner;
pub use remote::Remote;
pub use settings::AgentSettings;
use tokio::sync::watch;
use trainyard_model::NodeName;
pub use work_dir::WorkDir;

/// Runs for good, unless the work folder cannot be used or the server will never take this node.
pub async fn run(
    name: NodeName,
    work_dir: WorkDir,
    mut settings: watch::Receiver<AgentSettings>,
    link: impl ServerLink,
) -> Result<Infallible, AgentError> {
    let first_settings = settings.borrow_and_update().clone();
    let key = first_settings.executor.work_dir_key();
    let cannot_use = |reason| AgentError::WorkDir { path: work_dir.root.clone(), key, reason };
    let (_lock, work_id) = work_dir.claim().map_err(cannot_use)?;
    let (events, mut inbox) = Events::channel();
    let executor = first_settings.executor.start(&work_dir, &work_id, &events).map_err(AgentError::Startup)?;
    let agent = Agent::start(name, work_id, work_dir.clone(), first_settings, executor, link.client(), events).await;
    let mut agent = agent.map_err(|error| cannot_use(error.into()))?;

    let mut node_tasks = NodeTaskRunner::default();
    let mut last_sync_failed = false;
    loop {
        let report = agent.report(node_tasks.taken());
        let pauses_first = std::mem::take(&mut last_sync_failed);
        let sent = report.clone();
        let mut exchange = pin!(async {
            if pauses_first {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            link.sync(sent).await
        });
        // The server holds its answer until the orders change, so a report that is out of date is replaced meanwhile.
        loop {
            tokio::select! {
                // New settings go first, so that they apply to any job that was submitted after them.
                biased;
                Ok(()) = settings.changed() => agent.configure(settings.borrow_and_update().clone()),
                answer = &mut exchange => {
                    match answer?.filter(|orders| agent.accepts(orders)) {
                        Some(mut orders) => {
                            let wanted = std::mem::take(&mut orders.node_tasks);
                            agent.apply(orders);
                            node_tasks.run(wanted, &link, |node_task| agent.prepare_for(node_task));
                        }
                        None => last_sync_failed = true,
                    }
                    break;
                }
                Some(event) = inbox.recv() => agent.handle(event),
            }
            if agent.report(node_tasks.taken()) != report {
                break;
            }
        }
    }
}
