//! PostgreSQL. It is driven on the store's own thread, with a deadline on every exchange: one that has hung must look
//! like one that is down.
//!
//! The server's lock is an advisory one, and ends with the connection. While the connection is gone, the server's memory
//! may be ahead of the database, so nothing is done or shown. On a new connection the server takes the lock again, exits
//! if the epoch has moved on, and reads its live work anew.

mod checks;
mod error_text;
mod params;
mod passfile;
mod url;

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use error_text::describe;
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
pub use url::PostgresUrl;

use super::database::{Database, Row, Value};
use super::open_outcome::OpenedDatabase;
use super::{Address, Counters, Error, OpenError, Result};

const POSTGRES_MIGRATIONS: &[&str] = &[include_str!("001.sql"), include_str!("002.sql")];

const PG_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(20);
/// A migration may rewrite the whole history.
const MIGRATION_TIMEOUT: Duration = Duration::from_hours(1);
const MAX_PREPARED_STATEMENTS: usize = 128;
const LOCK_KEY: i64 = i64::from_be_bytes(*b"trainyrd");
/// A server that has lost only its connection gets this long to take the lock again, before one that waits does.
const RELOCK_GRACE: Duration = Duration::from_secs(4);

/// With the keep-alives, the lock of a server whose host has died is freed in a quarter of a minute. A pooler answers
/// those in its place, so there it takes the idle timeouts, of which the first needs PostgreSQL 14.
const SESSION_SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config(name, '15s', false) FROM pg_settings
        WHERE name IN ('idle_session_timeout', 'idle_in_transaction_session_timeout');
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5;
    SET tcp_user_timeout = 15000";

/// pgbouncer has one code for all its errors. Those with these words do not pass by themselves.
const POOLER_REFUSALS: [&str; 8] = [
    "authentication",
    "config error",
    "login rejected",
    "no such",
    "not allowed",
    "password",
    "SSL required",
    "unsupported",
];

struct PostgresDatabase {
    url: PostgresUrl,
    /// The session is dropped once it has failed. No statement opens another, which would be outside the transaction
    /// and the lock.
    session: RefCell<Option<PostgresSession>>,
    runtime: Runtime,
}

struct PostgresSession {
    client: Client,
    statements: HashMap<String, Statement>,
    /// The task that does the connection's I/O.
    driver: AbortHandle,
}

pub(super) fn open(url: &PostgresUrl, has_waited: bool) -> Result<OpenedDatabase, OpenError> {
    let address = Address::Postgres(Box::new(url.clone()));
    let failed = |error: Error| OpenError::from_store(&address, error);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| failed(error.into()))?;
    let postgres = PostgresDatabase { url: url.clone(), session: None.into(), runtime };
    let session = postgres.runtime.block_on(PostgresSession::connect(url)).map_err(failed)?;
    let session = postgres.block_on_with_timeout(PG_CONNECT_TIMEOUT, async {
        checks::encoding(&session.client).await?;
        checks::own_session(&session.client, url).await?;
        session.set_up().await
    });
    postgres.session.replace(Some(session.map_err(failed)?));
    if has_waited {
        // This only tests whether the lock is free, since it ends with the statement.
        let locked = postgres.query("SELECT 1 WHERE pg_try_advisory_xact_lock(?1)", &[LOCK_KEY.into()]);
        if locked.map_err(failed)?.is_empty() {
            return Err(failed(Error::Superseded));
        }
        std::thread::sleep(RELOCK_GRACE);
    }
    if !postgres.lock().map_err(failed)? {
        return Err(failed(Error::Superseded));
    }
    let version = postgres.version().map_err(failed)?;
    OpenError::check_version(&address, version, &postgres)?;
    Ok(OpenedDatabase { database: Box::new(postgres), version, last_job: 0, warning: None })
}

impl PostgresDatabase {
    fn version(&self) -> Result<usize> {
        if self.query("SELECT 1 WHERE to_regclass('meta') IS NOT NULL", &[])?.is_empty() {
            return Ok(0);
        }
        self.query("SELECT version FROM meta", &[])?.first().map_or(Ok(0), |row| row.number(0))
    }

    /// Runs `work` on the session, and drops the session if the database turns out to be unreachable.
    fn with_session<T>(
        &self,
        timeout: Duration,
        work: impl AsyncFnOnce(&mut PostgresSession) -> Result<T>,
    ) -> Result<T> {
        let mut slot = self.session.borrow_mut();
        let session = slot.as_mut().ok_or_else(|| Error::Unreachable("the connection was lost".to_owned()))?;
        let result = self.block_on_with_timeout(timeout, work(session));
        if let Some(session) = slot.take_if(|_| matches!(result, Err(Error::Unreachable(_)))) {
            // Closing the socket ends the transaction and frees the lock.
            drop(session);
            self.runtime.block_on(tokio::task::yield_now());
        }
        result
    }

    fn block_on_with_timeout<T>(&self, timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.runtime.block_on(async { tokio::time::timeout(timeout, work).await });
        result.unwrap_or_else(|_| Err(Error::Unreachable(format!("no answer for {timeout:?}"))))
    }
}

