//! The file, as another process than the server sees it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags};

use super::{Depth, Sqlite, with_suffix};
use crate::store::database::Database;
use crate::store::{Address, Error, OpenError};

pub struct DatabaseFile(Sqlite);

impl DatabaseFile {
    /// One that no server has open.
    pub fn at_rest(path: &Path) -> Result<Self, OpenError> {
        Sqlite::connect(path).map(Self).map_err(failed(path))
    }

    /// One that has no write-ahead log, or that its server has frozen. It is read past any lock.
    pub fn frozen(path: &Path) -> Result<Self, OpenError> {
        let uri = format!("file:{}?immutable=1", percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC));
        let connection =
            Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI);
        connection.map_err(Error::from).and_then(|it| Sqlite::on(it, path)).map(Self).map_err(failed(path))
    }

    /// Reads all of it.
    pub fn check(&self) -> Result<(), OpenError> {
        self.0.examine(Depth::Thorough).map(drop)
    }

    /// Checks it first, so that no damaged copy takes the place of a sound one. The copy is not synced.
    pub fn copy_to(&self, copy: &Path) -> Result<(), OpenError> {
        self.0.examine(Depth::Quick)?;
        let vacuum = |()| self.0.execute("VACUUM INTO ?1", &[copy.to_string_lossy().as_ref().into()]);
        remove_whole(copy).map_err(Error::from).and_then(vacuum).map(drop).map_err(failed(copy))
    }
}

/// Makes `draft`, which nobody has open, the database.
pub(crate) fn put_in_place(draft: &Path, database: &Path) -> io::Result<()> {
    // The log of a database that was moved aside belongs with that one.
    let _ = fs::rename(with_suffix(database, "-wal"), with_suffix(database, ".damaged-wal"));
    fs::rename(draft, database)?;
    remove_whole(draft)?;
    File::open(database.parent().unwrap_or(database))?.sync_all()
}

fn remove_whole(database: &Path) -> io::Result<()> {
    [database, &with_suffix(database, "-wal")].into_iter().try_for_each(trainyard_content::disk::remove)
}

fn failed(path: &Path) -> impl FnOnce(Error) -> OpenError {
    |error| OpenError::from_store(&Address::Sqlite(path.to_owned()), error)
}
