use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use trainyard_model::{JobId, Selector, count};
use trainyard_server::{Address, Destination, Restored, set_aside_command};

use super::folder::Folder;
use crate::daemon::{self, Flags, lock};
use crate::home::Home;
use crate::output;

const ANY_LOCAL_PORT: &str = "127.0.0.1:0";
const EXAMPLES: &str = "\
It replaces no file. Jobs that were unfinished at the backup are held, since they may have run after it.

Examples:
  trainyard restore /mnt/backups/trainyard
  TRAINYARD_HOME=/tmp/trial trainyard restore /mnt/backups/trainyard";

/// Bring back a queue from a backup
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Restore {
    /// The folder of the backup
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Restore {
    pub(crate) fn execute(self) -> Result<()> {
        let backup = Folder::open(&self.folder)?;
        // The config says where all else goes, so the checks come before it and again after it.
        let before = Home::find()?;
        before.lock().exists().then(|| claim(&before, &backup)).transpose()?;
        backup.give_config(&before)?;
        let home = Home::find()?;
        let (_lock, database) = claim(&home, &backup)?;
        backup.give_files(&home)?;
        if !Flags::path(&home.state).exists() {
            flags_for(&home, &backup)?.save(&home.state)?;
        }
        let work_ids = [false, true].iter().filter_map(|&it| daemon::own_work_dir(&home, it).id()).collect();
        let is_trial = backup.is_tried_in(&home);
        let destination = Destination { work_ids, is_trial, original_runs: is_trial && backup.original_runs() };
        let Some(database) = database else {
            destination.await_database(&home.state)?;
            output::remark(
                "the files are back, and pg_restore brings the jobs. At the next start here, those that were unfinished \
                 are held, since they may have run after the dump",
            );
            return Ok(());
        };
        database.parent().map(std::fs::create_dir_all).transpose()?;
        report(trainyard_server::restore(&backup.database(), &database, &home.state, &destination)?, &home, &backup);
        Ok(())
    }
}

/// In another state folder it takes neither the original's socket, nor its port, nor its database.
fn flags_for(home: &Home, backup: &Folder) -> Result<Flags> {
    if Flags::path(&home.state).exists() {
        return Flags::load(&home.state);
    }
    let flags = backup.flags()?;
    if backup.is_of(home) {
        return Ok(flags);
    }
    // On the config's address the original's agents would join it, and it has their tokens.
    let has_originals_address = backup.is_tried_in(home) && home.config.listen.is_some();
    let listen = has_originals_address.then(|| ANY_LOCAL_PORT.to_owned());
    Ok(Flags { shared: false, listen, server_database: None, ..flags })
}

/// Gives the lock of the state folder, and the place for the backup's database if it has one.
fn claim(home: &Home, backup: &Folder) -> Result<(File, Option<PathBuf>)> {
    home.create()?;
    let running = "a daemon or server is running here; `trainyard daemon stop` ends it and leaves the jobs running";
    let lock = lock::try_take(&home.lock())?.context(running)?;
    let (config, original) = (home.config_file().display(), backup.label.state.display());
    for work_dir in [false, true].map(|for_slurm| daemon::own_work_dir(home, for_slurm)) {
        let is_the_originals = !backup.is_of(home) && work_dir.root != home.state && work_dir.id().is_some();
        let folder = work_dir.root.display();
        ensure!(
            !is_the_originals,
            "{folder} is the work folder of the queue in {original}; take work_dir out of {config}"
        );
    }
    let database = flags_for(home, backup)?.database(home);
    match database.parse() {
        Ok(Address::Postgres(_)) if backup.is_tried_in(home) && backup.was_made_from(&database) => {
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

fn report(Restored { lost, held }: Restored, home: &Home, backup: &Folder) {
    let (label, config) = (&backup.label, home.config_file());
    output::remark(&format!("the queue is back, from the backup of {}", output::job::local_time(label.made_at)));
    let is_a_trial = backup.is_tried_in(home);
    let differs = |old: &Path| std::fs::read(old).is_ok_and(|old| std::fs::read(config).is_ok_and(|new| new != old));
    if differs(&backup.config()) {
        output::warning(&format!("{} is kept, and differs from {}", config.display(), backup.config().display()));
    }
    if label.node != home.node {
        output::warning(&format!(
            "it was the queue of {}; for this host to take its place, set [node] name to that in {} and restore again",
            label.node,
            config.display()
        ));
    }
    for (job, attempt) in lost {
        let fate = match backup.supervisor_of(attempt).filter(|it| !is_a_trial && it.is_alive()) {
            Some(supervisor) => format!("it still runs, with its GPUs, and `kill {}` stops it", supervisor.pid),
            None => "its end is unknown".to_owned(),
        };
        output::warning(&format!("job {job} was running, and now counts as lost; {fate}"));
    }
    let jobs = count(held.len(), "job");
    match held[..] {
        [] => {}
        _ if is_a_trial => output::warning(&format!(
            "the original is on this host, so leave {jobs} held here: a release would do its work a second time"
        )),
        _ => output::warning(&format!(
            "{jobs} may have run since, and will begin no attempt. Cancel any that has, and then: trainyard release {}",
            ranges(held)
        )),
    }
    if Flags::load(&home.state).is_ok_and(|flags| flags.is_server) {
        output::remark("start `trainyard server` again, with the flags that it had");
    }
}

fn ranges(mut ids: Vec<JobId>) -> String {
    ids.sort_unstable();
    let runs = ids.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| Selector::between(run[0], run[run.len() - 1]).to_string());
    runs.collect::<Vec<_>>().join(" ")
}
