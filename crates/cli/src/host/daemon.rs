//! `daemon start` and `daemon stop`.

use std::sync::Arc;

use anyhow::{Result, bail};
use trainyard_daemon::control::{self, FlagChanges, StartKind, StartReport};
use trainyard_model::count;
use trainyard_sdk::config::Config;
use trainyard_sdk::config::ExecutorKind;
use trainyard_sdk::local::login_node;
use trainyard_sdk::{Connection, Target};

use crate::commands::daemon::DaemonFlags;
use crate::commands::find_home;
use crate::output::{self, TerminalObserver};

pub(super) fn flag_changes(flags: DaemonFlags) -> FlagChanges {
    FlagChanges {
        max_parallel: flags.max_parallel.map(|value| value.0),
        listen: flags.listen.map(|value| value.0),
        shared: flags.shared,
        executor: flags.slurm.map(ExecutorKind::from_flags),
    }
}

pub(super) fn start(flags: DaemonFlags, foreground: bool) -> Result<()> {
    let home = find_home()?;
    if foreground {
        return control::start_in_foreground(&home, flag_changes(flags));
    }
    let connection = Connection::to(Target::Own, home, Arc::new(TerminalObserver));
    let report = control::start_in_background(&connection, flag_changes(flags))?;
    describe_start(&report, &connection.home.config);
    Ok(())
}

fn describe_start(report: &StartReport, config: &Config) {
    let status = &report.status;
    let verb = match report.kind {
        StartKind::Started => "has started",
        StartKind::Reloaded => "was running",
        StartKind::Restarted => "has restarted",
    };
    let capacity = match status.executor.cluster() {
        Some(cluster) => format!("its jobs go to {cluster}"),
        None => format!("{}, up to {} at once", count(status.gpus, "GPU"), count(status.max_parallel, "job")),
    };
    output::remark(&format!("the daemon {verb} (pid {}): {capacity}", status.pid));
    if status.shared {
        output::remark("it serves every user of this host");
    }
    if let Some(url) = &config.url {
        output::warning(&format!("the config has url = \"{url}\", so commands go there"));
    }
    if let Some(url) = &status.url {
        output::remark(&format!("it listens on {url}; `trainyard token create` makes a token for that"));
    }

    let set_on_node = report.own_node.as_ref().and_then(|node| node.overrides.max_parallel);
    match (set_on_node, report.flags.max_parallel, config.node.max_parallel) {
        (Some(set), ..) => output::remark(&format!("`node set --max-parallel {set}` holds until `node set --reset`")),
        (None, Some(flag), Some(key)) if flag != key => {
            output::remark(&format!("--max-parallel {flag} overrides the config's {key} until --max-parallel auto"));
        }
        _ => {}
    }
    if report.has_outdated_database {
        output::warning(&format!("it keeps using {} until it is stopped", status.database));
    }
}

pub(super) fn stop() -> Result<()> {
    let home = find_home()?;
    login_node::check_queue_is_here(&home, &TerminalObserver)?;
    let has_stopped = control::stop(&home)?;
    output::remark(match (has_stopped, Target::on_this_host(&home)?) {
        (true, Target::Shared) => "your own daemon has stopped, and any running jobs go on; the shared one is root's",
        (true, _) => "the daemon has stopped; any running jobs go on",
        (false, Target::Shared) => bail!("this host's daemon is shared, and root's to stop"),
        (false, _) => "no daemon is running",
    });
    Ok(())
}
