//! The database. One set of queries serves SQLite and PostgreSQL, and one conformance suite tests it on both. What is
//! particular to each, such as its schema, is in its own module.
//!
//! One server is active on a database. It holds a lock and raises an epoch as it opens it, and each commit checks that
//! epoch, so a server that has been replaced can change nothing.
//!
//! The first write opens a transaction, and [`Store::commit`] syncs all writes since, so concurrent requests share one
//! sync. No text that a request can hold makes a statement fail: NUL is replaced, and long keys are indexed by their
//! digest. An error is therefore the database's own and fails the whole transaction, which spares each request a
//! savepoint.

mod address;
mod content;
mod database;
mod events;
#[cfg(test)]
pub(crate) mod faulty;
mod job_record;
mod jobs;
mod list;
mod names;
mod old_names;
mod open;
mod open_outcome;
mod postgres;
mod prune;
mod records;
mod redaction;
mod released_node;
mod resumes;
mod sqlite;
mod submissions;
mod sweeps;
#[cfg(test)]
mod tests;
mod tracking;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

pub use address::Address;
use database::{Database, Row, Value};
pub(crate) use jobs::{DependencyStatus, JobEntry, JobScan};
pub(crate) use list::Filter;
pub use open_outcome::{OpenError, set_aside_command};
pub use postgres::PostgresUrl;
pub(crate) use prune::{JobDependency, Need};
pub(crate) use records::{CardFailure, NodeRecord, UsageRecord};
use redaction::RedactionCache;
pub use sqlite::DatabaseFile;
pub(crate) use sqlite::{LAST_COMMIT, put_in_place};
pub(crate) use submissions::Idempotency;
pub(crate) use sweeps::is_folded;
pub(crate) use tracking::{MetricCursor, Tracking};
use trainyard_content::hash_bytes;
use trainyard_model::spec::Spec;
use trainyard_model::sync::Revision;
use trainyard_model::{JobId, Warning};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot use the database: {0}")]
    Failed(String),
    #[error("the database holds a record that cannot be read: {0}")]
    Damaged(String),
    #[error("the database holds a job's record of format {0}, from a newer version of trainyard; upgrade this one")]
    NewerRecord(u32),
    #[error("the database is unreachable ({0})")]
    Unreachable(String),
    #[error("the database went away in the middle of a commit, so this may or may not have been saved ({0})")]
    InDoubt(String),
    #[error(
        "the database has come back without its last {0} changes, so nothing is done; put back a whole one, or restart \
         the server to go on without them, in which case jobs that have run may run again and revoked tokens work again"
    )]
    Behind(i64),
    #[error("another server has taken over the database")]
    Superseded,
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// The one row of the table `meta`, without the schema's version.
#[derive(Clone, Copy, Debug, Default)]
struct Counters {
    epoch: i64,
    commits: i64,
    last_job: u32,
    job_count: u32,
}

pub(crate) struct Store {
    database: Box<dyn Database>,
    /// The database's address without its password, for messages.
    name: String,
    in_transaction: Cell<bool>,
    /// A new connection has to take the lock again before it is used.
    is_locked: bool,
    committed: Counters,
    /// The counters as the open transaction will leave them.
    pending: Counters,
    /// The spec that was read last. The jobs of a sweep share one, which may be large.
    last_spec: RefCell<Option<(JobId, Arc<Spec>)>>,
    redaction: RedactionCache,
    /// What the user should know about how the database was opened.
    pub(crate) warning: Option<Warning>,
}

impl Store {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn revision(&self) -> Revision {
        Revision { epoch: self.committed.epoch, commit: self.committed.commits }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        self.database.is_disk_full()
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.database.is_remote()
    }

    /// Keeps the database's file unchanged until [`Store::thaw`], so that a backup can read it. Commits go on.
    pub(crate) fn freeze(&self) -> Result<()> {
        self.database.freeze()
    }

    pub(crate) fn thaw(&self) -> Result<()> {
        self.database.thaw()
    }

    /// Syncs what has been written since the last commit, and returns whether there was anything.
    pub(crate) fn commit(&mut self) -> Result<bool> {
        if !self.in_transaction.get() {
            return Ok(false);
        }
        self.pending.commits += 1;
        let Counters { epoch, commits, last_job, job_count } = self.pending;
        let sql = "UPDATE meta SET commits = ?2, last_job = ?3, job_count = ?4 WHERE epoch = ?1";
        if self.execute(sql, &[epoch.into(), commits.into(), last_job.into(), job_count.into()])? == 0 {
            return Err(Error::Superseded);
        }
        self.database.commit(self.pending)?;
        self.in_transaction.set(false);
        self.committed = self.pending;
        tracing::debug!(commit = commits, "committed");
        Ok(true)
    }

    pub(crate) fn roll_back(&mut self) {
        database::roll_back(&*self.database);
        self.in_transaction.set(false);
        self.pending = self.committed;
        self.last_spec.take();
        self.redaction.forget_redactor();
    }

    /// Returns the number of rows that the statement has changed. The first write opens the transaction.
    fn execute(&self, sql: &str, params: &[Value]) -> Result<u64> {
        if !self.in_transaction.replace(true) {
            self.database.begin()?;
        }
        self.database.execute(sql, params)
    }

    /// Like [`Store::execute`], for a statement whose number of changed rows does not matter.
    fn write(&self, sql: &str, params: &[Value]) -> Result<()> {
        self.execute(sql, params).map(drop)
    }

    fn row<T>(&self, sql: &str, params: &[Value], read: impl FnOnce(&Row) -> Result<T>) -> Result<Option<T>> {
        self.database.query(sql, params)?.first().map(read).transpose()
    }

    fn rows<T>(&self, sql: &str, params: &[Value], mut read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        self.database.query(sql, params)?.into_iter().map(|row| read(&row)).collect()
    }

    fn exists(&self, sql: &str, params: &[Value]) -> Result<bool> {
        Ok(!self.database.query(sql, params)?.is_empty())
    }
}

/// 128 bits of SHA-256.
fn digest(bytes: &[u8]) -> String {
    format!("{:.32}", hash_bytes(bytes))
}

fn json(value: &impl serde::Serialize) -> Result<Value> {
    Ok(serde_json::to_string(value)?.into())
}
