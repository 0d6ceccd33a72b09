//! What the queries need of a database. They keep to BIGINT and TEXT, and write their parameters `?1`, `?2`.

use super::{Counters, Error, Result};

pub(super) trait Database: std::any::Any {
    /// Gives the number of rows that it changed.
    fn execute(&self, sql: &str, params: &[Value]) -> Result<u64>;

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>>;

    /// Statements without parameters.
    fn script(&self, sql: &str) -> Result<()>;

    fn begin(&self) -> Result<()>;

    /// Returns once the transaction, which brings the database to `counters`, is on disk.
    fn commit(&self, counters: Counters) -> Result<()>;

    /// The schema's version is the number of these that have been applied. Released ones never change.
    fn migrations(&self) -> &'static [&'static str];

    /// Whether the room that is left must be kept for the jobs that there are.
    fn is_disk_full(&self) -> bool;

    /// Gives the room of deleted rows back to the disk. No transaction is open.
    fn compact(&self) -> Result<()>;

    /// Brings its file up to date, if it has one, and leaves that unchanged until it is thawed. Commits go on.
    fn freeze(&self) -> Result<()> {
        Ok(())
    }

    fn thaw(&self) -> Result<()> {
        Ok(())
    }

    /// Whether it can go away and come back.
    fn is_remote(&self) -> bool;

    /// Makes sure of the connection. Says whether it is a new one, which has yet to [`lock`](Self::lock).
    fn reconnect(&mut self) -> Result<bool>;

    /// Keeps other servers out for as long as the connection lasts, unless one of them is doing just that.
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
            Some(&Value::Integer(number)) => N::try_from(number).ok(),
            _ => None,
        }
        .ok_or_else(|| Error::Damaged(format!("column {column} holds no number that fits")))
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

/// All of the missing steps, or none.
pub(super) fn migrate(database: &dyn Database, from: usize, migrations: &[&str]) -> Result<()> {
    let steps = migrations.iter().enumerate().skip(from);
    let script: Vec<_> = steps.map(|(at, step)| format!("{step}; UPDATE meta SET version = {};", at + 1)).collect();
    if script.is_empty() {
        return Ok(());
    }
    database.script(&format!("BEGIN; {} COMMIT", script.concat())).inspect_err(|_| drop(database.script("ROLLBACK")))
}
