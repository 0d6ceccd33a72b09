//! The SQLite file as `doctor`, `backup` and `restore` read it, from outside the server.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags};
use trainyard_content::disk;

use super::{CheckDepth, Sqlite, with_suffix};
use crate::store::database::Database;
use crate::store::{Address, Error, OpenError};

pub struct DatabaseFile(Sqlite);

impl DatabaseFile {
    /// Opens a file that no server has open.
    pub fn at_rest(path: &Path) -> Result<Self, OpenError> {
        Sqlite::connect(path).map(Self).map_err(failed(path))
    }

    /// Opens a file that has no write-ahead log, or that its server has frozen, and ignores any lock on it.
    pub fn frozen(path: &Path) -> Result<Self, OpenError> {
        let uri = format!("file:{}?immutable=1", percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC));
        let connection =
            Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI);
        let connection = connection.map_err(Error::from).map_err(failed(path))?;
        Sqlite::from_connection(connection, path).map(Self).map_err(failed(path))
    }

    /// Checks every page and index.
    pub fn check(&self) -> Result<(), OpenError> {
        self.0.examine(CheckDepth::Thorough).map(drop)
    }

    /// Checks the file first, so that no damaged copy takes the place of a sound one. The copy is not synced.
    pub fn copy_to(&self, copy: &Path) -> Result<(), OpenError> {
        self.0.examine(CheckDepth::Quick)?;
        remove_with_wal(copy).map_err(Error::from).map_err(failed(copy))?;
        self.0.execute("VACUUM INTO ?1", &[copy.to_string_lossy().as_ref().into()]).map_err(failed(copy))?;
        Ok(())
    }
}

/// Makes `draft`, which nobody has open, the database.
pub(crate) fn put_in_place(draft: &Path, database: &Path) -> io::Result<()> {
    // The log of a database that was moved aside belongs with that one. Mostly there is none, and this fails.
    let _ = fs::rename(with_suffix(database, "-wal"), with_suffix(database, ".damaged-wal"));
    fs::rename(draft, database)?;
    remove_with_wal(draft)?;
    File::open(database.parent().unwrap_or(database))?.sync_all()
}

fn remove_with_wal(database: &Path) -> io::Result<()> {
    disk::remove(database)?;
    disk::remove(&with_suffix(database, "-wal"))
}

fn failed(path: &Path) -> impl FnOnce(Error) -> OpenError {
    |error| OpenError::from_store(&Address::Sqlite(path.to_owned()), error)
}
