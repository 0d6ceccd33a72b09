//! Bringing a queue back from a backup. No file is replaced, and a trial beside the original must not disturb that.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use trainyard_model::{JobId, NodeName, Timestamp};
use trainyard_sdk::local::SavedFlags;
use trainyard_sdk::{Environment, Home};
use trainyard_server::{Address, Destination, Restored, set_aside_command};

use super::folder::BackupFolder;
use crate::{lock, settings, work_dir};

const ANY_LOCAL_PORT: &str = "127.0.0.1:0";

pub struct RestoreReport {
    /// Where the queue is now.
    pub home: Home,
    pub made_at: Timestamp,
    /// The node whose queue it was.
    pub node: NodeName,
    /// The original queue is still on this host.
    pub is_trial: bool,
    /// The backup's config, if the user has another, which has been kept.
    pub other_config: Option<PathBuf>,
    pub lost: Vec<LostJob>,
    /// These were unfinished at the backup, and may have run after it.
    pub held: Vec<JobId>,
    pub is_server: bool,
}

/// A job that was running at the backup.
pub struct LostJob {
    pub id: JobId,
    /// The pid of its supervisor, if that still runs.
    pub supervisor: Option<i32>,
}

/// Gives no report if the jobs are in PostgreSQL, and so are not in the backup.
pub fn restore(environment: &Environment, folder: &Path) -> Result<Option<RestoreReport>> {
    let find_home = || Home::find(environment.clone(), Some(crate::support()));
    let backup = BackupFolder::open(folder)?;
    // The config says where all else goes, so the checks come before it is restored and again after that.
    let before = find_home()?;
    if before.lock().exists() {
        claim_state(&before, &backup)?;
    }
    backup.restore_config(&before)?;
    let home = find_home()?;
    let (_lock, database) = claim_state(&home, &backup)?;
    backup.restore_files(&home)?;
    if !SavedFlags::path(&home.state).exists() {
        flags_for(&home, &backup)?.save(&home.state)?;
    }

    let work_ids = work_dir::all_of_daemon(&home).iter().filter_map(trainyard_agent::WorkDir::id).collect();
    let is_trial = backup.is_trial_in(&home);
    let destination = Destination { work_ids, is_trial, original_runs: is_trial && backup.original_runs() };
    let Some(database) = database else {
        destination.await_database(&home.state)?;
        return Ok(None);
    };
    if let Some(folder) = database.parent() {
        fs::create_dir_all(folder)?;
    }
    let restored = trainyard_server::restore(&backup.database(), &database, &home.state, &destination)?;
    Ok(Some(report(restored, home, &backup)))
}

/// In another state folder, the queue takes neither the original's socket, nor its port, nor its database.
fn flags_for(home: &Home, backup: &BackupFolder) -> Result<SavedFlags> {
    if SavedFlags::path(&home.state).exists() {
        return Ok(SavedFlags::load(&home.state)?);
    }
    let flags = backup.flags()?;
    if backup.is_of(home) {
        return Ok(flags);
    }
    // On the config's address the original's agents would join the trial, which has their tokens.
    let has_originals_address = backup.is_trial_in(home) && home.config.listen.is_some();
    let listen = has_originals_address.then(|| ANY_LOCAL_PORT.to_owned());
    Ok(SavedFlags { shared: false, listen, server_database: None, ..flags })
}

/// Gives the lock of the state folder, and the place for the backup's database if it has one.
fn claim_state(home: &Home, backup: &BackupFolder) -> Result<(File, Option<PathBuf>)> {
    home.create()?;
    let running = "a daemon or server is running here; `trainyard daemon stop` ends it and leaves the jobs running";
    let lock = lock::try_take(&home.lock())?.context(running)?;
    let config = home.config_file().display();
    let original = backup.metadata.state.display();
    for work_dir in work_dir::all_of_daemon(home) {
        let is_the_originals = !backup.is_of(home) && work_dir.root != home.state && work_dir.id().is_some();
        let folder = work_dir.root.display();
        ensure!(
            !is_the_originals,
            "{folder} is the work folder of the queue in {original}; take work_dir out of {config}"
        );
    }
    let database = settings::next_database(home, flags_for(home, backup)?)?;
    match database.parse() {
        Ok(Address::Postgres(_)) if backup.is_trial_in(home) && backup.was_made_from(&database) => {
            bail!(
                "{database} is the database of the queue in {original}; name another as [server] database in {config}"
            )
        }
        _ if !backup.database().exists() => Ok((lock, None)),
        Ok(Address::Sqlite(file)) if !file.exists() => Ok((lock, Some(file))),
        Ok(Address::Sqlite(file)) if backup.is_of(home) || file.starts_with(&home.root) => {
            bail!("there is a database already. To set it aside:  {}", set_aside_command(&file))
        }
        Ok(Address::Sqlite(_)) => bail!("{database} is another queue's; take [server] database out of {config}"),
        _ => bail!("the backup is of SQLite, and this queue has {database}"),
    }
}

fn report(Restored { lost, held }: Restored, home: Home, backup: &BackupFolder) -> RestoreReport {
    let is_trial = backup.is_trial_in(&home);
    let has_other_config = match (fs::read(backup.config()), fs::read(home.config_file())) {
        (Ok(saved), Ok(current)) => saved != current,
        _ => false,
    };
    let lost = lost.into_iter().map(|(id, attempt)| {
        let supervisor = backup.supervisor_of(attempt).filter(|process| !is_trial && process.is_alive());
        LostJob { id, supervisor: supervisor.map(|process| process.pid) }
    });
    RestoreReport {
        made_at: backup.metadata.made_at,
        node: backup.metadata.node.clone(),
        is_trial,
        other_config: has_other_config.then(|| backup.config()),
        lost: lost.collect(),
        held,
        is_server: SavedFlags::load(&home.state).is_ok_and(|flags| flags.is_server),
        home,
    }
}
