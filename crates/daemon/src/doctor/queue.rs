//! The config, the daemon, and where they keep the state.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use trainyard_agent::{GpuSurvey, WorkDir};
use trainyard_client::{Client, Error};
use trainyard_content::disk;
use trainyard_model::api::{ApiErrorKind, DaemonStatus, NodeState, VERSION};
use trainyard_model::{Size, WarningKind, count};
use trainyard_sdk::local::{DaemonError, SavedFlags};
use trainyard_sdk::{Home, Observer, Target};
use trainyard_server::{Address, DatabaseFile, OpenError, set_aside_command};

use super::finding::{CheckOutcome, Diagnosis, DoctorCheck};
use crate::{db_snapshot, host_warnings, work_dir};

const DOCTOR_STATUS_TIMEOUT: Duration = Duration::from_secs(10);
/// With less free space, submits are about to be refused.
const CRITICAL_FREE_SPACE: Size = Size(50 << 20);
/// This is less than one checkpoint of a large model.
const LOW_FREE_SPACE: Size = Size(5 << 30);
const RESTART_REMEDY: &str =
    "run `trainyard daemon stop`, which leaves jobs running; the next command starts it afresh";

pub(super) fn config(home: Result<&Home, &anyhow::Error>) -> Vec<Diagnosis> {
    let check = DoctorCheck("config");
    let home = match home {
        Ok(home) => home,
        Err(error) => {
            return vec![check.failed(format!("{error:#}"), "mend that; until then the queue cannot be checked")];
        }
    };
    let mut findings = Vec::new();
    if let Err(error) = home.config.check_deferred() {
        findings.push(check.failed(error.to_string(), "mend that; until then submits are refused"));
    }
    let recipes = home.recipes();
    let file = home.config_file();
    for name in recipes.names() {
        if let Some(Err(problem)) = recipes.find(&name) {
            findings.push(check.warning(problem, format!("mend that to use the recipe {name}")));
        }
    }
    for (name, keys) in home.config.deferred.checkouts().unwrap_or_default() {
        if let Some(folder) = keys.cwd
            && !Path::new(&folder).is_dir()
        {
            let remedy = format!("correct [checkouts] {name}");
            findings.push(check.warning(format!("{folder} is not on this host"), remedy));
        }
    }
    if home.config.token.is_some() && file.metadata().is_ok_and(|it| it.mode() & 0o044 != 0) {
        findings.push(check.warning("others can read its token", format!("chmod 600 {}", file.display())));
    }
    if findings.is_empty() {
        let files: Vec<_> = home.config_files.iter().filter(|it| it.exists()).map(|it| it.to_string_lossy()).collect();
        let summary = if files.is_empty() {
            format!("there is none, and none is needed; it would be {}", file.display())
        } else {
            files.join(" and ")
        };
        findings.push(check.ok(summary));
    }
    findings
}

pub(super) async fn daemon(home: &Home, gpus: Option<&GpuSurvey>, observer: &dyn Observer) -> Vec<Diagnosis> {
    let check = DoctorCheck("daemon");
    let target = match Target::find(home, observer) {
        Ok(target) => target,
        Err(error) => {
            return vec![check.with_message(CheckOutcome::Failed, &format!("{:#}", anyhow::Error::from(error)))];
        }
    };
    let agents = agents_here(home);
    let is_only_a_node = match &target {
        Target::Own => !home.is_daemon_running(),
        Target::Remote(_, token) => token.is_none(),
        Target::Shared => false,
    };
    if is_only_a_node && !agents.is_empty() {
        return vec![
            check.ok(format!("the agent of {} runs here; its server is checked only with a token", agents.join(", "))),
        ];
    }
    let client = target.client(home);
    let answer = tokio::time::timeout(DOCTOR_STATUS_TIMEOUT, client.status()).await.unwrap_or(Err(Error::Interrupted));
    vec![match (answer, &target) {
        (Ok(status), _) => return running_daemon(&status, &client, &target, gpus).await,
        (Err(error @ Error::Incompatible { .. }), _) => check.with_message(CheckOutcome::Failed, &error.to_string()),
        (Err(_), Target::Own) if home.is_daemon_running() => {
            check.failed(format!("it does not answer; its log is {}", home.daemon_log().display()), RESTART_REMEDY)
        }
        (Err(_), Target::Own) if SavedFlags::load(&home.state).is_ok_and(|flags| flags.is_server) => {
            check.failed("this host's server is not running", "start `trainyard server` again")
        }
        (Err(_), Target::Own) => check.ok("none is running; the next command starts one"),
        (Err(Error::NoDaemon), Target::Shared) => {
            check.with_message(CheckOutcome::Failed, &DaemonError::SharedIsDown.to_string())
        }
        (Err(error), Target::Remote(url, _)) if error.kind() == Some(ApiErrorKind::Forbidden) => {
            check.ok(format!("{url} takes this token, which is a node's"))
        }
        (Err(error), _) => check.failed(error.to_string(), "check the URL, the token, and that the server runs"),
    }]
}