impl PostgresSession {
    /// Connects to the first of the URL's hosts that accepts.
    async fn connect(url: &PostgresUrl) -> Result<Self> {
        let mut tls = url.trust.clone().config().map_err(|error| Error::Failed(error.to_string()))?;
        if let Some(certificate) = &url.certificate {
            certificate.add_to(&mut tls).map_err(|error| Error::Failed(error.to_string()))?;
        }
        let tls = MakeRustlsConnect::new(tls);
        let mut failure = None;
        for config in url.configs() {
            let error = match tokio::time::timeout(PG_CONNECT_TIMEOUT, config.connect(tls.clone())).await {
                Ok(Ok((client, connection))) => {
                    let driver = tokio::spawn(connection).abort_handle();
                    return Ok(Self { client, statements: HashMap::new(), driver });
                }
                Ok(Err(error)) => error.into(),
                Err(_) => Error::Unreachable(format!("no answer for {PG_CONNECT_TIMEOUT:?}")),
            };
            // A host that is away may come back, whatever the others have said.
            if !matches!(failure, Some(Error::Unreachable(_))) {
                failure = Some(error);
            }
        }
        Err(failure.unwrap_or_else(|| Error::Failed("its URL has no host".to_owned())))
    }

    async fn set_up(self) -> Result<Self> {
        self.client.batch_execute(SESSION_SETTINGS).await?;
        Ok(self)
    }

    async fn prepare(&mut self, sql: &str, params: &[Value]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let type_of = |param: &Value| if matches!(param, Value::Integer(_)) { Type::INT8 } else { Type::TEXT };
        let types: Vec<_> = params.iter().map(type_of).collect();
        let statement = self.client.prepare_typed(&sql.replace('?', "$"), &types).await?;
        if self.statements.len() == MAX_PREPARED_STATEMENTS {
            self.statements.clear();
        }
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Drop for PostgresSession {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn bind(params: &[Value]) -> Vec<&(dyn ToSql + Sync)> {
    let bound = params.iter().map(|param| match param {
        Value::Integer(number) => number as &(dyn ToSql + Sync),
        Value::Text(text) => text,
    });
    bound.collect()
}

fn read_row(row: &tokio_postgres::Row) -> Result<Row> {
    let value = |(at, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::INT8 => row.try_get(at).map(Value::Integer),
        Type::INT4 => row.try_get(at).map(|number: i32| Value::Integer(number.into())),
        _ => row.try_get(at).map(Value::Text),
    };
    let values = row.columns().iter().enumerate().map(value).collect::<Result<_, _>>();
    values.map(Row).map_err(|error| Error::Damaged(describe(&error)))
}

impl Database for PostgresDatabase {
    fn execute(&self, sql: &str, params: &[Value]) -> Result<u64> {
        self.with_session(STATEMENT_TIMEOUT, async |session| {
            let statement = session.prepare(sql, params).await?;
            Ok(session.client.execute(&statement, &bind(params)).await?)
        })
    }

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>> {
        self.with_session(STATEMENT_TIMEOUT, async |session| {
            let statement = session.prepare(sql, params).await?;
            session.client.query(&statement, &bind(params)).await?.iter().map(read_row).collect()
        })
    }

    fn script(&self, sql: &str) -> Result<()> {
        let timeout = if sql == "ROLLBACK" { STATEMENT_TIMEOUT } else { MIGRATION_TIMEOUT };
        self.with_session(timeout, async |session| Ok(session.client.batch_execute(sql).await?))
    }

    fn begin(&self) -> Result<()> {
        self.execute("BEGIN", &[]).map(drop)
    }

    fn commit(&self, _: Counters) -> Result<()> {
        match self.execute("COMMIT", &[]) {
            Err(Error::Unreachable(problem)) => Err(Error::InDoubt(problem)),
            result => result.map(drop),
        }
    }

    fn migrations(&self) -> &'static [&'static str] {
        POSTGRES_MIGRATIONS
    }

    fn is_disk_full(&self) -> bool {
        false
    }

    /// Autovacuum does this.
    fn compact(&self) -> Result<()> {
        Ok(())
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn reconnect(&mut self) -> Result<bool> {
        if self.execute("SELECT 1", &[]).is_ok() {
            return Ok(false);
        }
        let session = self.runtime.block_on(PostgresSession::connect(&self.url))?;
        *self.session.get_mut() = Some(self.block_on_with_timeout(PG_CONNECT_TIMEOUT, session.set_up())?);
        Ok(true)
    }

    fn lock(&self) -> Result<bool> {
        Ok(!self.query("SELECT 1 WHERE pg_try_advisory_lock(?1)", &[LOCK_KEY.into()])?.is_empty())
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if may_pass(&error) { Self::Unreachable(describe(&error)) } else { Self::Failed(describe(&error)) }
    }
}

/// Whether the database is only away, so that a later connection may work.
fn may_pass(error: &tokio_postgres::Error) -> bool {
    let Some(refusal) = error.as_db_error() else {
        // A certificate that is not accepted comes as invalid data.
        let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
        return error.is_closed() || cause.is_some_and(|cause| cause.kind() != std::io::ErrorKind::InvalidData);
    };
    let code = refusal.code();
    let is_restarting = code.code().starts_with("57") && refusal.parsed_severity() != Some(Severity::Error);
    let is_unpromoted_standby = *code == SqlState::READ_ONLY_SQL_TRANSACTION;
    let is_busy = [SqlState::TOO_MANY_CONNECTIONS, SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT].contains(code);
    let is_pooler_without_database =
        *code == SqlState::PROTOCOL_VIOLATION && !POOLER_REFUSALS.iter().any(|words| refusal.message().contains(words));
    is_restarting || is_unpromoted_standby || is_busy || is_pooler_without_database
}
