//! Attempts under supervisors on the agent's own host. A supervisor's lock on its folder says that it is alive, and a
//! TERM to the process that the folder names stops it.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use trainyard_model::job::{Ending, NewTimeLimit};
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, Signal};
use trainyard_supervisor::process::ProcessIdentity;
use trainyard_supervisor::{FolderState, Preparing, StartRecord};

use super::{Adoption, LiveAttempt, RunHistory};
use crate::error::RETRY_PAUSE;
use crate::host::{AgentHost, StartError, WatchUntil};

/// How long a supervisor that is not our child may take between two steps of its claim.
const CLAIM_STEP_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Supervisors {
    /// The supervisor of each attempt, until it has been told to stop.
    unsignalled: BTreeMap<AttemptId, ProcessIdentity>,
}

impl Supervisors {
    pub(super) fn adopt(host: &dyn AgentHost, attempt: &mut LiveAttempt) -> Adoption {
        attempt.history = match host.inspect(attempt.id()) {
            Ok(Some(FolderState::Unclaimed)) => return Adoption::Unclaimed,
            Ok(Some(FolderState::Preparing(_))) => RunHistory::Launched,
            _ => RunHistory::MayHaveRun,
        };
        // The last agent may have died between writing a grant and waking the supervisor, so this one asks again.
        attempt.is_granted = false;
        Adoption::Adopted
    }

    pub(super) fn launch(
        host: &mut dyn AgentHost,
        attempt: &mut LiveAttempt,
        assignment: &Assignment,
    ) -> Result<(), StartError> {
        host.create_folder(assignment)?;
        host.launch_supervisor(assignment.id)?;
        attempt.history = RunHistory::Launched;
        attempt.is_watched = true;
        Ok(())
    }

    /// Returns whether the folder has the grant now.
    pub(super) fn grant(&self, host: &mut dyn AgentHost, assignment: &mut Assignment, can_start: bool) -> bool {
        // A grant that an earlier agent has written stands, since the job may be starting by now.
        let mut is_written = host.assignment(assignment.id).is_some_and(|written| written.is_granted);
        if !is_written && can_start {
            match host.write_grant(assignment) {
                Ok(()) => is_written = true,
                Err(error) => tracing::debug!("cannot write the grant: {error}"),
            }
        }
        if let Some(supervisor) = self.unsignalled.get(&assignment.id) {
            host.signal(supervisor, Signal::USR1);
        }
        is_written
    }

    /// An attempt that is lost does not end until its survivors are gone, so it keeps its cards until then.
    pub(super) fn observe(&mut self, host: &mut dyn AgentHost, attempt: &mut LiveAttempt) -> io::Result<()> {
        let until = match host.inspect(attempt.id())? {
            None if attempt.history == RunHistory::Fresh => {
                attempt.report.ending = Some(Ending::Withdrawn);
                return Ok(());
            }
            None => WatchUntil::SurvivorsKilled(None),
            Some(FolderState::Ended(start_record, ending)) => {
                self.note_start(attempt, start_record.as_ref());
                attempt.report.ending = Some(ending);
                return Ok(());
            }
            Some(FolderState::Preparing(Preparing { supervisor, preparation, commit })) => {
                attempt.report.commit = commit;
                attempt.report.preparation = if attempt.is_granted { None } else { Some(preparation) };
                self.unsignalled.insert(attempt.id(), supervisor);
                // A supervisor that is not our child sends no notices.
                WatchUntil::Elapsed(RETRY_PAUSE)
            }
            Some(FolderState::Supervised(Some(start_record))) => {
                self.note_start(attempt, Some(&start_record));
                WatchUntil::SupervisorGone
            }
            Some(FolderState::Abandoned(start_record)) => {
                self.note_start(attempt, start_record.as_ref());
                WatchUntil::SurvivorsKilled(start_record.map(Box::new))
            }
            Some(FolderState::Unclaimed) if attempt.history == RunHistory::MayHaveRun => {
                WatchUntil::SurvivorsKilled(None)
            }
            // Its supervisor is on its way to the start marker.
            Some(FolderState::Unclaimed) if attempt.is_watched && !attempt.report.stop_ordered => return Ok(()),
            Some(FolderState::Unclaimed) if host.withdraw(attempt.id())? => {
                attempt.report.ending = Some(Ending::Withdrawn);
                return Ok(());
            }
            // A supervisor has the folder, and has yet to say what it is doing.
            Some(FolderState::Unclaimed | FolderState::Supervised(None)) => WatchUntil::Elapsed(CLAIM_STEP_PAUSE),
        };
        attempt.watch(host, until)
    }

    fn note_start(&mut self, attempt: &mut LiveAttempt, start_record: Option<&StartRecord>) {
        attempt.history = RunHistory::MayHaveRun;
        attempt.report.preparation = None;
        if let Some(start_record) = start_record
            && attempt.report.start.is_none()
        {
            attempt.report.start = Some(start_record.start.clone());
            attempt.report.supervisor_pid = Some(start_record.supervisor.pid);
            self.unsignalled.insert(attempt.id(), start_record.supervisor.clone());
        }
    }

    pub(super) fn stop(&mut self, host: &mut dyn AgentHost, id: AttemptId) {
        if let Some(supervisor) = self.unsignalled.remove(&id) {
            tracing::debug!(pid = supervisor.pid, "telling the supervisor to stop");
            host.signal(&supervisor, Signal::TERM);
        }
    }

    pub(super) fn set_time_limit(
        &self,
        host: &mut dyn AgentHost,
        id: AttemptId,
        limit: NewTimeLimit,
    ) -> io::Result<()> {
        host.write_time_limit(id, limit)?;
        if let Some(supervisor) = self.unsignalled.get(&id) {
            host.signal(supervisor, Signal::USR2);
        }
        Ok(())
    }

    pub(super) fn forget(&mut self, id: AttemptId) {
        self.unsignalled.remove(&id);
    }
}
