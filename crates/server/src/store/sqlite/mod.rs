//! SQLite: creating and checking the file. One that fails a check is left exactly as it was found.

mod file;
mod room;
mod watermark;

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use file::DatabaseFile;
pub(crate) use file::put_in_place;
use room::WalRoom;
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};
use trainyard_model::{Warning, WarningKind};
pub(crate) use watermark::LAST_COMMIT;
use watermark::Watermarks;

use super::database::{Database, Row, Value, migrate};
use super::open::Opened;
use super::{Address, Counters, Error, OpenError, Result};

const MIGRATIONS: &[&str] = &[include_str!("001.sql"), include_str!("002.sql")];

const PAGE_BYTES: u64 = 4096;
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
    PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY";
const CHECKPOINTS: &str = "PRAGMA wal_autocheckpoint = 256";

/// SQLite's own check cannot see damage in the last page of a value that spans several.
const GARBLED: &str = "SELECT 1 FROM environments WHERE NOT json_valid(origin)
    UNION ALL SELECT 1 FROM submissions WHERE octet_length(spec) > 2000 AND NOT json_valid(spec)";

/// In bytes. Checking takes time in proportion, so of a larger file the start reads only the live and the latest jobs.
/// SQLite still notices a file that is cut short, and any other damage when it comes to it.
const CHECKED_WHOLE: u64 = 32 << 20;
const LIVE_GARBLED: &str = "WITH live AS (
        SELECT submission FROM jobs WHERE state IN ('queued', 'preparing', 'running', 'stopping')
        UNION SELECT * FROM (SELECT id FROM submissions ORDER BY id DESC LIMIT 1000))
    SELECT 1 FROM submissions WHERE id IN live AND octet_length(spec) > 2000 AND NOT json_valid(spec)
    UNION ALL SELECT 1 FROM environments
        WHERE digest IN (SELECT environment FROM submissions WHERE id IN live) AND NOT json_valid(origin)
    UNION ALL SELECT 1 FROM (SELECT record FROM jobs ORDER BY id DESC LIMIT 1000) WHERE NOT json_valid(record)";

#[derive(Clone, Copy)]
enum Depth {
    Live,
    Quick,
    /// Also that the indexes agree with the tables.
    Thorough,
}

pub(super) struct Sqlite {
    pub(super) connection: Connection,
    path: PathBuf,
    /// These come once the file has passed its checks.
    kept: Option<(Watermarks, WalRoom)>,
    is_frozen: Cell<bool>,
}

pub(super) fn open(path: &Path, state_dir: &Path) -> Result<Opened, OpenError> {
    let address = Address::Sqlite(path.to_owned());
    let failed = |error: Error| OpenError::from_store(&address, error);
    let damaged = |problem: &str| failed(Error::Damaged(problem.to_owned()));
    let seen = Watermarks::open(state_dir).map_err(|error| failed(error.into()))?;
    let mut warning = None;
    match fs::metadata(path) {
        Ok(metadata) if metadata.len() == 0 => return Err(damaged("the file is empty")),
        // SQLite would fill the page up with zeros. Only a checkpoint that ran out of room may leave it so.
        Ok(metadata) if !metadata.len().is_multiple_of(PAGE_BYTES) && !room::has_wal_frames(path) => {
            return Err(damaged("the file is cut short"));
        }
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create(path, seen.commits).map_err(failed)?;
            let summary =
                format!("{} did not exist, so the queue starts empty after job {}", path.display(), seen.last_job);
            warning = (seen.last_job > 0).then(|| Warning::new(WarningKind::NewDatabase, summary));
        }
        Err(error) => return Err(failed(error.into())),
    }

    let mut sqlite = Sqlite::connect(path).map_err(failed)?;
    let is_small = fs::metadata(path).is_ok_and(|file| file.len() <= CHECKED_WHOLE);
    let (version, commits) = sqlite.examine(if is_small { Depth::Quick } else { Depth::Live })?;
    if commits < seen.commits {
        let watermark = state_dir.join(LAST_COMMIT);
        return Err(OpenError::Behind { database: path.to_owned(), lost: seen.commits - commits, watermark });
    }

    let last_job = seen.last_job;
    // While there is room for them.
    seen.raise(Counters { commits, last_job, ..Counters::default() });
    sqlite.accept(seen).map_err(failed)?;
    Ok(Opened { database: Box::new(sqlite), version, last_job, warning })
}

