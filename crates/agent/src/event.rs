//! What the agent's threads and tasks tell its loop.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use trainyard_model::reading::{AttemptReading, FinalReport};
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, GpuUuid, WaitReason};
use trainyard_supervisor::Notice;
use trainyard_supervisor::lease::Access;

use crate::executor::ExecutorEvent;
use crate::gpus::GpuProbe;
use crate::host::launcher::SupervisorChild;

pub(crate) enum AgentEvent {
    Notice(AttemptId, Notice),
    /// Whatever was watching this attempt has ended, so the attempt has to be observed again.
    WatchEnded(AttemptId),
    /// The attempt's supervisor has finished with it, and would take another.
    SupervisorIdle(AttemptId, Box<SupervisorChild>),
    /// The attempt's supervisor died, and now its other processes are gone too. The text says why it is lost.
    Lost(AttemptId, &'static str),
    Executor(ExecutorEvent),
    LogRead(AttemptId, Arc<AttemptReading>),
    FinalReportReady(AttemptId, Box<FinalReport>),
    GpusProbed(GpuProbe),
    /// Another queue has let go of a card's host-wide lock.
    GpuUnlocked(GpuUuid, Access),
    FetchProgress(AttemptId, WaitReason),
    Fetched(Box<Assignment>),
    /// The node may take work again after a failure to start some.
    PauseEnded,
    DiskCheckDue,
}

#[derive(Clone)]
pub(crate) struct Events(mpsc::UnboundedSender<AgentEvent>);

impl Events {
    pub(crate) fn channel() -> (Self, mpsc::UnboundedReceiver<AgentEvent>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub(crate) fn send(&self, event: AgentEvent) {
        // This fails only when the agent has ended, and the next one learns everything from the folders.
        let _ = self.0.send(event);
    }

    pub(crate) fn send_after(&self, pause: Duration, event: AgentEvent) {
        let events = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(pause).await;
            events.send(event);
        });
    }
}