fn agents_here(home: &Home) -> Vec<String> {
    let mut work_dirs = Vec::new();
    for kind in ["nodes", "clusters"] {
        work_dirs.extend(disk::children(&home.state.join(kind)));
    }
    work_dirs.extend(home.config.work_dir.clone());
    work_dirs.retain(|root| WorkDir::at(root).is_in_use());
    work_dirs.iter().map(|root| root.display().to_string()).collect()
}

async fn running_daemon(
    status: &DaemonStatus,
    client: &Client,
    target: &Target,
    gpus: Option<&GpuSurvey>,
) -> Vec<Diagnosis> {
    let check = DoctorCheck("daemon");
    let version = &status.version;
    let mut findings = vec![match target {
        _ if version == VERSION => check.ok(format!(
            "version {version}, with {} running and {} queued",
            count(status.running, "job"),
            status.queued
        )),
        Target::Own => check.warning(format!("it is version {version}, and this client {VERSION}"), RESTART_REMEDY),
        _ => check.warning(
            format!("it is version {version}, and this client {VERSION}"),
            "upgrade the older one; a restart of the daemon or server leaves jobs running",
        ),
    }];
    if target.is_own() && status.standalone && !status.executor.is_cluster() {
        if has_replaced_binary(status.pid) && version == VERSION {
            findings.push(check.warning("its binary has been replaced since it started", RESTART_REMEDY));
        }
        // A daemon that has found no GPU at its start does not look again.
        let found = gpus.map_or(0, |survey| survey.cards.len());
        if found > 0 && status.gpus == 0 {
            findings.push(check.failed(format!("it knows of no GPU, and this host has {found}"), RESTART_REMEDY));
        }
    }
    // For this host, other checks report these warnings.
    let is_reported_elsewhere = |kind: &WarningKind| {
        target.is_own()
            && (matches!(kind, WarningKind::NetworkFilesystem | WarningKind::NoLingering)
                || status.standalone && *kind == WarningKind::Driver)
    };
    for warning in &status.warnings {
        if !is_reported_elsewhere(&warning.kind) {
            findings.push(check.with_message(CheckOutcome::Warning, &warning.summary));
        }
    }

    findings.extend(nodes(client, version).await);
    findings
}

/// `version` is the server's. A token that may not list the nodes gives no findings.
async fn nodes(client: &Client, version: &str) -> Vec<Diagnosis> {
    let check = DoctorCheck("nodes");
    let mut findings = Vec::new();
    for node in client.nodes().await.map(|page| page.items).unwrap_or_default() {
        let name = &node.name;
        findings.extend(match node.state {
            NodeState::Unreachable => Some(check.warning(
                format!("{name} is unreachable"),
                format!("start its agent, or give up its jobs with `trainyard node remove {name}`"),
            )),
            NodeState::Draining | NodeState::Drained | NodeState::Stopped => {
                Some(check.warning(format!("{name} takes no jobs"), format!("trainyard node resume {name}")))
            }
            NodeState::Ready if node.version != version => Some(check.warning(
                format!("{name} has version {}, and its server {version}", node.version),
                "upgrade the older one, and restart it; jobs go on",
            )),
            NodeState::Ready if node.gpus > node.max_parallel => Some(check.warning(
                format!("{name} has {} GPUs, and runs {} at once", node.gpus, count(node.max_parallel, "job")),
                format!("trainyard node set {name} --max-parallel {}", node.gpus),
            )),
            NodeState::Ready | NodeState::Removed => None,
        });
    }
    findings
}