/// Builds it under another name, so that an empty or half-made file at `path` can only mean damage.
fn create(path: &Path, commits: i64) -> Result<()> {
    let (draft, folder) = (with_suffix(path, ".new"), path.parent().unwrap_or(path));
    fs::create_dir_all(folder)?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let sqlite = Sqlite::connect(&draft)?;
    sqlite.script("PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL")?;
    migrate(&sqlite, 0, MIGRATIONS)?;
    sqlite.execute("UPDATE meta SET commits = ?1", &[commits.into()])?;
    drop(sqlite);
    Ok(put_in_place(&draft, path)?)
}

impl Sqlite {
    pub(super) fn connect(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Self::on(Connection::open_with_flags(path, flags)?, path)
    }

    fn on(connection: Connection, path: &Path) -> Result<Self> {
        // Closing must not fold the write-ahead log into a file that turns out to be damaged.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.busy_timeout(std::time::Duration::from_secs(1))?;
        connection.set_prepared_statement_cache_capacity(64);
        // This keeps a second server out, and spares each transaction its locks and shared memory.
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        Ok(Self { connection, path: path.to_owned(), kept: None, is_frozen: false.into() })
    }

    /// Its version and its number of commits, if it is sound and of a format that is known.
    fn examine(&self, depth: Depth) -> Result<(usize, i64), OpenError> {
        let address = Address::Sqlite(self.path.clone());
        let failed = |error| OpenError::from_store(&address, error);
        let (check, garbled) = match depth {
            Depth::Live => ("PRAGMA quick_check(meta)", LIVE_GARBLED),
            Depth::Quick => ("PRAGMA quick_check(1)", GARBLED),
            Depth::Thorough => ("PRAGMA integrity_check(1)", GARBLED),
        };
        let (version, commits) = self.look(check).map_err(failed)?;
        OpenError::if_newer(&address, version, self)?;
        let is_whole = self.query(garbled, &[]).map_err(failed)?.is_empty();
        let damage = || failed(Error::Damaged("a job's command or environment is garbled".to_owned()));
        is_whole.then_some((version, commits)).ok_or_else(damage)
    }

    fn look(&self, check: &str) -> Result<(usize, i64)> {
        let verdict: String = self.connection.query_row(check, [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Error::Damaged(verdict.lines().last().unwrap_or_default().to_owned()));
        }
        let (version, commits): (u32, i64) =
            self.connection.query_row("SELECT version, commits FROM meta", [], |row| row.try_into())?;
        Ok((version as usize, commits))
    }

    /// Folds the write-ahead log into the file.
    fn checkpoint(&self) -> Result<()> {
        if self.is_frozen.get() { Ok(()) } else { self.query("PRAGMA wal_checkpoint(RESTART)", &[]).map(drop) }
    }

    fn accept(&mut self, watermarks: Watermarks) -> Result<()> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        // A copy that was put back may be readable by all, and it holds environments.
        for file in [self.path.clone(), with_suffix(&self.path, "-wal")] {
            let _ = fs::set_permissions(file, fs::Permissions::from_mode(0o600));
        }
        self.script(SETTINGS).and_then(|()| self.thaw())?;
        self.kept = Some((watermarks, WalRoom::keep(&self.path)));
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
        self.kept.iter().for_each(|(watermarks, _)| watermarks.raise(counters));
        Ok(())
    }

    fn migrations(&self) -> &'static [&'static str] {
        MIGRATIONS
    }

    fn is_disk_full(&self) -> bool {
        room::is_disk_full(&self.path)
    }

    fn compact(&self) -> Result<()> {
        self.query("PRAGMA incremental_vacuum", &[]).and_then(|_| self.checkpoint())
    }

    fn freeze(&self) -> Result<()> {
        self.checkpoint()?;
        self.is_frozen.set(true);
        self.script("PRAGMA wal_autocheckpoint = 0")
    }

    fn thaw(&self) -> Result<()> {
        self.is_frozen.set(false);
        self.script(CHECKPOINTS)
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
