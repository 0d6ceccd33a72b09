//! SQLite: creating and checking the file. One that fails a check is left exactly as it was found.
//!
//! It runs in WAL mode with `synchronous=FULL`, since a weaker mode can lose an acknowledged job in a power loss, and
//! under an exclusive lock. For a backup, the server folds the write-ahead log into the file and then holds back its
//! checkpoints. The backup command reads the file itself, so no job's environment crosses the API.

mod disk_space;
mod file;
mod watermark;

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use disk_space::WalReserve;
pub use file::DatabaseFile;
pub(crate) use file::put_in_place;
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};
use trainyard_model::{Warning, WarningKind};
pub(crate) use watermark::LAST_COMMIT;
use watermark::Watermarks;

use super::database::{Database, Row, Value, migrate};
use super::open_outcome::OpenedDatabase;
use super::{Address, Counters, Error, OpenError, Result};

const SQLITE_MIGRATIONS: &[&str] = &[include_str!("001.sql"), include_str!("002.sql")];

const PAGE_BYTES: u64 = 4096;
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
    PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY";
const AUTOMATIC_CHECKPOINTS: &str = "PRAGMA wal_autocheckpoint = 256";

/// SQLite's own check cannot see damage in the last page of a value that spans several.
const FIND_GARBLED: &str = "SELECT 1 FROM environments WHERE NOT json_valid(origin)
    UNION ALL SELECT 1 FROM submissions WHERE octet_length(spec) > 2000 AND NOT json_valid(spec)";

/// A check takes time in proportion to the file, so of a larger one the start reads only the live and the latest jobs.
/// SQLite still notices a file that is cut short, and any other damage when it comes to it.
const MAX_BYTES_CHECKED_WHOLE: u64 = 32 << 20;
const FIND_LIVE_GARBLED: &str = "WITH live AS (
        SELECT submission FROM jobs WHERE state IN ('queued', 'preparing', 'running', 'stopping')
        UNION SELECT * FROM (SELECT id FROM submissions ORDER BY id DESC LIMIT 1000))
    SELECT 1 FROM submissions WHERE id IN live AND octet_length(spec) > 2000 AND NOT json_valid(spec)
    UNION ALL SELECT 1 FROM environments
        WHERE digest IN (SELECT environment FROM submissions WHERE id IN live) AND NOT json_valid(origin)
    UNION ALL SELECT 1 FROM (SELECT record FROM jobs ORDER BY id DESC LIMIT 1000) WHERE NOT json_valid(record)";

#[derive(Clone, Copy)]
enum CheckDepth {
    /// Only the unfinished and the latest jobs.
    Live,
    /// Every page.
    Quick,
    /// Every page, and that the indexes agree with the tables.
    Thorough,
}

pub(super) struct Sqlite {
    pub(super) connection: Connection,
    path: PathBuf,
    /// These write beside the file, so they are set only once it has passed its checks.
    side_files: Option<(Watermarks, WalReserve)>,
    is_frozen: Cell<bool>,
}

pub(super) fn open(path: &Path, state_dir: &Path) -> Result<OpenedDatabase, OpenError> {
    let address = Address::Sqlite(path.to_owned());
    let failed = |error: Error| OpenError::from_store(&address, error);
    let damaged = |problem: &str| failed(Error::Damaged(problem.to_owned()));
    let watermarks = Watermarks::open(state_dir).map_err(|error| failed(error.into()))?;
    let mut warning = None;
    match fs::metadata(path) {
        Ok(metadata) if metadata.len() == 0 => return Err(damaged("the file is empty")),
        // SQLite would fill the page up with zeros. Only a checkpoint that ran out of room may leave it so.
        Ok(metadata) if !metadata.len().is_multiple_of(PAGE_BYTES) && !disk_space::has_wal_frames(path) => {
            return Err(damaged("the file is cut short"));
        }
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create(path, watermarks.commits).map_err(failed)?;
            if watermarks.last_job > 0 {
                let summary = format!(
                    "{} did not exist, so the queue starts empty after job {}",
                    path.display(),
                    watermarks.last_job
                );
                warning = Some(Warning::new(WarningKind::NewDatabase, summary));
            }
        }
        Err(error) => return Err(failed(error.into())),
    }

    let mut sqlite = Sqlite::connect(path).map_err(failed)?;
    let is_small = fs::metadata(path).is_ok_and(|file| file.len() <= MAX_BYTES_CHECKED_WHOLE);
    let (version, commits) = sqlite.examine(if is_small { CheckDepth::Quick } else { CheckDepth::Live })?;
    if commits < watermarks.commits {
        let watermark = state_dir.join(LAST_COMMIT);
        return Err(OpenError::Behind { database: path.to_owned(), lost: watermarks.commits - commits, watermark });
    }

    let last_job = watermarks.last_job;
    // The files get their bytes now, since the disk may be full by the next commit.
    watermarks.raise(Counters { commits, last_job, ..Counters::default() });
    sqlite.prepare_for_use(watermarks).map_err(failed)?;
    Ok(OpenedDatabase { database: Box::new(sqlite), version, last_job, warning })
}

/// Builds the database under another name, so that an empty or half-made file at `path` can only mean damage.
fn create(path: &Path, commits: i64) -> Result<()> {
    let draft = with_suffix(path, ".new");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let sqlite = Sqlite::connect(&draft)?;
    sqlite.script("PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL")?;
    migrate(&sqlite, 0, SQLITE_MIGRATIONS)?;
    sqlite.execute("UPDATE meta SET commits = ?1", &[commits.into()])?;
    drop(sqlite);
    Ok(put_in_place(&draft, path)?)
}

