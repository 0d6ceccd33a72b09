//! The share of an attempt that runs on one node.
//!
//! A part begins in two steps, because slow preparation must book no GPU. It is first *placed* on a node, and *granted*
//! its slot and GPUs when it is ready. With nothing to prepare, both are one commit. Nothing of the job's command runs
//! before the grant, so a part that is lost or recalled by then does not count.
//!
//! A part also ends in two steps. With its *ending* it lets go of its slot and GPUs. Its *final report* follows when
//! its whole log has been read and its outputs are hashed, and only then is the part over.
//!
//! Agents and supervisors know nothing of other parts. To them a part is an attempt with an id and a folder of its own.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Ending, Exit, ExternalJob, Failure};
use crate::card::Gpu;
use crate::reading::FinalReport;
use crate::spec::{Git, Rung, Script, Table};
use crate::{AttemptId, BootId, Duration, JobId, NodeName, Timestamp, Warning};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptPart {
    /// Reports and events address the part by this id, and it names the part's folder.
    pub id: AttemptId,
    pub node: NodeName,
    /// The start marker does not survive a power loss, so a part may start only within this boot.
    pub boot_id: BootId,
    /// The scheduler times a preparation from this, so it is the clock's own time, even if that is before the submit.
    pub placed_at: Timestamp,
    /// Set if the node is a cluster with a scheduler of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external: Option<ExternalJob>,
    pub output_dir: PathBuf,
    /// The part has seemed stuck at some time, so that has been announced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_stalled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loan: Option<Loan>,
    /// Set if the job has `on_oom`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rung: Option<Box<Rung>>,
    /// Set if the job's time limit was edited while the part ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_time_limit: Option<NewTimeLimit>,
    pub(super) state: PartState,
}

/// A part runs on what is kept for a job that waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    pub lender: JobId,
    /// When the part has to have ended. Without such a time it is preemptible, and makes way when the lender can start.
    pub due: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewTimeLimit {
    /// It counts from the start. `None` lifts the limit.
    pub limit: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum PartState {
    Placed,
    /// The part has prepared, and needs only its GPUs.
    Ready,
    Granted(Grant),
    Started(Grant, Box<Start>),
    Ended {
        run: Box<EndedRun>,
        /// Nobody wants to wait for the hashes of the outputs: a cancel has come after the exit, or the job is to go on.
        skips_hashes: bool,
    },
    Reported {
        run: Box<EndedRun>,
        report: Box<FinalReport>,
        failure: Option<Failure>,
    },
    /// Nothing ran, and no report is due. An attempt whose parts are all handed back is dropped from the record.
    HandedBack,
}

/// The slot and the GPUs that a part has booked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Grant {
    pub(super) at: Timestamp,
    pub(super) gpus: Vec<Gpu>,
}

/// How a part has ended, and how far it had come. It may end before its grant, or before its start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct EndedRun {
    grant: Option<Grant>,
    start: Option<Start>,
    pub(super) ending: Ending,
    /// When the part exited, or when the server heard of any other ending.
    at: Timestamp,
}

/// What a supervisor notes as it starts the command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub at: Timestamp,
    pub port: u16,
    /// The checkpoint that the command was told to resume from.
    pub resumed_from: Option<PathBuf>,
    /// The path of each `input` and `data`.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub inputs: Table,
    /// Set if the job runs in a copy of its code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<Git>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Script>,
    /// The first few source files that had changed since the submit. The job reads their recorded versions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_code: Vec<PathBuf>,
    /// The length of the log at the start. What comes before is from the preparation.
    #[serde(default)]
    pub log_offset: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// The supervisor takes a [`NewTimeLimit`]. One of release 0.1.0 does not, nor one in a cluster's allocation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_new_limit: bool,
}

impl Start {
    pub fn new(at: Timestamp, port: u16) -> Self {
        Self { at, port, ..Self::default() }
    }
}

impl EndedRun {
    pub(super) fn new(grant: Option<Grant>, start: Option<Start>, ending: Ending, now: Timestamp) -> Box<Self> {
        let at = ending.exit().map_or(now, |exit| exit.at);
        Box::new(Self { grant, start, ending, at })
    }
}

