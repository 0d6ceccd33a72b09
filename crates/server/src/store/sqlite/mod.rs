//! Creating, checking and migrating the SQLite file. A file that fails a check is left exactly as it was found.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use trainyard_model::Remark;
use trainyard_model::spec::shell::quote;

use super::watermark::{LAST_COMMIT, Watermarks};
use super::{Counters, Error, Location};

/// A deferred transaction could fail halfway, when it comes to write.
pub(super) const BEGIN: &str = "BEGIN IMMEDIATE";

/// The schema's version is the number of these that have been applied. Released ones never change.
pub(super) const MIGRATIONS: &[&str] = &[include_str!("001.sql")];

const PAGE_BYTES: u64 = 4096;
/// The write-ahead log is laid out in advance, and used only up to a checkpoint at a quarter of this. Overwriting
/// syncs faster than appending, and the rest has room for cancels and results while the disk is full.
const WAL_BYTES: u64 = 1024 * PAGE_BYTES;
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
    PRAGMA wal_autocheckpoint = 256; PRAGMA temp_store = MEMORY";

/// SQLite's own check cannot see damage in the last page of a value that spans several.
const GARBLED: &str = "SELECT 1 FROM environments WHERE NOT json_valid(origin)
    UNION ALL SELECT 1 FROM submissions WHERE octet_length(spec) > 2000 AND NOT json_valid(spec)";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the database {}: {problem}", database.display())]
    Unavailable { database: PathBuf, problem: String },
    #[error("the database {} has format {found}, and this trainyard knows {} at most; upgrade it", database.display(), MIGRATIONS.len())]
    Newer { database: PathBuf, found: usize },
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

/// It takes the write-ahead log along, which may hold the latest jobs, and overwrites nothing.
fn set_aside_command(database: &Path) -> String {
    let folder = database.with_file_name("damaged-XXXX");
    format!(r#"mv {}* "$(mktemp -d {})""#, quote(&database.to_string_lossy()), quote(&folder.to_string_lossy()))
}

impl OpenError {
    pub(super) fn io(location: &Location, error: &impl ToString) -> Self {
        Self::Unavailable { database: location.database.clone(), problem: error.to_string() }
    }

    fn damaged(location: &Location, problem: &impl ToString) -> Self {
        Self::Damaged { database: location.database.clone(), problem: problem.to_string() }
    }

    pub(crate) fn from_store(location: &Location, error: &Error) -> Self {
        let Error::Sql(error) = error else { return Self::damaged(location, error) };
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::io(location, &"another program has it open"),
            // A missing table or row, or a value of the wrong type, counts too.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
                Self::damaged(location, error)
            }
            Some(_) => Self::io(location, error),
        }
    }
}

/// Opens the database for this server alone, under a new epoch.
pub(super) fn open(
    location: &Location,
    seen: &Watermarks,
) -> Result<(Connection, Counters, Option<Remark>), OpenError> {
    let path = &location.database;
    let sql_error = |error: rusqlite::Error| OpenError::from_store(location, &error.into());
    let mut warning = None;
    match fs::metadata(path) {
        Ok(metadata) if metadata.len() == 0 => return Err(OpenError::damaged(location, &"the file is empty")),
        // SQLite would fill the page up with zeros. Only a checkpoint that ran out of room may leave it so.
        Ok(metadata) if !metadata.len().is_multiple_of(PAGE_BYTES) && !has_wal_frames(path) => {
            return Err(OpenError::damaged(location, &"the file is cut short"));
        }
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create(path, seen.commits).map_err(|error| OpenError::io(location, &error))?;
            let summary =
                format!("{} did not exist, so the queue starts empty after job {}", path.display(), seen.last_job);
            warning = (seen.last_job > 0).then(|| Remark::new("new_database", summary));
        }
        Err(error) => return Err(OpenError::io(location, &error)),
    }

    let mut connection = connect(path).map_err(sql_error)?;
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(sql_error)?;
    if verdict != "ok" {
        return Err(OpenError::damaged(location, &verdict.lines().last().unwrap_or_default()));
    }
    let (version, commits): (u32, i64) =
        connection.query_row("SELECT version, commits FROM meta", [], |row| row.try_into()).map_err(sql_error)?;
    if version as usize > MIGRATIONS.len() {
        return Err(OpenError::Newer { database: path.clone(), found: version as usize });
    }
    if connection.prepare(GARBLED).and_then(|mut query| query.exists([])).map_err(sql_error)? {
        return Err(OpenError::damaged(location, &"a job's command or environment is garbled"));
    }
    if commits < seen.commits {
        let watermark = location.state_dir.join(LAST_COMMIT);
        return Err(OpenError::Behind { database: path.clone(), lost: seen.commits - commits, watermark });
    }

    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(sql_error)?;
    // A copy that was put back may be readable by all, and it holds environments.
    for file in [path.clone(), with_suffix(path, "-wal")] {
        let _ = fs::set_permissions(file, fs::Permissions::from_mode(0o600));
    }
    connection.execute_batch(SETTINGS).map_err(sql_error)?;
    migrate(&mut connection, version, MIGRATIONS).map_err(sql_error)?;
    let counters = take_over(&connection, seen.last_job).map_err(sql_error)?;
    Ok((connection, counters, warning))
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    // Closing must not fold the write-ahead log into a file that turns out to be damaged.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.busy_timeout(std::time::Duration::from_secs(1))?;
    connection.set_prepared_statement_cache_capacity(64);
    // This keeps a second server out, and spares each transaction its locks and shared memory.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    Ok(connection)
}