impl Sqlite {
    pub(super) fn connect(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Self::from_connection(Connection::open_with_flags(path, flags)?, path)
    }

    fn from_connection(connection: Connection, path: &Path) -> Result<Self> {
        // Closing must not fold the write-ahead log into a file that turns out to be damaged.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.busy_timeout(std::time::Duration::from_secs(1))?;
        connection.set_prepared_statement_cache_capacity(64);
        // This keeps a second server out, and spares each transaction its locks and shared memory.
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        Ok(Self { connection, path: path.to_owned(), side_files: None, is_frozen: false.into() })
    }

    /// Checks that the file is sound and of a known format, and returns its version and its number of commits.
    fn examine(&self, depth: CheckDepth) -> Result<(usize, i64), OpenError> {
        let address = Address::Sqlite(self.path.clone());
        let failed = |error| OpenError::from_store(&address, error);
        let (check, find_garbled) = match depth {
            CheckDepth::Live => ("PRAGMA quick_check(meta)", FIND_LIVE_GARBLED),
            CheckDepth::Quick => ("PRAGMA quick_check(1)", FIND_GARBLED),
            CheckDepth::Thorough => ("PRAGMA integrity_check(1)", FIND_GARBLED),
        };
        let (version, commits) = self.check_pages(check).map_err(failed)?;
        OpenError::check_version(&address, version, self)?;
        if !self.query(find_garbled, &[]).map_err(failed)?.is_empty() {
            return Err(failed(Error::Damaged("a job's command or environment is garbled".to_owned())));
        }
        Ok((version, commits))
    }

    /// Runs one of SQLite's own checks, and returns the schema's version and the number of commits.
    fn check_pages(&self, check: &str) -> Result<(usize, i64)> {
        let finding: String = self.connection.query_row(check, [], |row| row.get(0))?;
        if finding != "ok" {
            return Err(Error::Damaged(finding.lines().last().unwrap_or_default().to_owned()));
        }
        let (version, commits): (u32, i64) =
            self.connection.query_row("SELECT version, commits FROM meta", [], |row| row.try_into())?;
        Ok((version as usize, commits))
    }

    /// Folds the write-ahead log into the file.
    fn checkpoint(&self) -> Result<()> {
        if self.is_frozen.get() { Ok(()) } else { self.query("PRAGMA wal_checkpoint(RESTART)", &[]).map(drop) }
    }

    /// Sets up a file that has passed its checks for writing.
    fn prepare_for_use(&mut self, watermarks: Watermarks) -> Result<()> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        // A copy that was put back may be readable by all, and it holds environments.
        for file in [self.path.clone(), with_suffix(&self.path, "-wal")] {
            if let Err(error) = fs::set_permissions(&file, fs::Permissions::from_mode(0o600)) {
                tracing::debug!(file = %file.display(), %error, "cannot restrict its permissions");
            }
        }
        self.script(SETTINGS)?;
        self.thaw()?;
        self.side_files = Some((watermarks, WalReserve::keep(&self.path)));
        Ok(())
    }
}

impl Database for Sqlite {
    fn execute(&self, sql: &str, params: &[Value]) -> Result<u64> {
        Ok(self.connection.prepare_cached(sql)?.execute(params_from_iter(params))? as u64)
    }

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let columns = 0..statement.column_count();
        let value = |value: ValueRef<'_>| match value {
            ValueRef::Integer(number) => Value::Integer(number),
            other => Value::Text(other.as_str().ok().map(str::to_owned)),
        };
        let read = |row: &rusqlite::Row<'_>| columns.clone().map(|at| row.get_ref(at).map(value)).collect();
        statement.query_map(params_from_iter(params), read)?.map(|values| Ok(Row(values?))).collect()
    }

    fn script(&self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    /// A deferred transaction could fail halfway, when it comes to write.
    fn begin(&self) -> Result<()> {
        self.execute("BEGIN IMMEDIATE", &[]).map(drop)
    }

    fn commit(&self, counters: Counters) -> Result<()> {
        self.execute("COMMIT", &[])?;
        if let Some((watermarks, _)) = &self.side_files {
            watermarks.raise(counters);
        }
        Ok(())
    }

    fn migrations(&self) -> &'static [&'static str] {
        SQLITE_MIGRATIONS
    }

    fn is_disk_full(&self) -> bool {
        disk_space::is_disk_full(&self.path)
    }

    fn compact(&self) -> Result<()> {
        self.query("PRAGMA incremental_vacuum", &[])?;
        self.checkpoint()
    }

    fn freeze(&self) -> Result<()> {
        self.checkpoint()?;
        self.is_frozen.set(true);
        self.script("PRAGMA wal_autocheckpoint = 0")
    }

    fn thaw(&self) -> Result<()> {
        self.is_frozen.set(false);
        self.script(AUTOMATIC_CHECKPOINTS)
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn reconnect(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn lock(&self) -> Result<bool> {
        Ok(true)
    }
}

impl ToSql for Value {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(to),
            Self::Text(text) => text.to_sql(to),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Failed("another program has it open".to_owned()),
            // A missing table or row, or a value of the wrong type, counts too.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Failed(error.to_string()),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
