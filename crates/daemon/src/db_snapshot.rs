//! Reading a consistent state of a SQLite database from outside, whether or not its daemon runs.
//!
//! A running server folds its write-ahead log into the file, and then holds its checkpoints back. This process reads
//! the file itself, so that no job's environment crosses the API.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use tokio::time::timeout;
use trainyard_client::Client;
use trainyard_sdk::Home;
use trainyard_sdk::local::SavedFlags;
use trainyard_server::{DatabaseFile, OpenError};

use crate::{lock, settings};

const DATABASE_NAME_TIMEOUT: Duration = Duration::from_secs(5);

/// The database of the queue in `home`, without its password: the one that is in use, or else the one that would be.
pub(crate) async fn database_name(home: &Home) -> Result<String> {
    match timeout(DATABASE_NAME_TIMEOUT, Client::local(home.socket()).status()).await {
        Ok(Ok(status)) => Ok(status.database),
        Ok(Err(_)) => Ok(settings::next_database(home, SavedFlags::load(&home.state)?)?),
        Err(_) => bail!("the daemon does not answer"),
    }
}

/// A queue that runs goes on while `read` does. One that is stopped cannot be started meanwhile.
pub(crate) async fn with_snapshot<T>(
    home: &Home,
    path: &Path,
    read: impl FnOnce(&DatabaseFile) -> Result<T, OpenError>,
) -> Result<T> {
    if let Some(_lock) = lock::try_take(&home.lock())? {
        return Ok(read(&DatabaseFile::at_rest(path)?)?);
    }
    let _freeze = Client::local(home.socket()).freeze().await?;
    let written_at = || -> Option<SystemTime> { path.metadata().ok()?.modified().ok() };
    let before = written_at();
    let outcome = DatabaseFile::frozen(path).and_then(|file| read(&file));
    ensure!(written_at() == before, "the daemon was stopped while its database was being read; try again");
    Ok(outcome?)
}
