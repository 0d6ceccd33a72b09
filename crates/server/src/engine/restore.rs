//! Putting back a copy of the database, which knows nothing of what has happened since it was made.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

use trainyard_content::disk;
use trainyard_model::access::{Caller, Role};
use trainyard_model::job::{Ending, Event, StopReason};
use trainyard_model::{AttemptId, JobId, Limits, Timestamp, count};

use super::{Engine, Member};
use crate::api::OWN_NAME;
use crate::restoring::{Destination, RESTORE_NOTE};
use crate::store::{DatabaseFile, Entry, LAST_COMMIT, Store, put_in_place};
use crate::{Address, Error, OpenError, Setup};

pub struct Restored {
    /// They ran under the daemon's own agent, in a work folder that is not here.
    pub lost: Vec<(JobId, AttemptId)>,
    /// They were unfinished, and may have had further attempts since.
    pub held: Vec<JobId>,
}

/// Nobody else may be using `state_dir`.
pub fn restore(copy: &Path, database: &Path, state_dir: &Path, to: &Destination) -> Result<Restored, OpenError> {
    let (draft, now) = (database.with_added_extension("new"), SystemTime::now().into());
    let failed =
        |error: Error| OpenError::Unavailable { database: draft.display().to_string(), problem: error.to_string() };
    DatabaseFile::frozen(copy)?.copy_to(&draft)?;
    for outdated in [LAST_COMMIT, RESTORE_NOTE] {
        disk::remove(&state_dir.join(outdated)).map_err(|error| failed(Error::Storage(error.to_string())))?;
    }
    let setup = Setup {
        database: Address::Sqlite(draft.clone()),
        state_dir: state_dir.to_owned(),
        has_waited: false,
        own_node: None,
        limits: Limits::default(),
    };
    let engine = Engine::new(Store::open(&setup)?, &setup, now).map_err(Error::from);
    let restored = engine.and_then(|mut engine| engine.take_stock(to, now)).map_err(failed)?;
    put_in_place(&draft, database).map_err(|error| failed(Error::Storage(error.to_string())))?;
    Ok(restored)
}

impl Engine {
    /// Does what [`Destination::await_database`] has left to do, before any agent or client is heard.
    pub(crate) fn finish_restore(&mut self, state_dir: &Path, now: Timestamp) -> Result<(), Error> {
        let note = state_dir.join(RESTORE_NOTE);
        let failed = |error: io::Error| Error::Storage(format!("{}: {error}", note.display()));
        let destination = match std::fs::read(&note) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice::<Destination>(&bytes)?)).map_err(failed)?,
        };
        let Restored { lost, held } = self.take_stock(&destination, now)?;
        for (job, _) in lost {
            tracing::warn!("job {job} was running at the backup, and now counts as lost");
        }
        if !held.is_empty() {
            let jobs = count(held.len(), "job");
            tracing::warn!("{jobs} may have run since the backup, and will begin no attempt until `trainyard release`");
        }
        disk::remove(&note).and_then(|()| disk::sync_filesystem(state_dir)).map_err(failed)
    }

    fn unfinished_entries(&self) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        self.store.for_each_unfinished(|entry| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(entries)
    }

    fn take_stock(
        &mut self,
        Destination { work_ids, is_trial, original_runs }: &Destination,
        now: Timestamp,
    ) -> Result<Restored, Error> {
        let by = Caller::local(OWN_NAME.as_str(), Role::Admin);
        let is_gone = |node: &Member| node.record.run.is_none() && !work_ids.contains(&node.offer.work_id);
        let attempts = self.nodes.values().flat_map(|node| {
            self.work
                .on(&node.offer.name)
                .map(|(entry, it)| (entry.job.id, it.id, it.granted_at().is_some(), is_gone(node)))
        });
        let mut lost = Vec::new();
        for (job, id, is_granted, is_gone) in attempts.collect::<Vec<_>>() {
            if !is_granted {
                // It may have been granted since. An attempt that the server has never heard of is left running.
                self.apply(job, Event::Ended(id, Ending::Withdrawn), None, now)?;
                self.store.forget_ended_attempt(id)?;
            } else if is_gone {
                // An agent that was asked for it would kill its processes, which may be those of the original queue.
                let summary = "the queue was restored from a backup, which has no end of it".to_owned();
                self.apply(job, Event::Ended(id, Ending::Lost { summary }), None, now)?;
                self.apply(job, Event::Reported(id, Box::default()), Some(&by.act("restore", now)), now)?;
                lost.push((job, id));
            }
        }

        if *original_runs {
            let mut begun = self.unfinished_entries()?;
            begun.retain(|entry| entry.job.active_lead().is_none() && !entry.job.attempts().is_empty());
            let act = by.act("cancel, since its output folder is the original queue's", now);
            self.alter(begun, Some(&act), now, |entry| entry.job.apply(Event::StopRequested(StopReason::Cancel), now))?;
        }

        let unfinished = self.unfinished_entries()?;
        let act = by.act("hold, at a restore", now);
        let changes = self.alter(unfinished, Some(&act), now, |entry| entry.job.apply(Event::HeldAfterRestore, now))?;
        if *is_trial {
            // It would end the original's runs in MLflow, and tell its channels that running jobs are lost.
            self.store.close_all_tracking()?;
            self.store.forget_channels_but(&[])?;
        }
        self.schedule_and_commit(now)?;
        let held = changes.into_iter().filter(|it| it.changed).map(|it| it.id).collect();
        Ok(Restored { lost, held })
    }
}
