//! `backup` and `restore`.

use std::path::Path;

use anyhow::Result;
use trainyard_daemon::backup::{self, LostJob, RestoreReport};
use trainyard_model::count;
use trainyard_sdk::Environment;

use crate::commands::find_home;
use crate::output::{self, TerminalObserver, job};

pub(super) fn back_up(folder: &Path) -> Result<()> {
    let size = trainyard_sdk::runtime()?.block_on(backup::back_up(&find_home()?, folder, &TerminalObserver))?;
    output::remark(&format!("the backup in {} has {size}", folder.display()));
    Ok(())
}

pub(super) fn restore(folder: &Path) -> Result<()> {
    match backup::restore(&Environment::of_process(), folder)? {
        Some(report) => describe_restore(report),
        None => output::remark(
            "the files are back, and pg_restore brings the jobs. At the next start here, those that were unfinished \
             are held, since they may have run after the dump",
        ),
    }
    Ok(())
}

fn describe_restore(mut report: RestoreReport) {
    let config = report.home.config_file().display();
    output::remark(&format!("the queue is back, from the backup of {}", job::local_time(report.made_at)));
    if let Some(other) = &report.other_config {
        output::warning(&format!("{config} is kept, and differs from {}", other.display()));
    }
    if report.node != report.home.node {
        output::warning(&format!(
            "it was the queue of {}; for this host to take its place, set [node] name to that in {config} and restore \
             again",
            report.node
        ));
    }
    for LostJob { id, supervisor } in &report.lost {
        let fate = match supervisor {
            Some(pid) => format!("it still runs, with its GPUs, and `kill {pid}` stops it"),
            None => "its end is unknown".to_owned(),
        };
        output::warning(&format!("job {id} was running, and now counts as lost; {fate}"));
    }

    report.held.sort_unstable();
    let jobs = count(report.held.len(), "job");
    match output::joined(job::id_ranges(&report.held), " ") {
        None => {}
        Some(_) if report.is_trial => output::warning(&format!(
            "the original is on this host, so leave {jobs} held here: a release would do its work a second time"
        )),
        Some(ids) => output::warning(&format!(
            "{jobs} may have run since, and will begin no attempt. Cancel any that has, and then: trainyard release \
             {ids}"
        )),
    }
    if report.is_server {
        output::remark("start `trainyard server` again, with the flags that it had");
    }
}
