//! `backup` and `restore`.

mod folder;
mod mirror;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use folder::Folder;
use trainyard_content::disk;
use trainyard_model::{JobId, Selector, Size, count};
use trainyard_server::{Address, Restored, set_aside_command};

use crate::daemon::{self, lock};
use crate::home::Home;
use crate::output;
use crate::route::Route;

const BACKUP: &str = "\
It has the jobs, their logs and metrics, the snapshots and data sets, the tokens and your config, but no output folders.
The queue goes on meanwhile. A later backup to the same folder copies only the files that have changed.

Examples:
  trainyard backup /mnt/backups/trainyard
  trainyard restore /mnt/backups/trainyard";

const RESTORE: &str = "\
It replaces no file. Jobs that were waiting at the backup are held, since they may have run after it.

Examples:
  trainyard restore /mnt/backups/trainyard
  TRAINYARD_HOME=/tmp/trial trainyard restore /mnt/backups/trainyard";

/// Copy this host's queue to a folder, while it runs
#[derive(clap::Args)]
#[command(after_help = BACKUP)]
pub(crate) struct Backup {
    /// A new or empty folder, or that of an earlier backup
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// Bring back a queue from a backup
#[derive(clap::Args)]
#[command(after_help = RESTORE)]
pub(crate) struct Restore {
    /// The folder of the backup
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
            std::fs::rename(&draft, backup.database()).and_then(|()| disk::sync_filesystem(&self.folder))?;
        } else {
            output::warning(&format!("the jobs and tokens are in {database}; back that up with pg_dump"));
        }
        output::remark(&format!("the backup in {} has {}", self.folder.display(), Size(disk::size(&self.folder))));
        Ok(())
    }
}

impl Restore {
    pub(super) fn execute(self) -> Result<()> {
        let backup = Folder::open(&self.folder)?;
        // The config says where all else goes, so the checks come before it and again after it.
        let before = Home::find()?;
        before.lock().exists().then(|| claim(&before, &backup)).transpose()?;
        backup.give_config(&before)?;
        let home = Home::find()?;
        let (_lock, database) = claim(&home, &backup)?;
        backup.give_files(&home)?;
        let Some(database) = database else {
            output::remark("the files are back; the backup has no database, so bring that back with pg_restore");
            return Ok(());
        };
        let work_ids: Vec<_> = [false, true].iter().filter_map(|&it| daemon::own_work_dir(&home, it).id()).collect();
        database.parent().map(std::fs::create_dir_all).transpose()?;
        let Restored { lost, held } = trainyard_server::restore(&backup.database(), &database, &home.state, &work_ids)?;

        output::remark(&format!("the queue is back as it was at {}", output::job::when(backup.label.made_at)));
        if backup.label.node != home.node {
            let (was, file) = (&backup.label.node, home.config_file().display());
            output::warning(&format!(
                "it was the queue of {was}; if this host takes its place, set [node] name in {file}"
            ));
        }
        if !lost.is_empty() {
            output::warning(&format!(
                "of {} that ran then the end is unknown: {}",
                count(lost.len(), "job"),
                ranges(lost)
            ));
        }
        if !held.is_empty() {
            output::warning(&format!(
                "{} that waited then may have run since. Cancel any that has, and then: trainyard release {}",
                count(held.len(), "job"),
                ranges(held)
            ));
        }
        Ok(())
    }
}

/// Gives the lock of the state folder, and the place for the backup's database if it has one.
fn claim(home: &Home, backup: &Folder) -> Result<(File, Option<PathBuf>)> {
    home.create()?;
    let running = "a daemon or server is running here; `trainyard daemon stop` ends it and leaves the jobs running";
    let lock = lock::try_take(&home.lock())?.context(running)?;
    let mut work_dirs = [false, true].map(|for_slurm| daemon::own_work_dir(home, for_slurm)).into_iter();
    let originals = work_dirs.find(|it| backup.label.state != home.state && it.root != home.state && it.id().is_some());
    if let Some(work_dir) = originals {
        let (folder, config) = (work_dir.root.display(), home.config_file().display());
        bail!(
            "{folder} is the work folder of the queue in {}; take work_dir out of {config}",
            backup.label.state.display()
        );
    }
    match home.database() {
        _ if !backup.database().exists() => Ok((lock, None)),
        Address::Sqlite(file) if file.exists() && backup.label.state != home.state && !file.starts_with(&home.root) => {
            bail!(
                "{} is another queue's; take [server] database out of {}",
                file.display(),
                home.config_file().display()
            )
        }
        Address::Sqlite(file) if file.exists() => {
            bail!("there is a database already. To set it aside:  {}", set_aside_command(&file))
        }
        Address::Sqlite(file) => Ok((lock, Some(file))),
        address @ Address::Postgres(_) => bail!("the backup is of SQLite, and the config names {address}"),
    }
}

fn ranges(mut ids: Vec<JobId>) -> String {
    ids.sort_unstable();
    let runs = ids.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| Selector::between(run[0], run[run.len() - 1]).to_string());
    runs.collect::<Vec<_>>().join(" ")
}