impl AttemptPart {
    pub fn new(id: AttemptId, node: NodeName, boot_id: BootId, output_dir: PathBuf) -> Self {
        Self {
            id,
            node,
            boot_id,
            placed_at: Timestamp::default(),
            external: None,
            output_dir,
            has_stalled: false,
            loan: None,
            rung: None,
            new_time_limit: None,
            state: PartState::Placed,
        }
    }

    /// The same part, on a cluster if `external` is set.
    #[must_use]
    pub fn with_external(self, external: Option<ExternalJob>) -> Self {
        Self { external, ..self }
    }

    /// Whether the part is placed, and has come no further.
    pub fn is_preparing(&self) -> bool {
        matches!(self.state, PartState::Placed)
    }

    /// Whether the part has prepared, and waits for its grant.
    pub fn is_ready(&self) -> bool {
        matches!(self.state, PartState::Ready)
    }

    /// Whether the part has yet to get its GPUs, from the server or from an external scheduler.
    pub fn awaits_gpus(&self) -> bool {
        match self.state {
            PartState::Placed | PartState::Ready => true,
            PartState::Granted(_) => self.external.is_some(),
            PartState::Started(..) | PartState::Ended { .. } | PartState::Reported { .. } | PartState::HandedBack => {
                false
            }
        }
    }

    /// Whether the part has let go of its slot and GPUs.
    pub fn has_ended(&self) -> bool {
        self.ending().is_some()
    }

    /// Whether the part's node has nothing more to report about it.
    pub fn is_over(&self) -> bool {
        matches!(self.state, PartState::Reported { .. } | PartState::HandedBack)
    }

    pub(super) fn is_handed_back(&self) -> bool {
        matches!(self.state, PartState::HandedBack)
    }

    /// Whether the part's node is to give up hashing the outputs.
    pub fn skips_hashes(&self) -> bool {
        matches!(self.state, PartState::Ended { skips_hashes: true, .. })
    }

    pub fn granted_at(&self) -> Option<Timestamp> {
        self.grant().map(|grant| grant.at)
    }

    /// When the part began to run, by the server's clock where that can tell. A cluster starts it long after its grant.
    pub fn running_since(&self) -> Option<Timestamp> {
        if self.external.is_some() { self.start().map(|start| start.at) } else { self.granted_at() }
    }

    pub fn gpus(&self) -> &[Gpu] {
        self.grant().map_or(&[], |grant| &grant.gpus)
    }

    pub fn start(&self) -> Option<&Start> {
        if let PartState::Started(_, start) = &self.state { Some(start) } else { self.ended_run()?.start.as_ref() }
    }

    pub fn ending(&self) -> Option<&Ending> {
        if self.is_handed_back() { Some(&Ending::Withdrawn) } else { self.ended_run().map(|run| &run.ending) }
    }

    pub fn exit(&self) -> Option<&Exit> {
        self.ending()?.exit()
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        self.ended_run().map(|run| run.at)
    }

    /// How long the part has run, once it has ended. Without an exit record, the time counts until the end was noticed.
    pub fn runtime(&self) -> Option<Duration> {
        match self.exit() {
            Some(exit) => Some(exit.runtime),
            None if self.is_over() => Some(self.ended_at()?.since(self.start()?.at)),
            None => None,
        }
    }

    pub fn final_report(&self) -> Option<&FinalReport> {
        if let PartState::Reported { report, .. } = &self.state { Some(report) } else { None }
    }

    /// Why the part has failed. That is known once its final report has come.
    pub fn failure(&self) -> Option<&Failure> {
        if let PartState::Reported { failure, .. } = &self.state { failure.as_ref() } else { None }
    }

    pub(super) fn grant(&self) -> Option<&Grant> {
        match &self.state {
            PartState::Granted(grant) | PartState::Started(grant, _) => Some(grant),
            PartState::Ended { run, .. } | PartState::Reported { run, .. } => run.grant.as_ref(),
            PartState::Placed | PartState::Ready | PartState::HandedBack => None,
        }
    }

    fn ended_run(&self) -> Option<&EndedRun> {
        if let PartState::Ended { run, .. } | PartState::Reported { run, .. } = &self.state { Some(run) } else { None }
    }
}
