//! What is amiss around a daemon, a server or an agent. Each warning is also logged.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use trainyard_agent::WorkDir;
use trainyard_model::{Warning, WarningKind};
use trainyard_server::Address;
use trainyard_supervisor::{host, limits};

use crate::home::Home;

pub(crate) fn of_database(home: &Home, database: &Address) -> Option<Warning> {
    let Address::Sqlite(file) = database else { return None };
    let summary = format!(
        "{database} is on {}, where a database is slow and may be damaged; set [server] database in {} to a file on a \
         local disk",
        host::network_filesystem(file)?,
        home.config_file().display()
    );
    Some(warning(WarningKind::NetworkFilesystem, summary))
}

pub(super) async fn of_jobs(work_dir: &WorkDir, for_others: bool) -> Vec<Warning> {
    let lingering = host::user_without_lingering().map(|user| {
        let loss = if work_dir.is_for_slurm {
            "this process, which submits and requeues the jobs"
        } else {
            "the jobs or delete their shared memory"
        };
        let summary = format!(
            "logging out may end {loss}; run `loginctl enable-linger {user}`, and if \
             logind has KillUserProcesses=yes, use `trainyard service install`"
        );
        warning(WarningKind::NoLingering, summary)
    });
    let binding = Some(limits::binding()).filter(|limits| !limits.is_empty()).map(|limits| {
        let summary = format!(
            "the daemon was started under {}, which binds every job; to lift that, stop it and start it from \
             another shell",
            limits.join(", ")
        );
        warning(WarningKind::Limits, summary)
    });
    let is_closed = |folder: &&Path| folder.metadata().is_ok_and(|it| it.permissions().mode() & 0o001 == 0);
    let closed =
        work_dir.outputs.ancestors().find(is_closed).filter(|_| for_others && nix::unistd::geteuid().is_root());
    let closed = closed.map(|folder| {
        let summary = format!(
            "other users cannot enter {}, so their jobs cannot reach their output folders; run `chmod o+x` on it, or \
             set [node] work_dir",
            folder.display()
        );
        warning(WarningKind::ClosedOutputs, summary)
    });
    let mask = if work_dir.is_for_slurm { None } else { trainyard_agent::inherited_mask().await };
    let mask = mask.map(|mask| {
        let summary = format!(
            "the daemon was started with {mask}, so jobs get no other GPUs unless [node] gpus names them; to offer \
             all, stop it and start it without that"
        );
        warning(WarningKind::InheritedMask, summary)
    });
    [lingering, binding, closed, mask].into_iter().flatten().collect()
}

fn warning(kind: WarningKind, summary: String) -> Warning {
    tracing::warn!("{summary}");
    Warning::new(kind, summary)
}
