//! The executor that hands jobs to a Slurm cluster, from one of its login nodes.
//!
//! To the server the cluster is a node that has whatever a job asks for, and only so many slots. An attempt prepares on
//! the login node as it would on any host. Its grant lets the agent call `sbatch`, and from then on it belongs to the
//! [`tracker`](track), which runs on a thread of its own because a shared filesystem may hang. The batch script runs a
//! supervisor: see [`trainyard_supervisor::slurm`].
//!
//! | Module | Job |
//! |---|---|
//! | `tracker` | Keeps all submitted attempts, and scans their folders. |
//! | `poller` | Makes the calls to Slurm that are due, one at a time. |
//! | `job` | Decides from those two sources what is to be done about one attempt, and when it is over. |
//! | `login_node` | All that the three ask of the world, so that a simulation can stand in for a cluster. |
//! | `request`, `needs`, `script` | Turn a job into the options and the script of `sbatch`. |
//! | `commands`, `status`, `reasons`, `refusal` | Call Slurm's commands, and read what they print. |

mod commands;
mod doctor;
mod job;
mod login_node;
mod needs;
mod poller;
mod programs;
mod reasons;
mod refusal;
mod request;
mod script;
mod status;
mod tracker;

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

pub use commands::{CommandError, Commands, LocalFuture, SlurmProgram};
pub use doctor::{try_sbatch, try_squeue};
pub use job::SubmissionNotes;
pub use login_node::LoginNode;
use login_node::RealLoginNode;
use tokio::sync::mpsc;
use tracker::TrackerOrder;
pub use tracker::{TrackerInbox, track};
use trainyard_model::capabilities::{Capabilities, ExternalScheduler};
use trainyard_model::job::Ending;
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, Backend, BootId, Size};

use super::supervisors::Supervisors;
use super::{Adoption, Executor, ExecutorSettings, LiveAttempt, Offer, RunHistory};
use crate::event::Events;
use crate::host::{AgentHost, StartError};
use crate::work_dir::WorkDir;

/// The config's `[slurm]`.
#[derive(Clone, Debug)]
pub struct SlurmSettings {
    pub sbatch: Vec<String>,
    pub max_pending: usize,
}

pub struct SlurmExecutor {
    settings: SlurmSettings,
    work_id: String,
    /// The supervisors that prepare attempts on the login node.
    preparing: Supervisors,
    tracker: mpsc::UnboundedSender<TrackerOrder>,
    /// The last order that the tracker has had for each of its attempts.
    handed_over: BTreeMap<AttemptId, Handover>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Handover {
    Tracked,
    Stopping,
}

impl SlurmExecutor {
    /// The caller has to run [`track`] with the inbox.
    pub fn new(settings: SlurmSettings, work_id: &str) -> (Self, TrackerInbox) {
        let (tracker, orders) = mpsc::unbounded_channel();
        let executor = Self {
            settings,
            work_id: work_id.to_owned(),
            preparing: Supervisors::default(),
            tracker,
            handed_over: BTreeMap::new(),
        };
        (executor, TrackerInbox(orders))
    }

    pub(super) fn on_this_host(
        settings: SlurmSettings,
        work_dir: WorkDir,
        work_id: &str,
        events: Events,
    ) -> io::Result<Self> {
        let (executor, inbox) = Self::new(settings, work_id);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new()
            .spawn(move || runtime.block_on(track(Rc::new(RealLoginNode::new(work_dir, events)), inbox)))?;
        Ok(executor)
    }

    /// The tracker submits the attempt, unless its folder says that this may have been done.
    fn hand_over(&mut self, id: AttemptId) {
        if !self.handed_over.contains_key(&id) {
            self.send(TrackerOrder::Track { id, configured_options: self.settings.sbatch.clone() });
        }
        self.handed_over.entry(id).or_insert(Handover::Tracked);
    }

    fn send(&self, order: TrackerOrder) {
        // The tracker runs until this sender is dropped.
        let _ = self.tracker.send(order);
    }
}

impl Executor for SlurmExecutor {
    fn configure(&mut self, settings: &ExecutorSettings) {
        if let ExecutorSettings::Slurm(settings) = settings {
            self.settings = settings.clone();
        }
    }

    fn offer(&self) -> Offer {
        let scheduler = ExternalScheduler { backend: Backend::Slurm, max_pending: self.settings.max_pending };
        let capabilities = Capabilities {
            external_scheduler: Some(scheduler),
            runs_containers: false,
            shares_cards: false,
            outlives_reboot: true,
        };
        // The folders are synced before `sbatch`, so start markers are lost only with the whole work folder.
        Offer { capabilities, boot_id: BootId(self.work_id.clone()), cores: 0, memory: Size(0) }
    }

    fn adopt(&mut self, host: &mut dyn AgentHost, attempt: &mut LiveAttempt) -> Adoption {
        let has_assignment = attempt.job.is_some();
        if has_assignment && !attempt.is_granted {
            return Supervisors::adopt(host, attempt);
        }
        attempt.history = RunHistory::MayHaveRun;
        attempt.is_granted = true;
        Adoption::Adopted
    }

    fn start(
        &mut self,
        host: &mut dyn AgentHost,
        attempt: &mut LiveAttempt,
        assignment: &mut Assignment,
    ) -> Result<(), StartError> {
        assignment.local.is_external = true;
        if !assignment.is_granted {
            return Supervisors::launch(host, attempt, assignment);
        }
        host.create_folder(assignment)?;
        self.hand_over(assignment.id);
        Ok(())
    }

    fn grant(&mut self, host: &mut dyn AgentHost, assignment: &mut Assignment, can_start: bool) -> bool {
        assignment.local.is_external = true;
        // Without the grant in its folder, the attempt stays on the login node to be stopped there.
        assignment.is_granted = self.preparing.grant(host, assignment, can_start);
        assignment.is_granted
    }

    fn observe(&mut self, host: &mut dyn AgentHost, attempt: &mut LiveAttempt) -> io::Result<()> {
        // An attempt that is known not to have been granted has never left the login node.
        let is_unknown = attempt.history == RunHistory::MayHaveRun && attempt.job.is_none();
        if attempt.is_granted || is_unknown {
            self.hand_over(attempt.id());
            Ok(())
        } else {
            self.preparing.observe(host, attempt)
        }
    }

    fn stop(&mut self, host: &mut dyn AgentHost, id: AttemptId) {
        if self.handed_over.get(&id) == Some(&Handover::Tracked) {
            self.handed_over.insert(id, Handover::Stopping);
            self.send(TrackerOrder::Stop(id));
        }
        self.preparing.stop(host, id);
    }

    fn forget(&mut self, host: &mut dyn AgentHost, id: AttemptId, ending: Option<&Ending>) {
        self.handed_over.remove(&id);
        self.preparing.forget(id);
        // The folder has kept Slurm from starting the attempt until now, and has nothing else worth keeping.
        if ending == Some(&Ending::Withdrawn) {
            host.remove_folder(id);
        }
    }
}
