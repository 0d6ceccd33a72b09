//! What comes of opening a database of either kind: one that is ready, or the reason why not.

use std::path::{Path, PathBuf};

use trainyard_model::Warning;
use trainyard_model::spec::shell::quote;

use super::database::Database;
use super::{Address, Error, Result};

/// A database that has passed its checks, and is locked.
pub(super) struct OpenedDatabase {
    pub(super) database: Box<dyn Database>,
    pub(super) version: usize,
    /// The highest id that is known to have been given out.
    pub(super) last_job: u32,
    pub(super) warning: Option<Warning>,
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
            (error @ (Error::Behind(_) | Error::NewerRecord(_)), _) => {
                Self::Unavailable { database, problem: error.to_string() }
            }
            (Error::Superseded, _) => Self::Taken { database },
        }
    }

    /// Refuses a schema of a later release, before anything has been written to it.
    pub(super) fn check_version(address: &Address, found: usize, database: &dyn Database) -> Result<(), Self> {
        let known = database.migrations().len();
        if found > known { Err(Self::Newer { database: address.to_string(), found, known }) } else { Ok(()) }
    }
}
