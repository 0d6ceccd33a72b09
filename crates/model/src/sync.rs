//! The exchange between an agent and the server: the agent reports what it sees, the server answers what it wants.
//!
//! Both messages carry state, not changes, so any of them may be lost or repeated. The server holds a report's
//! answer until it has something new to say; an agent whose state has changed sends another. The one before then gets empty orders.
//! An answer that is older than the last is discarded.
//!
//! A card is booked if either side thinks so: an attempt that the server does not know runs on, with its GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::artifact::Artifact;
use crate::card::Gpu;
use crate::job::{Ending, ExternalJob, NewTimeLimit, RetryAllowance, Start, StopCause};
use crate::manifest::{Fact, Machine};
use crate::node::Node;
use crate::node_task::{NodeTask, NodeTaskId};
use crate::reading::{AttemptReading, FinalReport};
use crate::spec::{Origin, Spec, Table};
use crate::{AttemptId, GpuUuid, JobId, NodeName, StartFailure, Timestamp, WaitReason, Warning, WarningKind};

/// This is raised by any change to these messages that the other side could not safely ignore, such as a new job key.
pub const PROTOCOL: u32 = 2;
/// The longest that the server holds a report that came over the network. Its answer prompts the next.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// A report on its way over a network, where it may be overtaken by the next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub stamp: Stamp,
    pub report: Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// A random number for each start of an agent.
    pub run: u32,
    /// When that agent started, in ticks since its host's boot.
    #[serde(default)]
    pub start_ticks: u64,
    pub sequence: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub node: Node,
    /// Every attempt that the node has taken on and the server has not yet settled.
    pub attempts: Vec<AttemptReport>,
    /// The node tasks of the last orders, all of which the agent has started.
    pub node_tasks: Vec<NodeTaskId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent")]
pub struct AttemptReport {
    pub id: AttemptId,
    /// These cards are booked until the attempt ends, even if the server does not know it.
    pub gpus: Vec<GpuUuid>,
    /// This is present until the attempt has been granted its GPUs.
    pub preparation: Option<Preparation>,
    /// The commit that the supervisor has resolved `rev` to.
    pub commit: Option<String>,
    /// The job that an external scheduler has for it, once there is one.
    pub external: Option<ExternalJob>,
    pub delay: Option<Delay>,
    pub start: Option<Start>,
    /// This is for people, who may have to stop an attempt that the server does not know.
    pub supervisor_pid: Option<i32>,
    /// The agent has an order to stop the attempt.
    pub stop_ordered: bool,
    /// The attempt's processes have been told to end, and are within their grace period.
    pub winding_down: bool,
    /// What the supervisor has been doing for a while, before the job's start or after its exit.
    pub slow_step: Option<WaitReason>,
    /// The agent has the order to do without the hashes of the outputs.
    pub skips_hashes: bool,
    /// The agent has the order to give the attempt this limit.
    pub new_time_limit: Option<NewTimeLimit>,
    /// Output is being dropped for want of disk space.
    pub dropping_output: bool,
    /// Why the server does not take the attempt's log.
    pub upload_problem: Option<String>,
    /// This is given once the attempt's last process is gone.
    pub ending: Option<Ending>,
    /// What the log has said so far.
    pub reading: Arc<AttemptReading>,
    /// This is given once the whole log has been read and the outputs are on record.
    pub final_report: Option<Box<FinalReport>>,
}

/// Why an external scheduler does not run an attempt at present.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delay {
    pub reason: String,
    pub estimated_start: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preparation {
    /// The attempt is at work on this.
    Busy(WaitReason),
    /// The job's `wait_for` line has been tried, and has yet to succeed.
    Waiting {
        reason: WaitReason,
        /// All jobs of its sweep wait for the same.
        is_shared: bool,
        has_timeout: bool,
    },
    Ready,
}

impl AttemptReport {
    pub fn has_stalled(&self) -> bool {
        let stop = if let Some(Ending::Exited(exit)) = &self.ending { exit.stop } else { None };
        matches!(stop, Some(StopCause::Stalled(_)))
            || self.reading.warnings.iter().any(|it| it.kind == WarningKind::Stalled)
    }

    pub fn new(id: AttemptId) -> Self {
        Self {
            id,
            gpus: Vec::new(),
            preparation: None,
            commit: None,
            external: None,
            delay: None,
            start: None,
            supervisor_pid: None,
            stop_ordered: false,
            winding_down: false,
            slow_step: None,
            skips_hashes: false,
            new_time_limit: None,
            dropping_output: false,
            upload_problem: None,
            ending: None,
            reading: Arc::default(),
            final_report: None,
        }
    }
}

