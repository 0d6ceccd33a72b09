//! What the queries need of a database. They keep to BIGINT and TEXT, and write their parameters `?1`, `?2`.

use trainyard_model::JobId;

use super::{Counters, Error, Result};

pub(super) trait Database: std::any::Any {
    /// Returns the number of rows that the statement has changed.
    fn execute(&self, sql: &str, params: &[Value]) -> Result<u64>;

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>>;

    /// Runs several statements that have no parameters.
    fn script(&self, sql: &str) -> Result<()>;

    fn begin(&self) -> Result<()>;

    /// Returns once the transaction, which brings the database to `counters`, is on disk.
    fn commit(&self, counters: Counters) -> Result<()>;

    /// The numbered SQL files. The schema's version is how many of them have been applied, and a released one never
    /// changes.
    fn migrations(&self) -> &'static [&'static str];

    /// Whether the disk is so full that new jobs must be refused, to leave room for the results of those that run.
    fn is_disk_full(&self) -> bool;

    /// Gives the room of deleted rows back to the disk. No transaction is open.
    fn compact(&self) -> Result<()>;

    /// Brings the database's file, if it has one, up to date, and leaves it unchanged until `thaw`. Commits go on.
    fn freeze(&self) -> Result<()> {
        Ok(())
    }

    fn thaw(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the database is reached over a connection, which can break and come back.
    fn is_remote(&self) -> bool;

    /// Connects again if the connection is gone. Returns whether it did, in which case [`lock`](Self::lock) is due.
    fn reconnect(&mut self) -> Result<bool>;

    /// Tries to take the lock that keeps other servers out for as long as the connection lasts.
    fn lock(&self) -> Result<bool>;
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Integer(i64),
    Text(Option<String>),
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Integer(number.into())
    }
}

impl From<Option<String>> for Value {
    fn from(text: Option<String>) -> Self {
        // PostgreSQL's text cannot hold a NUL. Nothing that is stored has one, but a search may.
        Self::Text(text.map(|text| if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text }))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Some(text).into()
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

pub(super) struct Row(pub(super) Vec<Value>);

impl Row {
    pub(super) fn number<N: TryFrom<i64>>(&self, column: usize) -> Result<N> {
        match self.0.get(column) {
            Some(&Value::Integer(number)) if let Ok(number) = N::try_from(number) => Ok(number),
            _ => Err(Error::Damaged(format!("column {column} holds no number that fits"))),
        }
    }

    pub(super) fn job_id(&self, column: usize) -> Result<JobId> {
        self.number(column).map(JobId)
    }

    pub(super) fn text(&self, column: usize) -> Result<&str> {
        match self.0.get(column) {
            Some(Value::Text(Some(text))) => Ok(text),
            _ => Err(Error::Damaged(format!("column {column} holds no text"))),
        }
    }

    pub(super) fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T> {
        Ok(serde_json::from_str(self.text(column)?)?)
    }
}

/// Applies the migrations that a schema of version `from` lacks, in one transaction.
pub(super) fn migrate(database: &dyn Database, from: usize, migrations: &[&str]) -> Result<()> {
    if from >= migrations.len() {
        return Ok(());
    }
    tracing::debug!(from, to = migrations.len(), "migrating the schema");
    let mut steps = Vec::new();
    for (version, migration) in (1..).zip(migrations).skip(from) {
        steps.push(format!("{migration}; UPDATE meta SET version = {version};"));
    }
    let result = database.script(&format!("BEGIN; {} COMMIT", steps.concat()));
    if result.is_err() {
        roll_back(database);
    }
    result
}

pub(super) fn roll_back(database: &dyn Database) {
    // After some errors the database has rolled back by itself, or is gone.
    if let Err(error) = database.script("ROLLBACK") {
        tracing::debug!(%error, "the rollback has failed");
    }
}