fn has_replaced_binary(pid: u32) -> bool {
    std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|binary| !binary.exists())
}

pub(super) async fn database(home: &Home, name: Result<&str, &anyhow::Error>) -> Diagnosis {
    let check = DoctorCheck("database");
    let (name, path) = match name {
        Ok(name) => (name, Path::new(name)),
        Err(error) => return check.skipped(format!("{error:#}")),
    };
    if !path.is_absolute() {
        return check.skipped(format!("{name} is for PostgreSQL's own pg_amcheck to check"));
    } else if !path.exists() || !home.state.exists() {
        return check.skipped("you have none on this host");
    }
    let Err(error) = db_snapshot::with_snapshot(home, path, DatabaseFile::check).await else {
        return check.ok(format!("{name} is sound, all {} of it", Size(disk::size(path))));
    };
    match error.downcast_ref() {
        Some(OpenError::Damaged { problem, .. }) => check.failed(
            format!("{name} is damaged: {problem}"),
            format!("stop the daemon, run `{}`, and `trainyard restore` a backup", set_aside_command(path)),
        ),
        _ => check.with_message(CheckOutcome::Failed, &format!("{error:#}")),
    }
}

/// Gives one finding for each filesystem that trainyard writes to.
pub(super) fn disks(home: &Home, database: Option<String>) -> Vec<Diagnosis> {
    let database = database.map(PathBuf::from).filter(|it| it.is_absolute());
    let check = DoctorCheck("filesystem");
    let mut findings = vec![match &database {
        Some(file) => match host_warnings::for_database(home, &Address::Sqlite(file.clone())) {
            Some(warning) => check.with_message(CheckOutcome::Warning, &warning.summary),
            None => check.ok("the state is on a local one"),
        },
        None => check.skipped("there is no file of a database to look at"),
    }];

    let config = &home.config;
    let public_outputs = Some(PathBuf::from(work_dir::PUBLIC_OUTPUTS)).filter(|it| !home.is_isolated && it.exists());
    let folders = [
        Some(home.state.clone()),
        database,
        config.work_dir.clone().or(public_outputs),
        config.cache_dir.clone(),
        config.slurm_work_dir.clone(),
    ];
    let mut seen_devices = BTreeSet::new();
    for folder in folders.into_iter().flatten() {
        if seen_devices.insert(device_of(&folder)) {
            findings.push(free_space(&folder, config.min_free_disk));
        }
    }
    findings
}

/// A path that does not exist yet will be on the device of its nearest ancestor that does.
fn device_of(path: &Path) -> Option<u64> {
    let metadata = path.ancestors().find_map(|ancestor| ancestor.metadata().ok())?;
    Some(metadata.dev())
}

fn free_space(folder: &Path, least: Option<Size>) -> Diagnosis {
    let check = DoctorCheck("disk");
    let place = folder.display();
    let Some(free) = disk::free_space(folder).map(Size) else { return check.skipped(format!("{place} tells no size")) };
    let summary = format!("{free} free for {place}");
    let remedy = "`trainyard prune` makes room, and [node] work_dir moves the logs and outputs";
    match least {
        Some(least) if free < least => check.failed(format!("{summary}, below [node] min_free_disk = {least}"), remedy),
        _ if free < CRITICAL_FREE_SPACE => check.failed(summary, remedy),
        None if free < LOW_FREE_SPACE => check.warning(summary, remedy),
        _ => check.ok(summary),
    }
}
