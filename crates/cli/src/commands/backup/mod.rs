//! `backup` and `restore`.

mod folder;
mod mirror;
mod restore;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use folder::Folder;
pub(crate) use restore::Restore;
use trainyard_content::disk;
use trainyard_model::Size;

use crate::home::Home;
use crate::route::Route;
use crate::{daemon, output};

const EXAMPLES: &str = "\
It has the jobs, their logs and metrics, the snapshots and data sets, the tokens and your config, but no output folders.
The queue goes on meanwhile. A later backup to the same folder copies only the files that have changed.

Examples:
  trainyard backup /mnt/backups/trainyard
  trainyard restore /mnt/backups/trainyard";

/// Copy this host's queue to a folder, while it runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Backup {
    /// A new or empty folder, or that of an earlier backup
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Backup {
    pub(super) async fn execute(self) -> Result<()> {
        let home = Home::find()?;
        match Route::find(&home)? {
            Route::Own => ensure!(home.lock().exists(), "there is no queue in {}", home.state.display()),
            Route::Shared => bail!("this host's queue is shared, and root's to back up"),
            Route::Remote(url, _) => bail!("the queue is at {url}; run this there, as its user and without a token"),
        }
        let backup = Folder::for_backup_of(&home, &self.folder)?;
        // The database is read first and put in place last, so that it names no file that the backup lacks.
        let (database, draft) = (daemon::database_of(&home).await?, backup.database().with_added_extension("new"));
        let is_file = Path::new(&database).is_absolute();
        if is_file {
            daemon::with_database(&home, database.as_ref(), |file| file.copy_to(&draft)).await?;
        }
        backup.take_files(&home)?;
        disk::sync_filesystem(&self.folder)?;
        if is_file {
            std::fs::rename(&draft, backup.database())?;
        } else {
            output::warning(&format!("the jobs and tokens are in {database}; back that up with pg_dump"));
        }
        backup.finish(database)?;
        output::remark(&format!("the backup in {} has {}", self.folder.display(), Size(disk::size(&self.folder))));
        Ok(())
    }
}
