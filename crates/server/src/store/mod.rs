//! The database. Queries keep to SQL that any database takes; what is particular to SQLite is in [`sqlite`].

mod jobs;
mod list;
mod sqlite;
mod watermark;

use std::path::{Path, PathBuf};

pub(crate) use jobs::{Entry, Idempotency};
pub(crate) use list::Filter;
use rusqlite::{Connection, OptionalExtension, Params, Row};
pub use sqlite::OpenError;
use trainyard_model::Remark;
use trainyard_model::sync::Revision;
use watermark::Watermarks;

#[derive(Clone, Debug)]
pub struct Location {
    pub database: PathBuf,
    /// Where the server notes how far the database had come, to notice if it loses its end.
    pub state_dir: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot use the database: {0}")]
    Sql(#[from] rusqlite::Error),
    #[error("the database holds a record that cannot be read: {0}")]
    Record(#[from] serde_json::Error),
    #[error("another server has taken over the database")]
    Superseded,
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// The one row of `meta`, less its version.
#[derive(Clone, Copy, Debug)]
struct Counters {
    epoch: i64,
    commits: i64,
    last_job: u32,
    job_count: u32,
}

pub(crate) struct Store {
    connection: Connection,
    _wal_room: sqlite::WalRoom,
    path: PathBuf,
    watermarks: Watermarks,
    committed: Counters,
    pending: Counters,
    /// What the user should know of how it was opened.
    pub(crate) warning: Option<Remark>,
}

impl Store {
    pub(crate) fn open(location: &Location) -> Result<Self, OpenError> {
        let watermarks = Watermarks::open(&location.state_dir).map_err(|error| OpenError::io(location, &error))?;
        let (connection, counters, warning) = sqlite::open(location, &watermarks)?;
        watermarks.raise(counters);
        Ok(Self {
            connection,
            _wal_room: sqlite::WalRoom::keep(&location.database),
            path: location.database.clone(),
            watermarks,
            committed: counters,
            pending: counters,
            warning,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn revision(&self) -> Revision {
        Revision { epoch: self.committed.epoch, commit: self.committed.commits }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        sqlite::is_disk_full(&self.path)
    }

    /// Syncs what has been written since the last commit, and says whether there was anything.
    pub(crate) fn commit(&mut self) -> Result<bool> {
        if self.connection.is_autocommit() {
            return Ok(false);
        }
        self.pending.commits += 1;
        let Counters { epoch, commits, last_job, job_count } = self.pending;
        let sql = "UPDATE meta SET commits = ?2, last_job = ?3, job_count = ?4 WHERE epoch = ?1";
        if self.execute(sql, (epoch, commits, last_job, job_count))? == 0 {
            return Err(Error::Superseded);
        }
        self.connection.prepare_cached("COMMIT")?.execute([])?;
        self.committed = self.pending;
        self.watermarks.raise(self.committed);
        Ok(true)
    }

    pub(crate) fn roll_back(&mut self) {
        // After some errors the database has rolled back by itself.
        let _ = self.connection.execute_batch("ROLLBACK");
        self.pending = self.committed;
    }

    /// The first write opens the transaction.
    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        if self.connection.is_autocommit() {
            self.connection.prepare_cached(sqlite::BEGIN)?.execute([])?;
        }
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    fn row<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row<'_>) -> Result<T>) -> Result<Option<T>> {
        self.connection.prepare_cached(sql)?.query_row(params, |row| Ok(read(row))).optional()?.transpose()
    }

    fn rows<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }
}

fn from_json<T: serde::de::DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    Ok(serde_json::from_str(&row.get::<_, String>(column)?)?)
}

#[cfg(test)]
mod tests;