/// Builds it under another name, so that an empty or half-made file at `path` can only mean damage.
fn create(path: &Path, commits: i64) -> Result<(), Box<dyn std::error::Error>> {
    let (draft, folder) = (with_suffix(path, ".new"), path.parent().unwrap_or(path));
    fs::create_dir_all(folder)?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let mut connection = connect(&draft)?;
    connection.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL")?;
    migrate(&mut connection, 0, MIGRATIONS)?;
    connection.execute("UPDATE meta SET commits = ?1", [commits])?;
    drop(connection);
    // The log of a database that was moved aside belongs with that one.
    let _ = fs::rename(with_suffix(path, "-wal"), with_suffix(path, ".damaged-wal"));
    fs::rename(draft, path)?;
    Ok(File::open(folder)?.sync_all()?)
}

/// All of the missing steps, or none.
pub(super) fn migrate(connection: &mut Connection, from: u32, migrations: &[&str]) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for (version, migration) in (1u32..).zip(migrations).skip(from as usize) {
        transaction.execute_batch(migration)?;
        transaction.execute("UPDATE meta SET version = ?1", [version])?;
    }
    transaction.commit()
}

fn take_over(connection: &Connection, last_job: u32) -> rusqlite::Result<Counters> {
    connection.execute("UPDATE meta SET epoch = epoch + 1, last_job = max(last_job, ?1)", [last_job])?;
    let (epoch, commits, last_job, job_count) =
        connection.query_row("SELECT epoch, commits, last_job, job_count FROM meta", [], |row| row.try_into())?;
    Ok(Counters { epoch, commits, last_job, job_count })
}

/// Keeps the write-ahead log laid out. SQLite deletes it on closing, so this must be dropped after the connection:
/// the next start then finds room even on a disk that has filled up meanwhile.
pub(super) struct WalRoom(PathBuf);

impl WalRoom {
    pub(super) fn keep(database: &Path) -> Self {
        let _ = lay_out_wal(database);
        Self(database.to_owned())
    }
}

impl Drop for WalRoom {
    fn drop(&mut self) {
        let _ = lay_out_wal(&self.0);
    }
}

/// SQLite ignores what follows the last valid frame, and holds no lock on this file that closing it could drop.
fn lay_out_wal(path: &Path) -> io::Result<()> {
    let mut wal = File::options().append(true).create(true).mode(0o600).open(with_suffix(path, "-wal"))?;
    io::copy(&mut io::repeat(0).take(WAL_BYTES.saturating_sub(wal.metadata()?.len())), &mut wal)?;
    wal.sync_all()
}

fn has_wal_frames(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(with_suffix(path, "-wal")).and_then(|mut wal| wal.read_exact(&mut magic)).is_ok() && magic != [0; 4]
}

/// Whether a checkpoint might not fit.
pub(super) fn is_disk_full(path: &Path) -> bool {
    nix::sys::statvfs::statvfs(path).is_ok_and(|disk| {
        let free = if nix::unistd::geteuid().is_root() { disk.blocks_free() } else { disk.blocks_available() };
        // Some filesystems report no size at all.
        disk.blocks() > 0 && free * disk.fragment_size() < WAL_BYTES / 4
    })
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
