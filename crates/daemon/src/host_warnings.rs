//! Warnings about the host and the shell in which a daemon, a server or an agent has been started.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use trainyard_agent::WorkDir;
use trainyard_model::{Warning, WarningKind};
use trainyard_sdk::Home;
use trainyard_server::Address;
use trainyard_supervisor::{host, limits};

pub(crate) fn log(warnings: &[Warning]) {
    for warning in warnings {
        tracing::warn!("{}", warning.summary);
    }
}

pub(crate) fn for_database(home: &Home, database: &Address) -> Option<Warning> {
    let Address::Sqlite(file) = database else { return None };
    let summary = format!(
        "{database} is on {}, where a database is slow and may be damaged; set [server] database in {} to a file on a \
         local disk",
        host::network_filesystem(file)?,
        home.config_file().display()
    );
    Some(Warning::new(WarningKind::NetworkFilesystem, summary))
}

/// With `for_others`, the agent gets the jobs of other users too.
pub(crate) async fn for_jobs(work_dir: &WorkDir, for_others: bool) -> Vec<Warning> {
    let mut warnings = Vec::new();
    warnings.extend(no_lingering(work_dir));
    warnings.extend(inherited_limits());
    if for_others && crate::is_root() {
        warnings.extend(closed_outputs(work_dir));
    }
    if !work_dir.is_shared {
        warnings.extend(inherited_mask().await);
    }
    warnings
}

fn no_lingering(work_dir: &WorkDir) -> Option<Warning> {
    let user = host::user_without_lingering()?;
    let loss = if work_dir.is_shared {
        "this process, which submits and requeues the jobs"
    } else {
        "the jobs or delete their shared memory"
    };
    let summary = format!(
        "logging out may end {loss}; run `loginctl enable-linger {user}`, and if logind has KillUserProcesses=yes, use \
         `trainyard service install`"
    );
    Some(Warning::new(WarningKind::NoLingering, summary))
}

fn inherited_limits() -> Option<Warning> {
    let limits = limits::remaining_restrictions();
    if limits.is_empty() {
        return None;
    }
    let summary = format!(
        "the daemon was started under {}, which binds every job; to lift that, stop it and start it from another shell",
        limits.join(", ")
    );
    Some(Warning::new(WarningKind::Limits, summary))
}

fn closed_outputs(work_dir: &WorkDir) -> Option<Warning> {
    let is_closed = |folder: &&Path| folder.metadata().is_ok_and(|it| it.permissions().mode() & 0o001 == 0);
    let summary = format!(
        "other users cannot enter {}, so their jobs cannot reach their output folders; run `chmod o+x` on it, or set \
         [node] work_dir",
        work_dir.outputs.ancestors().find(is_closed)?.display()
    );
    Some(Warning::new(WarningKind::ClosedOutputs, summary))
}

async fn inherited_mask() -> Option<Warning> {
    let mask = trainyard_agent::inherited_mask().await?;
    let summary = format!(
        "the daemon was started with {mask}, so jobs get no other GPUs unless [node] gpus names them; to offer all, \
         stop it and start it without that"
    );
    Some(Warning::new(WarningKind::InheritedMask, summary))
}
