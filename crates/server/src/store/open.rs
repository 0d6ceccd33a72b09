//! Becoming, and staying, the one server of a database.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::SystemTime;

use trainyard_model::spec::shell::quote;
use trainyard_model::{Timestamp, Warning};

use super::database::{Database, migrate};
use super::{Counters, Error, RedactionCache, Result, Store, postgres, sqlite};
use crate::Setup;
use crate::setup::RESTORE_NOTE;

/// Where the database is. It is shown without its password.
#[derive(Clone, Debug)]
pub enum Address {
    Sqlite(PathBuf),
    Postgres(Box<postgres::PostgresUrl>),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://").unwrap_or(("sqlite", text)) {
            ("postgres" | "postgresql", _) => Ok(Self::Postgres(Box::new(text.parse()?))),
            ("sqlite", path) if path.starts_with('/') => Ok(Self::Sqlite(path.into())),
            _ => Err("expected the path of a file, beginning with /, or postgres://USER@HOST/DATABASE".to_owned()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the database {database}: {problem}")]
    Unavailable { database: String, problem: String },
    /// The database may come back, so another try is worthwhile.
    #[error("cannot reach the database {database}: {problem}")]
    Unreachable { database: String, problem: String },
    /// The other server may exit, so another try is worthwhile.
    #[error("another server is active on the database {database}")]
    Taken { database: String },
    #[error("the database {database} has format {found}, and this trainyard knows {known} at most; upgrade it")]
    Newer { database: String, found: usize, known: usize },
    #[error(
        "the database {} is damaged: {problem}. It is untouched, and running jobs go on.\n\
         To set it aside, and then start an empty queue or put back a copy:  {}",
        database.display(), set_aside_command(database)
    )]
    Damaged { database: PathBuf, problem: String },
    #[error(
        "the database {} has lost its last {lost} changes: it is damaged, or is an older copy. It is untouched, and \
         running jobs go on.\nTo go on without those changes, in which case jobs that have run may run again:  rm {}",
        database.display(), quote(&watermark.to_string_lossy())
    )]
    Behind { database: PathBuf, lost: i64, watermark: PathBuf },
}

/// The shell command that moves a damaged database aside. It takes the write-ahead log along,
/// which may hold the latest jobs, and overwrites nothing.
pub fn set_aside_command(database: &Path) -> String {
    let folder = database.with_file_name("damaged-XXXX");
    format!(r#"mv {}* "$(mktemp -d {})""#, quote(&database.to_string_lossy()), quote(&folder.to_string_lossy()))
}

impl OpenError {
    pub(crate) fn from_store(address: &Address, error: Error) -> Self {
        let database = address.to_string();
        match (error, address) {
            (Error::Damaged(problem), Address::Sqlite(path)) => Self::Damaged { database: path.clone(), problem },
            (Error::Unreachable(problem) | Error::InDoubt(problem), _) => Self::Unreachable { database, problem },
            (Error::Failed(problem) | Error::Damaged(problem), _) => Self::Unavailable { database, problem },
            (error @ Error::Behind(_), _) => Self::Unavailable { database, problem: error.to_string() },
            (Error::Superseded, _) => Self::Taken { database },
        }
    }

    /// Refuses a schema of a later release, before anything has been written to it.
    pub(super) fn check_version(address: &Address, found: usize, database: &dyn Database) -> Result<(), Self> {
        let known = database.migrations().len();
        if found > known { Err(Self::Newer { database: address.to_string(), found, known }) } else { Ok(()) }
    }
}

/// A database that has passed its checks, and is locked.
pub(super) struct OpenedDatabase {
    pub(super) database: Box<dyn Database>,
    pub(super) version: usize,
    /// The highest id that is known to have been given out.
    pub(super) last_job: u32,
    pub(super) warning: Option<Warning>,
}

impl Store {
    pub(crate) fn open(Setup { database: address, state_dir, has_waited, .. }: &Setup) -> Result<Self, OpenError> {
        let opened = match address {
            Address::Sqlite(path) => sqlite::open(path, state_dir)?,
            Address::Postgres(url) => postgres::open(url, *has_waited)?,
        };
        let note = state_dir.join(RESTORE_NOTE);
        if opened.version == 0 && note.exists() {
            let problem = format!(
                "it is empty, and a backup's files have been restored; run pg_restore first. To begin with an empty \
                 queue instead:  rm {}",
                quote(&note.to_string_lossy())
            );
            return Err(OpenError::Unavailable { database: address.to_string(), problem });
        }
        Self::adopt(opened, address)
    }

    pub(super) fn adopt(opened: OpenedDatabase, address: &Address) -> Result<Self, OpenError> {
        let OpenedDatabase { database, version, last_job, warning } = opened;
        let failed = |error| OpenError::from_store(address, error);
        migrate(&*database, version, database.migrations()).map_err(failed)?;
        let known = Counters { last_job, ..Counters::default() };
        let mut store = Self {
            database,
            name: address.to_string(),
            in_transaction: false.into(),
            is_locked: true,
            committed: known,
            pending: known,
            last_spec: None.into(),
            redaction: RedactionCache::default(),
            warning,
        };
        store.take_over().map_err(failed)?;
        store.redact_old_names().map_err(failed)?;
        Ok(store)
    }

    /// Makes sure that the database is there and still this server's. Returns whether it had been away, in which case a
    /// commit that seemed to fail may be in it.
    pub(crate) fn check(&mut self) -> Result<bool> {
        let has_reconnected = self.database.reconnect();
        // The lock has ended with the old connection, whether or not there is a new one.
        if !matches!(has_reconnected, Ok(false)) {
            self.is_locked = false;
        }
        has_reconnected?;
        if self.is_locked {
            return Ok(false);
        }
        // The lock comes first: whoever has it raises the epoch next.
        let has_lock = self.database.lock()?;
        let found = self.counters()?;
        if found.epoch > self.committed.epoch {
            return Err(Error::Superseded);
        }
        if !has_lock {
            return Err(Error::Unreachable("another connection holds its lock".to_owned()));
        }
        if found.commits < self.committed.commits {
            return Err(Error::Behind(self.committed.commits - found.commits));
        }
        self.take_over()?;
        self.is_locked = true;
        Ok(true)
    }

    /// Raises the epoch, which every commit checks.
    fn take_over(&mut self) -> Result<()> {
        let found = self.counters()?;
        let known = self.committed;
        // Agents ignore answers of a lower epoch. With the time as its floor, they accept those of a new database too.
        let epoch = (found.epoch.max(known.epoch) + 1).max(Timestamp::from(SystemTime::now()).0);
        self.committed = Counters { epoch, last_job: found.last_job.max(known.last_job), ..found };
        self.pending = self.committed;
        tracing::debug!(epoch, commits = found.commits, "taking over the database");
        let params = [epoch.into(), self.committed.last_job.into()];
        self.database.execute("UPDATE meta SET epoch = ?1, last_job = ?2", &params).map(drop)
    }

    fn counters(&self) -> Result<Counters> {
        let counters = self.row("SELECT epoch, commits, last_job, job_count FROM meta", &[], |row| {
            Ok(Counters {
                epoch: row.number(0)?,
                commits: row.number(1)?,
                last_job: row.number(2)?,
                job_count: row.number(3)?,
            })
        })?;
        counters.ok_or_else(|| Error::Damaged("the table meta is empty".to_owned()))
    }
}
