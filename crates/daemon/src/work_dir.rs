//! Where an agent keeps its attempts, outputs and cache.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use trainyard_agent::WorkDir;
use trainyard_model::NodeName;
use trainyard_sdk::Home;
use trainyard_sdk::config::ExecutorKind;

/// Where root puts the output folders of other users, who cannot enter its home.
pub(crate) const PUBLIC_OUTPUTS: &str = "/var/lib/trainyard/outputs";

/// Where the daemon's own agent has its attempts and logs.
pub(crate) fn of_daemon(home: &Home, executor: ExecutorKind) -> WorkDir {
    WorkDir::at(&executor.configured_work_dir(&home.config, &home.node).unwrap_or_else(|| home.state.clone()))
}

/// The same for each executor, since a queue may have had several.
pub(crate) fn all_of_daemon(home: &Home) -> [WorkDir; 2] {
    ExecutorKind::ALL.map(|executor| of_daemon(home, executor))
}

/// Chooses the folders of the agent of `node`. With `for_others` it gets the jobs of other users too, and as root
/// opens the way to their outputs.
pub(crate) fn prepare(
    home: &Home,
    node: &NodeName,
    default_root: PathBuf,
    for_others: bool,
    executor: ExecutorKind,
) -> Result<WorkDir> {
    let configured = executor.configured_work_dir(&home.config, node);
    let is_placed_by_user = home.is_isolated || configured.is_some() || executor.is_cluster();
    let root = configured.unwrap_or(default_root);
    let switches_user = for_others && crate::is_root();
    let outputs = if switches_user && !is_placed_by_user { PUBLIC_OUTPUTS.into() } else { root.join("outputs") };
    if switches_user {
        create_for_all_users(&outputs, home).with_context(|| format!("cannot create {}", outputs.display()))?;
    }
    // Locks do not reach from one host to another, so each node has its own cache.
    let cache = match &home.config.cache_dir {
        Some(folder) => folder.join(&node.0),
        None => outputs.with_file_name("cache"),
    };
    Ok(WorkDir { root, outputs, cache, is_shared: executor.is_cluster() })
}

/// Lets everyone pass through those folders above `outputs` that are trainyard's own.
fn create_for_all_users(outputs: &Path, home: &Home) -> io::Result<()> {
    trainyard_supervisor::outputs::create_root(outputs)?;
    for folder in outputs.ancestors().take_while(|folder| folder.starts_with(&home.root)) {
        let mode = folder.metadata()?.permissions().mode();
        fs::set_permissions(folder, Permissions::from_mode(mode | 0o011))?;
    }
    Ok(())
}
