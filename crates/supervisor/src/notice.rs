//! What a supervisor tells the agent that started it, as lines of JSON on a socket.
//!
//! Notices only make the agent look sooner: the folder is the authority on an attempt's start and end. An agent that has
//! adopted a supervisor gets none, and learns of a time limit or a full disk only at the end.

use std::fs::File;
use std::io;

use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};
use trainyard_model::{GpuUuid, WaitReason};

use crate::linux::lease::Access;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// A problem that may pass is in the way, so the supervisor has left the start marker alone and exits.
    Declined(DeclineReason),
    /// The state of the preparation in the folder has changed.
    Preparing,
    Started,
    /// A step is taking long, for this reason. `None` says that it is over.
    SlowStep(Option<WaitReason>),
    /// The job is being stopped, or its main process has exited and left others behind.
    WindingDown,
    /// Output is being dropped because the disk is full, or no longer is.
    DroppingOutput(bool),
    Ended,
    /// The supervisor has finished with its attempt, and would take another.
    Idle,
}

/// Why a supervisor cannot start its attempt, through no fault of the job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeclineReason {
    /// The card's host-wide lock cannot be taken, for the given reason.
    Gpu(GpuUuid, Access, String),
    Node(String),
}

/// For `map_err`: blames an error on the node, as "cannot ACTION: ERROR".
pub(crate) fn node_cannot(action: &'static str) -> impl Fn(io::Error) -> DeclineReason {
    move |error| DeclineReason::Node(format!("cannot {action}: {error}"))
}

/// The socket to the agent, which may have gone away.
pub(crate) struct AgentSocket(Option<File>);

impl AgentSocket {
    /// For a supervisor that no agent has started.
    pub(crate) const ABSENT: Self = Self(None);

    pub(crate) fn new(socket: File) -> Self {
        Self(Some(socket))
    }

    /// Returns whether the notice has been sent. It never blocks, since an agent that does not read must not hold up a job.
    pub(crate) fn send(&self, notice: &Notice) -> bool {
        let Some(socket) = &self.0 else { return false };
        let Ok(line) = serde_json::to_string(notice) else { return false };
        rustix::net::send(socket, (line + "\n").as_bytes(), SendFlags::DONTWAIT).is_ok()
    }
}
