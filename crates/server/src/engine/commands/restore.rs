//! Making a restored database safe to go on with. It knows nothing of what has happened since the backup, so any of
//! its unfinished jobs may have run already.

use serde::{Deserialize, Serialize};
use trainyard_model::access::Caller;
use trainyard_model::job::{Ending, JobEvent, StopReason};
use trainyard_model::{AttemptId, JobId, Timestamp};

use crate::Error;
use crate::engine::Engine;
use crate::store::{JobEntry, Store};

/// What `restore` knows of the place to which it has brought a backup.
#[derive(Serialize, Deserialize)]
pub struct Destination {
    /// The ids of the work folders that go with the state folder.
    pub work_ids: Vec<String>,
    /// The original queue still exists, so the copy must not speak for its jobs.
    pub is_trial: bool,
    /// The original queue is even running, so the copy must not go on in the output folders of its jobs.
    pub original_runs: bool,
}

pub struct Restored {
    /// The attempts that ran under the daemon's own agent, in a work folder that is not here.
    pub lost: Vec<(JobId, AttemptId)>,
    /// The jobs that were unfinished, and may have had further attempts since.
    pub held: Vec<JobId>,
}

impl Engine {
    /// Holds all unfinished jobs, and commits. This must come before any agent or client is heard.
    pub(crate) fn recover_from_backup(
        &mut self,
        destination: &Destination,
        by: &Caller,
        now: Timestamp,
    ) -> Result<Restored, Error> {
        let lost = self.end_unrecoverable_attempts(destination, by, now)?;
        if destination.original_runs {
            let mut between_attempts = unfinished_jobs(&self.store)?;
            between_attempts.retain(|entry| entry.job.active_lead().is_none() && !entry.job.attempts().is_empty());
            let act = by.act("cancel, since its output folder is the original queue's", now);
            self.update_jobs(between_attempts, Some(&act), now, |entry| {
                entry.job.apply(JobEvent::StopRequested(StopReason::Cancel), now)
            })?;
        }

        let unfinished = unfinished_jobs(&self.store)?;
        let act = by.act("hold, at a restore", now);
        let outcomes =
            self.update_jobs(unfinished, Some(&act), now, |entry| entry.job.apply(JobEvent::HeldAfterRestore, now))?;
        if destination.is_trial {
            // The copy would end the original's runs in MLflow, and tell its channels that running jobs are lost.
            self.store.close_all_tracking()?;
            self.store.forget_channels_but(&[])?;
        }
        self.schedule_and_commit(now)?;
        let held = outcomes.into_iter().filter(|job| job.changed).map(|job| job.id).collect();
        Ok(Restored { lost, held })
    }

    /// Withdraws the attempts that were preparing, and gives up those whose work folder is gone. Returns the latter.
    fn end_unrecoverable_attempts(
        &mut self,
        destination: &Destination,
        by: &Caller,
        now: Timestamp,
    ) -> Result<Vec<(JobId, AttemptId)>, Error> {
        let mut preparing = Vec::new();
        let mut lost = Vec::new();
        for node in self.nodes.all() {
            let is_gone = !node.is_remote() && !destination.work_ids.contains(&node.offer().work_id);
            for (entry, attempt) in self.jobs.on_node(node.name()) {
                if attempt.granted_at().is_none() {
                    preparing.push((entry.job.id, attempt.id));
                } else if is_gone {
                    lost.push((entry.job.id, attempt.id));
                }
            }
        }
        for (job, attempt) in preparing {
            // The attempt may have been granted since. It is forgotten, because an unknown attempt is left running.
            self.apply(job, JobEvent::Ended(attempt, Ending::Withdrawn), None, now)?;
            self.store.forget_ended_attempt(attempt)?;
        }
        for &(job, attempt) in &lost {
            // An agent that was asked for it would kill its processes, which may be those of the original queue.
            let summary = "the queue was restored from a backup, which has no end of it".to_owned();
            self.apply(job, JobEvent::Ended(attempt, Ending::Lost { summary }), None, now)?;
            self.apply(job, JobEvent::Reported(attempt, Box::default()), Some(&by.act("restore", now)), now)?;
        }
        Ok(lost)
    }
}

fn unfinished_jobs(store: &Store) -> Result<Vec<JobEntry>, Error> {
    let mut entries = Vec::new();
    store.for_each_unfinished(|entry| {
        entries.push(entry);
        Ok(())
    })?;
    Ok(entries)
}