/// The order of the server's answers, across its restarts too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision {
    pub epoch: i64,
    pub commit: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub revision: Revision,
    /// An attempt with something to prepare comes twice: without its GPUs, and with them once it is ready.
    pub start: Vec<Assignment>,
    /// A stop is repeated until the end is reported.
    pub stop: Vec<AttemptId>,
    /// These attempts have ended, and a cancel does not want to wait for the hashes of their outputs.
    pub skip_hashes: Vec<AttemptId>,
    /// A new limit is repeated until the report has it.
    pub time_limits: Vec<(AttemptId, NewTimeLimit)>,
    /// These attempts are to be handed back, unless the node has them after all: the last report may have been old.
    pub unprepared: Vec<AttemptId>,
    /// These attempts are unreported and may have run already. They must be accounted for, and never started.
    pub missing: Vec<AttemptId>,
    /// These attempts are wholly on record, so the agent may let go of them.
    pub settled: Vec<AttemptId>,
    /// A task is repeated until its result is delivered, or nobody waits for that.
    pub node_tasks: Vec<NodeTask>,
    /// An admin has removed the node.
    pub removed: bool,
    /// The node is out of use and runs nothing, so its agent is to leave the cards to an admin.
    #[serde(default)]
    pub release_gpus: bool,
}

/// All that a node needs to run one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AttemptId,
    pub job: JobId,
    /// The first job of its sweep, if it is in one.
    pub sweep: Option<JobId>,
    /// An agent that is root runs it as this Unix user.
    pub owner: String,
    /// The attempt's number within its job, from 1.
    pub number: u32,
    pub node: NodeName,
    /// When the job was submitted, or its last attempt ended.
    pub queued_at: Timestamp,
    pub gpus: Vec<Gpu>,
    /// The attempt may start. Until then it only prepares.
    pub is_granted: bool,
    pub output_dir: PathBuf,
    /// No earlier attempt has had that folder, so nothing in it or beside it is lost if this one is handed back.
    pub has_new_folder: bool,
    pub allowance: RetryAllowance,
    /// When the earlier attempts began and ended.
    pub earlier: Vec<(Timestamp, Timestamp)>,
    /// The checkpoints from which an attempt has died without making a step, each with when that attempt began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_resumes: Vec<(PathBuf, Timestamp)>,
    /// The time between the checkpoints of the earlier attempts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save_interval: Option<crate::Duration>,
    /// How long the attempt may run beyond its time limit, if a checkpoint is due by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_wait: Option<crate::Duration>,
    /// The [`Exit::generated`](crate::job::Exit::generated) of the jobs that it comes after. It sees these as they are.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub generated: BTreeSet<PathBuf>,
    pub spec: Spec,
    pub origin: Option<Origin>,
    /// The maker of each `input`, by the name of that.
    pub sources: BTreeMap<String, InputSource>,
    /// The job from whose checkpoint this one goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed_job: Option<Box<ResumedJob>>,
    #[serde(default)]
    pub local: NodeDetails,
}

/// What a supervisor needs to find the files of a job that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResumedJob {
    pub job: JobId,
    pub output_dir: PathBuf,
    /// Its spec as it was run, with the `checkpoint` and the `trainer` of the job that resumes it.
    pub spec: Spec,
    /// When its attempts began and ended.
    pub attempts: Vec<(Timestamp, Timestamp)>,
    pub has_succeeded: bool,
    /// Set if it has diverged. A checkpoint that was written later may have NaN weights.
    #[serde(default)]
    pub last_finite_loss_at: Option<Timestamp>,
    /// It was run with a `trainer`, whose patches have noted which training wrote which checkpoint.
    pub has_ledger: bool,
}

/// The job that has made an `input`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputSource {
    pub job: JobId,
    pub output_dir: PathBuf,
    pub cwd: Option<PathBuf>,
    /// That job ran on this node.
    pub is_here: bool,
    pub ended_at: Timestamp,
    /// That job is a source of `each`, and was stopped early. It is then no failure if it lacks the file.
    #[serde(default)]
    pub may_lack_file: bool,
}

/// What the agent adds to an assignment for the supervisor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeDetails {
    /// The variables that show the job its cards, and no others. On a cluster, all of its allocation's.
    pub mask: Table,
    /// How many cards the node has. Where none is known, a job may set a mask of its own.
    #[serde(default)]
    pub cards_on_node: usize,
    /// The path of each `input`.
    pub inputs: Table,
    /// The files of those inputs that are used where they are, each with when the job that made it ended.
    pub in_place: Vec<(Artifact, Timestamp)>,
    /// The same cards, as podman's devices.
    pub devices: Vec<String>,
    pub machine: Machine,
    /// The owner's part of the node's cache.
    pub cache: PathBuf,
    /// Those of the agent's variables that git, installers and podman need.
    pub tools: Table,
    /// This and the next two fields say how the agent's fetching for the attempt has gone.
    pub facts: Vec<Fact>,
    pub warnings: Vec<Warning>,
    pub failure: Option<StartFailure>,
    pub enforce_limits: bool,
    /// Other nodes have the same files, and what their jobs write is not seen from here.
    #[serde(default)]
    pub shares_filesystem: bool,
    /// The attempt only prepares on the agent's host. An external scheduler starts the supervisor that runs it.
    #[serde(default)]
    pub is_external: bool,
}
