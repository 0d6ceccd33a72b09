//! The latest events, and how far each notification channel has come in them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use trainyard_model::event::Burst;

use super::{Result, Store, json};

/// The events of so many commits are kept, and of some more until the next trim.
const COMMITS_KEPT: u32 = 50_000;
const TRIM_EVERY: i64 = 1024;
/// So many commits are read at once, or as many as have so many events. A change of many jobs is a large commit.
const PAGE: u32 = 500;
const EVENTS_AT_ONCE: u32 = 10_000;

impl Store {
    pub(crate) fn last_event(&self) -> Result<u64> {
        Ok(self.row("SELECT id FROM events ORDER BY id DESC LIMIT 1", &[], |row| row.number(0))?.unwrap_or(0))
    }

    pub(crate) fn insert_events(&self, bursts: &[Burst]) -> Result<()> {
        let Some(last) = bursts.last() else { return Ok(()) };
        self.execute("INSERT INTO events VALUES (?1, ?2)", &[last.last_id().cast_signed().into(), json(&bursts)?])?;
        if self.pending.commits % TRIM_EVERY == 0 { self.trim_events(COMMITS_KEPT) } else { Ok(()) }
    }

    pub(super) fn trim_events(&self, kept: u32) -> Result<()> {
        let sql = "DELETE FROM events WHERE id <= (SELECT id FROM events ORDER BY id DESC LIMIT 1 OFFSET ?1)";
        self.execute(sql, &[kept.into()]).map(drop)
    }

    /// The next ones that are still kept.
    pub(crate) fn events_after(&self, id: u64) -> Result<Vec<Burst>> {
        let sql = "SELECT record FROM events
            WHERE id > ?1 AND id <= (SELECT min(id) FROM events WHERE id > ?1) + ?3 ORDER BY id LIMIT ?2";
        let params = [id.cast_signed().into(), PAGE.into(), EVENTS_AT_ONCE.into()];
        let commits = self.rows(sql, &params, |row| row.json::<Vec<Burst>>(0))?;
        Ok(commits.iter().flatten().filter_map(|burst| burst.after(id)).take(EVENTS_AT_ONCE as usize).collect())
    }

    pub(crate) fn channel<T: DeserializeOwned>(&self, digest: &str) -> Result<Option<T>> {
        self.row("SELECT record FROM channels WHERE digest = ?1", &[digest.into()], |row| row.json(0))
    }

    pub(crate) fn save_channel(&self, digest: &str, record: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO channels VALUES (?1, ?2) ON CONFLICT (digest) DO UPDATE SET record = ?2";
        self.execute(sql, &[digest.into(), json(record)?]).map(drop)
    }

    /// One that comes back should not tell of all that has happened meanwhile.
    pub(crate) fn forget_channels_but(&self, kept: &[String]) -> Result<()> {
        let all = self.rows("SELECT digest FROM channels", &[], |row| Ok(row.text(0)?.to_owned()))?;
        let forget =
            |digest: String| self.execute("DELETE FROM channels WHERE digest = ?1", &[digest.into()]).map(drop);
        all.into_iter().filter(|digest| !kept.contains(digest)).try_for_each(forget)
    }
}
