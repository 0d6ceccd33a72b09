//! The agent runs the attempts of one node. It reports what it sees, and does what the server's answer asks.
//!
//! It keeps nothing of its own: the attempt folders say what runs, and the server says what should. So a restart needs
//! no recovery beyond the ordinary loop.

pub mod attempts;
mod errands;
mod fetch;
mod folders;
mod gpus;
mod launcher;
mod node;
mod reading;
mod remote;
mod slurm;
mod work_dir;

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::time::Duration;

use errands::Errands;
pub use gpus::{Survey, inherited_mask, survey};
use node::{Agent, Executor};
pub use remote::Remote;
pub use slurm::Settings as SlurmSettings;
use slurm::{Sighting, Slurm};
use tokio::process::ChildStdout;
use tokio::sync::{mpsc, watch};
use trainyard_client::Client;
use trainyard_model::errand::ErrandId;
use trainyard_model::reading::{Account, Reading};
use trainyard_model::sync::{Assignment, Orders, Report};
use trainyard_model::{AttemptId, GpuUuid, NodeName, Size, WaitReason, Warning};
use trainyard_supervisor::Notice;
use trainyard_supervisor::lease::Access;
pub use work_dir::WorkDir;

/// The pause before anything that failed is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// What may change while the agent runs.
#[derive(Clone, Debug)]
pub struct Settings {
    pub node: trainyard_model::node::Settings,
    pub filesystem: Option<String>,
    /// A job whose card does nothing for so long gets a warning.
    pub gpu_idle_after: Duration,
    pub enforce_limits: bool,
    /// With less than this free where it writes, it starts nothing.
    pub min_free_disk: Option<Size>,
    pub has_podman: bool,
    pub slurm: SlurmSettings,
}

/// The way to the server, in this process or over the network.
pub trait Link: Clone + Send + 'static {
    /// Takes a report there, and brings the answer if there is one. An error ends the agent.
    fn sync(&self, report: Report) -> impl Future<Output = io::Result<Option<Orders>>>;

    fn deliver(&self, errand: ErrandId, result: ChildStdout) -> impl Future<Output = ()> + Send;

    /// For fetching inputs and content.
    fn client(&self) -> Client;
}

enum Event {
    Notice(AttemptId, Notice),
    /// What was watching this attempt has ended, so its folder deserves a look.
    WatchEnded(AttemptId),
    /// Its supervisor has done all for it.
    Idle(AttemptId, Box<launcher::Supervisor>),
    /// The supervisor of this attempt died, and now its other processes are gone too.
    Lost(AttemptId, &'static str),
    Read(AttemptId, std::sync::Arc<Reading>),
    Accounted(AttemptId, Box<Account>),
    Probed(gpus::Probe),
    GpuReleased(GpuUuid, Access),
    Fetching(AttemptId, WaitReason),
    Fetched(Box<Assignment>),
    TroubleOver,
    DiskDue,
    Sighted(AttemptId, Box<Sighting>),
    ClusterWarnings(Vec<Warning>),
}

type Events = mpsc::UnboundedSender<Event>;

/// Runs for good, unless the work folder cannot be used or the server will never take this node.
pub async fn run(
    name: NodeName,
    work_dir: WorkDir,
    mut settings: watch::Receiver<Settings>,
    link: impl Link,
) -> io::Result<Infallible> {
    let key = if work_dir.is_for_slurm { "[slurm] work_dir" } else { "[node] work_dir" };
    let cannot_use =
        |error| io::Error::other(format!("cannot use {}: {error}; {key} moves it", work_dir.root.display()));
    let (_lock, work_id) = work_dir.claim().map_err(cannot_use)?;
    let (sender, mut events) = mpsc::unbounded_channel();
    let executor = if work_dir.is_for_slurm {
        Executor::Slurm(Slurm::start(work_dir.clone(), settings.clone(), sender.clone())?)
    } else {
        let (release, is_released) = watch::channel(false);
        Executor::Here(gpus::start_probing(sender.clone(), is_released).await, release)
    };
    let mut agent = Agent::new(name, work_id, work_dir.clone(), executor, link.client(), sender).map_err(cannot_use)?;
    let (mut errands, mut failed) = (Errands::default(), false);
    loop {
        let report = agent.report(&settings.borrow_and_update(), errands.taken());
        let (pause, sent) = (std::mem::take(&mut failed), report.clone());
        let mut exchange = pin!(async {
            if pause {
                tokio::time::sleep(RETRY).await;
            }
            link.sync(sent).await
        });
        loop {
            tokio::select! {
                biased;
                answer = &mut exchange => {
                    match answer?.filter(|orders| agent.heeds(orders)) {
                        Some(mut orders) => {
                            let wanted = std::mem::take(&mut orders.errands);
                            agent.obey(orders, &settings.borrow());
                            errands.run(wanted, &link, |errand| agent.clear_the_way(errand));
                        }
                        None => failed = true,
                    }
                    break;
                }
                Some(event) = events.recv() => agent.handle(event, &settings.borrow()),
                Ok(()) = settings.changed() => {}
            }
            if agent.report(&settings.borrow(), errands.taken()) != report {
                break;
            }
        }
    }
}
