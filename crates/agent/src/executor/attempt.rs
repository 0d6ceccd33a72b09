//! What the reconciler and an executor both know of one attempt.

use std::io;

use trainyard_model::job::NewTimeLimit;
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, JobId, Size};

use crate::host::{AgentHost, WatchUntil, Workspace};

/// An attempt that the node has taken on and the server has not yet settled.
pub struct LiveAttempt {
    pub(crate) report: AttemptReport,
    /// This is unknown for an attempt whose assignment the agent has neither been sent nor found.
    pub(crate) job: Option<JobId>,
    /// The attempt's share of each of its cards, unless it has the whole.
    pub(crate) vram: Option<Size>,
    pub(crate) workspace: Option<Workspace>,
    pub(crate) is_granted: bool,
    /// What the attempt needs from the server is on its way, and the executor does not have it yet.
    pub(crate) is_fetching: bool,
    /// Something is waiting on the attempt's behalf, and will send an event.
    pub(crate) is_watched: bool,
    /// The report's new time limit, until the executor has it.
    pub(crate) unsent_time_limit: Option<NewTimeLimit>,
    pub(crate) history: RunHistory,
    pub(crate) reader: ReaderState,
}

/// What is known of an attempt beyond its folder. This decides between handing it back and calling it lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunHistory {
    /// The server has seen no start, within this boot.
    Fresh,
    /// A supervisor was given the folder, so only an intact folder can show that nothing ran.
    Launched,
    MayHaveRun,
}

#[derive(PartialEq, Eq)]
pub(crate) enum ReaderState {
    NotStarted,
    Following,
    Finishing,
}

impl LiveAttempt {
    pub(crate) fn new(id: AttemptId) -> Self {
        Self {
            report: AttemptReport::new(id),
            job: None,
            vram: None,
            workspace: None,
            is_granted: false,
            is_fetching: false,
            is_watched: false,
            unsent_time_limit: None,
            history: RunHistory::Fresh,
            reader: ReaderState::NotStarted,
        }
    }

    pub(crate) fn id(&self) -> AttemptId {
        self.report.id
    }

    pub(crate) fn is_live(&self) -> bool {
        self.report.ending.is_none()
    }

    pub(crate) fn span(&self) -> tracing::Span {
        tracing::debug_span!("attempt", job = self.job.map(|job| job.0), attempt = %self.id())
    }

    pub(crate) fn set_assignment(&mut self, assignment: &Assignment) {
        self.job = Some(assignment.job);
        self.vram = assignment.spec.vram;
        self.report.gpus = assignment.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        let has_workspace = assignment.spec.needs_staging() || assignment.spec.provenance.record.is_some();
        self.workspace = has_workspace.then(|| Workspace {
            owner: assignment.owner.clone(),
            output_dir: assignment.output_dir.clone(),
            is_new: assignment.has_new_folder,
        });
        self.is_granted = assignment.is_granted;
        if assignment.is_granted {
            self.report.preparation = None;
        }
    }

    /// Does nothing if a watch is running already, since the end of that brings another observation.
    pub(crate) fn watch(&mut self, host: &mut dyn AgentHost, until: WatchUntil) -> io::Result<()> {
        if !self.is_watched {
            host.watch(self.id(), until)?;
            self.is_watched = true;
        }
        Ok(())
    }
}
