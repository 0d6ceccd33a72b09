//! The exchange between an agent and the server: the agent reports what it sees, the server answers what it wants.
//!
//! Both messages carry state, not changes, so any of them may be lost or repeated. The server holds a report's
//! answer until it has something new to say; an agent with news sends another. The one before then gets empty orders.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::artifact::Artifact;
use crate::card::Gpu;
use crate::errand::{Errand, ErrandId};
use crate::job::{Allowance, Ending, ExternalJob, Start, StopCause};
use crate::manifest::{Fact, Machine};
use crate::node::Node;
use crate::reading::{Account, Reading};
use crate::spec::{Origin, Spec, Table};
use crate::{AttemptId, GpuUuid, JobId, NodeName, StartFailure, Timestamp, WaitReason, Warning, WarningKind};

/// Raised by any change to these messages that the other side could not safely ignore, such as a new job key.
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
    /// Random for each start of an agent.
    pub run: u32,
    /// When that was, in ticks since its host's boot.
    #[serde(default)]
    pub began: u64,
    pub sequence: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub node: Node,
    /// Every attempt that the node has taken on and the server has not yet settled.
    pub attempts: Vec<AttemptReport>,
    /// Those of the last orders, which it has set about.
    pub errands: Vec<ErrandId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent")]
pub struct AttemptReport {
    pub id: AttemptId,
    /// Booked until the attempt ends, even if the server does not know it.
    pub gpus: Vec<GpuUuid>,
    /// Until it has been granted its GPUs.
    pub preparation: Option<Preparation>,
    /// What it has resolved `rev` to.
    pub commit: Option<String>,
    /// The job that an external scheduler has for it, once there is one.
    pub external: Option<ExternalJob>,
    pub delay: Option<Delay>,
    pub start: Option<Start>,
    /// For people, who may have to stop an attempt that the server does not know.
    pub supervisor_pid: Option<i32>,
    /// The agent has a stop order for it.
    pub stop_ordered: bool,
    /// Its processes have been told to end, and are within their grace period.
    pub winding_down: bool,
    /// What its supervisor has been at for a while, before the job's start or after its exit.
    pub slow_step: Option<WaitReason>,
    /// The agent has the order to do without its hashes.
    pub skips_hashes: bool,
    /// Output is being dropped for want of disk space.
    pub dropping_output: bool,
    /// Why the server does not take its log.
    pub upload_trouble: Option<String>,
    /// Given once its last process is gone.
    pub ending: Option<Ending>,
    /// What its log has said so far.
    pub reading: Arc<Reading>,
    /// Given once its whole log has been read and its outputs are on record.
    pub account: Option<Box<Account>>,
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
    /// With what it is waiting for.
    Busy(WaitReason),
    /// Its `wait_for` line has been tried, and has yet to succeed.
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
        let (gpus, start, supervisor_pid, ending, reading, account) = Default::default();
        let (stop_ordered, winding_down, dropping_output, upload_trouble) = Default::default();
        Self {
            id,
            gpus,
            preparation: None,
            commit: None,
            external: None,
            delay: None,
            start,
            supervisor_pid,
            stop_ordered,
            winding_down,
            slow_step: None,
            skips_hashes: false,
            dropping_output,
            upload_trouble,
            ending,
            reading,
            account,
        }
    }
}

/// Orders the server's answers, across its restarts too.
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
    /// Repeated until the end is reported.
    pub stop: Vec<AttemptId>,
    /// They have ended, and a cancel does not want to wait for the hashes of their outputs.
    pub skip_hashes: Vec<AttemptId>,
    /// To be handed back, unless the node has them after all: the report that lacked them may have been an old one.
    pub unprepared: Vec<AttemptId>,
    /// Unreported attempts that may have run already. They must be accounted for, and never started.
    pub missing: Vec<AttemptId>,
    /// Attempts that are wholly on record, so that the agent may let go of them.
    pub settled: Vec<AttemptId>,
    /// Repeated until they are delivered, or nobody waits for them.
    pub errands: Vec<Errand>,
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
    /// From 1.
    pub number: u32,
    pub node: NodeName,
    /// When the job was submitted, or its last attempt ended.
    pub queued_at: Timestamp,
    pub gpus: Vec<Gpu>,
    /// It may start. Until then it only prepares.
    pub is_granted: bool,
    pub output_dir: PathBuf,
    /// No earlier attempt has had that folder, so nothing in it or beside it is lost if this one is handed back.
    pub has_new_folder: bool,
    pub allowance: Allowance,
    /// When the earlier attempts began and ended.
    pub earlier: Vec<(Timestamp, Timestamp)>,
    /// The checkpoints from which an attempt has died without making a step, each with when that attempt began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_resumes: Vec<(PathBuf, Timestamp)>,
    /// The [`Exit::generated`](crate::job::Exit::generated) of the jobs that it comes after. It sees these as they are.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub generated: BTreeSet<PathBuf>,
    pub spec: Spec,
    pub origin: Option<Origin>,
    /// By the name of each `input`.
    pub sources: BTreeMap<String, Source>,
    #[serde(default)]
    pub local: Local,
}

/// The job that has made an `input`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub job: JobId,
    pub output_dir: PathBuf,
    pub cwd: Option<PathBuf>,
    /// It ran on this node.
    pub is_here: bool,
    pub ended_at: Timestamp,
}

/// What the agent adds to an assignment for the supervisor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Local {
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
    /// How it went with what the agent has fetched for it.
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
