//! The agent runs the attempts of one node. It reports what it sees, and does what the server's answer asks.
//!
//! It keeps nothing of its own: the attempt folders say what runs, and the server says what should. So a restart needs
//! no recovery beyond the ordinary loop.

mod attempts;
mod gpus;
mod launcher;
mod node;
mod reading;
mod work_dir;

use std::pin::pin;
use std::time::Duration;

use node::Agent;
use tokio::sync::{mpsc, watch};
use trainyard_model::reading::{Account, Reading};
use trainyard_model::sync::{Orders, Report};
use trainyard_model::{AttemptId, GpuUuid, NodeName, Size};
use trainyard_supervisor::Notice;
pub use work_dir::WorkDir;

/// The pause before anything that failed is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// What may change while the agent runs.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub max_parallel: usize,
    /// With more than this in others' hands, a card is not free.
    pub foreign_vram: Size,
    /// A job whose card does nothing for so long gets a warning.
    pub gpu_idle_after: Duration,
}

enum Event {
    Notice(AttemptId, Notice),
    /// What was watching this attempt has ended, so its folder deserves a look.
    WatchEnded(AttemptId),
    /// The supervisor of this attempt died, and now its other processes are gone too.
    Lost(AttemptId, &'static str),
    Read(AttemptId, std::sync::Arc<Reading>),
    Accounted(AttemptId, Box<Account>),
    Probed(gpus::Probe),
    GpuReleased(GpuUuid),
    TroubleOver,
}

type Events = mpsc::UnboundedSender<Event>;

/// Runs for good, unless the work folder cannot be used. `sync` takes a report to the server and brings its answer.
pub async fn run<E>(
    name: NodeName,
    work_dir: WorkDir,
    mut settings: watch::Receiver<Settings>,
    sync: impl AsyncFn(Report) -> Result<Orders, E>,
) -> std::io::Result<std::convert::Infallible> {
    let (sender, mut events) = mpsc::unbounded_channel();
    let first_probe = gpus::start_probing(sender.clone()).await;
    let mut agent = Agent::new(name, work_dir, first_probe, sender)?;
    let mut failed = false;
    loop {
        let report = agent.report(*settings.borrow_and_update());
        let (pause, sent) = (std::mem::take(&mut failed), report.clone());
        let mut exchange = pin!(async {
            if pause {
                tokio::time::sleep(RETRY).await;
            }
            sync(sent).await
        });
        loop {
            tokio::select! {
                biased;
                answer = &mut exchange => {
                    failed = answer.map(|orders| agent.obey(orders)).is_err();
                    break;
                }
                Some(event) = events.recv() => agent.handle(event, *settings.borrow()),
                Ok(()) = settings.changed() => {}
            }
            if agent.report(*settings.borrow()) != report {
                break;
            }
        }
    }
}
