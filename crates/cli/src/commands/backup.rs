//! The flags of `backup` and `restore`.

use std::path::PathBuf;

const BACKUP_EXAMPLES: &str = "\
It has the jobs, their logs and metrics, the snapshots and data sets, the tokens and your config, but no output folders.
The queue goes on meanwhile. A later backup to the same folder copies only the files that have changed.

Examples:
  trainyard backup /mnt/backups/trainyard
  trainyard restore /mnt/backups/trainyard";

/// Copy this host's queue to a folder, while it runs
#[derive(clap::Args)]
#[command(after_help = BACKUP_EXAMPLES)]
pub(crate) struct BackupArgs {
    /// A new or empty folder, or that of an earlier backup
    #[arg(value_name = "DIR")]
    pub(crate) folder: PathBuf,
}

const RESTORE_EXAMPLES: &str = "\
It replaces no file. Jobs that were unfinished at the backup are held, since they may have run after it.

Examples:
  trainyard restore /mnt/backups/trainyard
  TRAINYARD_HOME=/tmp/trial trainyard restore /mnt/backups/trainyard";

/// Bring back a queue from a backup
#[derive(clap::Args)]
#[command(after_help = RESTORE_EXAMPLES)]
pub(crate) struct RestoreArgs {
    /// The folder of the backup
    #[arg(value_name = "DIR")]
    pub(crate) folder: PathBuf,
}
