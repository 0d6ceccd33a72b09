//! The latest events, and how far each notification channel has come in them.
//!
//! Each commit has one row, in which a run of equal events for the jobs of a sweep is one entry.

use serde::Serialize;
use serde::de::DeserializeOwned;
use trainyard_model::event::EventRun;

use super::{Result, Store, json};

/// A trim leaves the events of this many commits.
const COMMITS_KEPT: u32 = 50_000;
const COMMITS_PER_TRIM: i64 = 1024;
/// One read is limited both in commits and in events, since a single commit may change a whole sweep.
const MAX_COMMITS_READ: u32 = 500;
const MAX_EVENTS_READ: u32 = 10_000;

impl Store {
    pub(crate) fn last_event(&self) -> Result<u64> {
        Ok(self.row("SELECT id FROM events ORDER BY id DESC LIMIT 1", &[], |row| row.number(0))?.unwrap_or(0))
    }

    pub(crate) fn insert_events(&self, event_runs: &[EventRun]) -> Result<()> {
        let Some(last) = event_runs.last() else { return Ok(()) };
        self.write("INSERT INTO events VALUES (?1, ?2)", &[last.last_id().cast_signed().into(), json(&event_runs)?])?;
        if self.pending.commits % COMMITS_PER_TRIM == 0 { self.trim_events(COMMITS_KEPT) } else { Ok(()) }
    }

    pub(super) fn trim_events(&self, commits_kept: u32) -> Result<()> {
        let sql = "DELETE FROM events WHERE id <= (SELECT id FROM events ORDER BY id DESC LIMIT 1 OFFSET ?1)";
        self.write(sql, &[commits_kept.into()])
    }

    /// The next events after `id`, of those that have not been trimmed.
    pub(crate) fn events_after(&self, id: u64) -> Result<Vec<EventRun>> {
        let sql = "SELECT record FROM events
            WHERE id > ?1 AND id <= (SELECT min(id) FROM events WHERE id > ?1) + ?3 ORDER BY id LIMIT ?2";
        let params = [id.cast_signed().into(), MAX_COMMITS_READ.into(), MAX_EVENTS_READ.into()];
        let commits = self.rows(sql, &params, |row| row.json::<Vec<EventRun>>(0))?;
        Ok(commits
            .iter()
            .flatten()
            .filter_map(|event_run| event_run.after(id))
            .take(MAX_EVENTS_READ as usize)
            .collect())
    }

    pub(crate) fn channel<T: DeserializeOwned>(&self, digest: &str) -> Result<Option<T>> {
        self.row("SELECT record FROM channels WHERE digest = ?1", &[digest.into()], |row| row.json(0))
    }

    pub(crate) fn save_channel(&self, digest: &str, record: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO channels VALUES (?1, ?2) ON CONFLICT (digest) DO UPDATE SET record = ?2";
        self.write(sql, &[digest.into(), json(record)?])
    }

    /// Forgets all other channels, so that one that is configured again does not send all that has happened meanwhile.
    pub(crate) fn forget_channels_but(&self, kept: &[String]) -> Result<()> {
        let all = self.rows("SELECT digest FROM channels", &[], |row| Ok(row.text(0)?.to_owned()))?;
        for digest in all.into_iter().filter(|digest| !kept.contains(digest)) {
            self.write("DELETE FROM channels WHERE digest = ?1", &[digest.into()])?;
        }
        Ok(())
    }
}
