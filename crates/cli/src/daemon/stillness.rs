//! A look at a SQLite database from outside, whether or not its daemon runs.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use tokio::time::timeout;
use trainyard_client::Client;
use trainyard_server::{DatabaseFile, OpenError};

use super::{Flags, lock};
use crate::home::Home;

const PATIENCE: Duration = Duration::from_secs(5);

/// The database of the queue in `home`, as it is shown: the one that is in use, or else the one that would be.
pub(crate) async fn database_of(home: &Home) -> Result<String> {
    match timeout(PATIENCE, Client::local(home.socket()).status()).await {
        Ok(Ok(status)) => return Ok(status.database),
        Ok(Err(_)) => {}
        Err(_) => bail!("the daemon does not answer"),
    }
    Ok(Flags::load(&home.state)?.database(home))
}

/// The queue goes on meanwhile. One that is stopped cannot be started.
pub(crate) async fn with_database<T>(
    home: &Home,
    path: &Path,
    look: impl FnOnce(&DatabaseFile) -> Result<T, OpenError>,
) -> Result<T> {
    if let Some(_lock) = lock::try_take(&home.lock())? {
        return Ok(look(&DatabaseFile::at_rest(path)?)?);
    }
    let _freeze = Client::local(home.socket()).freeze().await?;
    let written_at = || -> Option<SystemTime> { path.metadata().ok()?.modified().ok() };
    let (before, outcome) = (written_at(), DatabaseFile::frozen(path).and_then(|file| look(&file)));
    ensure!(written_at() == before, "the daemon was stopped while its database was being read; try again");
    Ok(outcome?)
}
