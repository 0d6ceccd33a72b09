//! Backing up this host's queue while it runs, and restoring it.

mod folder;
mod mirror;
mod restore;

use std::path::Path;

use anyhow::{Result, bail, ensure};
use folder::BackupFolder;
pub use restore::{LostJob, RestoreReport, restore};
use trainyard_content::disk;
use trainyard_model::Size;
use trainyard_sdk::{Home, Observer, Target};

use crate::db_snapshot;

/// Gives the size of the backup. One that is in `folder` already is brought up to date.
pub async fn back_up(home: &Home, folder: &Path, observer: &dyn Observer) -> Result<Size> {
    match Target::find(home, observer)? {
        Target::Own => ensure!(home.lock().exists(), "there is no queue in {}", home.state.display()),
        Target::Shared => bail!("this host's queue is shared, and root's to back up"),
        Target::Remote(url, _) => bail!("the queue is at {url}; run this there, as its user and without a token"),
    }
    let backup = BackupFolder::create(home, folder)?;
    // The database is read first and put in place last, so that it names no file that the backup lacks.
    let database = db_snapshot::database_name(home).await?;
    let new_copy = backup.database().with_added_extension("new");
    let is_sqlite = Path::new(&database).is_absolute();
    if is_sqlite {
        db_snapshot::with_snapshot(home, database.as_ref(), |file| file.copy_to(&new_copy)).await?;
    }
    backup.save_files(home)?;
    disk::sync_filesystem(folder)?;
    if is_sqlite {
        std::fs::rename(&new_copy, backup.database())?;
    } else {
        observer.warning(&format!("the jobs and tokens are in {database}; back that up with pg_dump"));
    }
    backup.finish(database)?;
    Ok(Size(disk::size(folder)))
}
