//! Putting back a copy of the database, which knows nothing of what has happened since it was made.

use std::path::Path;
use std::time::SystemTime;

use trainyard_model::access::{Caller, Role};
use trainyard_model::job::{Ending, Event};
use trainyard_model::{AttemptId, JobId, Limits, Timestamp};

use super::{Engine, Member};
use crate::api::OWN_NAME;
use crate::store::{DatabaseFile, LAST_COMMIT, Store, put_in_place};
use crate::{Address, Error, OpenError, Setup};

pub struct Restored {
    /// They ran under the daemon's own agent, in a work folder that is not here.
    pub lost: Vec<(JobId, AttemptId)>,
    /// They were unfinished, and may have had further attempts since.
    pub held: Vec<JobId>,
}

/// `work_ids` are those of the work folders that go with `state_dir`. Nobody else may be using that.
pub fn restore(copy: &Path, database: &Path, state_dir: &Path, work_ids: &[String]) -> Result<Restored, OpenError> {
    let (draft, now) = (database.with_added_extension("new"), SystemTime::now().into());
    let failed =
        |error: Error| OpenError::Unavailable { database: draft.display().to_string(), problem: error.to_string() };
    DatabaseFile::frozen(copy)?.copy_to(&draft)?;
    let _ = std::fs::remove_file(state_dir.join(LAST_COMMIT));
    let setup = Setup {
        database: Address::Sqlite(draft.clone()),
        state_dir: state_dir.to_owned(),
        has_waited: false,
        own_node: None,
        limits: Limits::default(),
    };
    let engine = Engine::new(Store::open(&setup)?, &setup, now).map_err(Error::from);
    let restored = engine.and_then(|engine| engine.take_stock(work_ids, now)).map_err(failed)?;
    put_in_place(&draft, database).map_err(|error| failed(Error::Storage(error.to_string())))?;
    Ok(restored)
}

impl Engine {
    fn take_stock(mut self, work_ids: &[String], now: Timestamp) -> Result<Restored, Error> {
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
                self.apply(job, Event::Accounted(id, Box::default()), Some(&by.act("restore", now)), now)?;
                lost.push((job, id));
            }
        }

        let mut unfinished = Vec::new();
        self.store.for_each_unfinished(|entry| {
            unfinished.push(entry);
            Ok(())
        })?;
        let act = by.act("hold, at a restore", now);
        let changes = self.alter(unfinished, Some(&act), now, |entry| entry.job.apply(Event::HeldInDoubt, now))?;
        self.schedule_and_commit(now)?;
        let held = changes.into_iter().filter(|it| it.changed).map(|it| it.id).collect();
        Ok(Restored { lost, held })
    }
}
