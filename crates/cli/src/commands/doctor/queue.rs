//! The config, the daemon, and where they keep the state.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use trainyard_agent::{Survey, WorkDir};
use trainyard_client::{Client, Error};
use trainyard_content::disk;
use trainyard_model::api::{DaemonStatus, NodeState, VERSION};
use trainyard_model::{Size, WarningKind, count};
use trainyard_server::{Address, DatabaseFile, OpenError, set_aside_command};

use super::{Check, Finding, Verdict};
use crate::daemon::{self, Flags, shared, surroundings};
use crate::home::Home;
use crate::route::Route;

const PATIENCE: Duration = Duration::from_secs(10);
/// With less, submits are about to be refused.
const NO_ROOM: Size = Size(50 << 20);
/// Less than one checkpoint of a large model.
const LITTLE_ROOM: Size = Size(5 << 30);
const RESTART: &str = "run `trainyard daemon stop`, which leaves jobs running; the next command starts it afresh";

pub(super) fn config(home: Result<&Home, &anyhow::Error>) -> Vec<Finding> {
    let check = Check("config");
    let home = match home {
        Ok(home) => home,
        Err(error) => {
            return vec![check.failed(format!("{error:#}"), "mend that; until then the queue cannot be checked")];
        }
    };
    let mut findings = Vec::new();
    let slip = home.config.on_demand.check().err();
    findings.extend(slip.map(|slip| check.failed(slip.0, "mend that; until then submits are refused")));
    let (recipes, file) = (home.recipes(), home.config_file());
    let broken = recipes.names().into_iter().filter_map(|name| Some((recipes.find(&name)?.err()?, name)));
    findings
        .extend(broken.map(|(problem, name)| check.warning(problem, format!("mend that to use the recipe {name}"))));
    let checkouts = home.config.on_demand.checkouts().unwrap_or_default().into_iter();
    for (name, folder) in checkouts.filter_map(|(name, keys)| Some((name, keys.cwd?))) {
        let absent = || check.warning(format!("{folder} is not on this host"), format!("correct [checkouts] {name}"));
        findings.extend((!Path::new(&folder).is_dir()).then(absent));
    }
    if home.config.token.is_some() && file.metadata().is_ok_and(|it| it.mode() & 0o044 != 0) {
        findings.push(check.warning("others can read its token", format!("chmod 600 {}", file.display())));
    }
    if findings.is_empty() {
        let files: Vec<_> = home.config_files.iter().filter(|it| it.exists()).map(|it| it.to_string_lossy()).collect();
        let none = || format!("there is none, and none is needed; it would be {}", file.display());
        findings.push(check.ok(if files.is_empty() { none() } else { files.join(" and ") }));
    }
    findings
}

pub(super) async fn daemon(home: &Home, gpus: Option<&Survey>) -> Vec<Finding> {
    let check = Check("daemon");
    let route = match Route::find(home) {
        Ok(route) => route,
        Err(error) => return vec![check.told(Verdict::Failed, &format!("{error:#}"))],
    };
    let agents = agents_here(home);
    let is_only_a_node = match &route {
        Route::Own => !daemon::is_running(home),
        Route::Remote(_, token) => token.is_none(),
        Route::Shared => false,
    };
    if is_only_a_node && !agents.is_empty() {
        return vec![
            check.ok(format!("the agent of {} runs here; its server is checked only with a token", agents.join(", "))),
        ];
    }
    let client = route.client(home);
    let answer = tokio::time::timeout(PATIENCE, client.status()).await.unwrap_or(Err(Error::Interrupted));
    vec![match (answer, &route) {
        (Ok(status), _) => return running(&status, &client, &route, gpus).await,
        (Err(error @ Error::Incompatible { .. }), _) => check.told(Verdict::Failed, &error.to_string()),
        (Err(_), Route::Own) if daemon::is_running(home) => {
            check.failed(format!("it does not answer; its log is {}", home.daemon_log().display()), RESTART)
        }
        (Err(_), Route::Own) if Flags::load(&home.state).is_ok_and(|flags| flags.is_server) => {
            check.failed("this host's server is not running", "start `trainyard server` again")
        }
        (Err(_), Route::Own) => check.ok("none is running; the next command starts one"),
        (Err(Error::NoDaemon), Route::Shared) => check.told(Verdict::Failed, shared::IS_DOWN),
        (Err(error), Route::Remote(url, _)) if error.kind() == Some("forbidden") => {
            check.ok(format!("{url} takes this token, which is a node's"))
        }
        (Err(error), _) => check.failed(error.to_string(), "check the URL, the token, and that the server runs"),
    }]
}

fn agents_here(home: &Home) -> Vec<String> {
    let by_default = ["nodes", "clusters"].into_iter().flat_map(|kind| disk::children(&home.state.join(kind)));
    let in_use = by_default.chain(home.config.work_dir.clone()).filter(|root| WorkDir::at(root).is_in_use());
    in_use.map(|root| root.display().to_string()).collect()
}

async fn running(status: &DaemonStatus, client: &Client, route: &Route, gpus: Option<&Survey>) -> Vec<Finding> {
    let (check, version) = (Check("daemon"), &status.version);
    let mut findings = vec![match route {
        _ if version == VERSION => check.ok(format!(
            "version {version}, with {} running and {} queued",
            count(status.running, "job"),
            status.queued
        )),
        Route::Own => check.warning(format!("it is version {version}, and this client {VERSION}"), RESTART),
        _ => check.warning(
            format!("it is version {version}, and this client {VERSION}"),
            "upgrade the older one; a restart of the daemon or server leaves jobs running",
        ),
    }];
    if matches!(route, Route::Own) && status.standalone && !status.executor.is_cluster() {
        if is_replaced(status.pid) && version == VERSION {
            findings.push(check.warning("its binary has been replaced since it started", RESTART));
        }
        // One that has found none at its start does not look again.
        if let Some(found) = gpus.map(|it| it.cards.len()).filter(|&found| found > 0 && status.gpus == 0) {
            findings.push(check.failed(format!("it knows of no GPU, and this host has {found}"), RESTART));
        }
    }
    // Of this host, other checks tell these.
    let is_known = |kind: &WarningKind| {
        matches!(route, Route::Own)
            && (matches!(kind, WarningKind::NetworkFilesystem | WarningKind::NoLingering)
                || status.standalone && *kind == WarningKind::Driver)
    };
    findings.extend(
        status.warnings.iter().filter(|it| !is_known(&it.kind)).map(|it| check.told(Verdict::Warning, &it.summary)),
    );

    for node in client.nodes().await.map(|page| page.items).unwrap_or_default() {
        let (check, name) = (Check("nodes"), &node.name);
        findings.extend(match node.state {
            NodeState::Unreachable => Some(check.warning(
                format!("{name} is unreachable"),
                format!("start its agent, or give up its jobs with `trainyard node remove {name}`"),
            )),
            NodeState::Draining | NodeState::Drained | NodeState::Stopped => {
                Some(check.warning(format!("{name} takes no jobs"), format!("trainyard node resume {name}")))
            }
            NodeState::Ready if node.version != *version => Some(check.warning(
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

fn is_replaced(pid: u32) -> bool {
    std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|binary| !binary.exists())
}

pub(super) async fn database(home: &Home, name: Result<&str, &anyhow::Error>) -> Finding {
    let check = Check("database");
    let (name, path) = match name {
        Ok(name) => (name, Path::new(name)),
        Err(error) => return check.skipped(format!("{error:#}")),
    };
    if !path.is_absolute() {
        return check.skipped(format!("{name} is for PostgreSQL's own pg_amcheck to check"));
    } else if !path.exists() || !home.state.exists() {
        return check.skipped("you have none on this host");
    }
    let Err(error) = daemon::with_database(home, path, DatabaseFile::check).await else {
        return check.ok(format!("{name} is sound, all {} of it", Size(disk::size(path))));
    };
    match error.downcast_ref() {
        Some(OpenError::Damaged { problem, .. }) => check.failed(
            format!("{name} is damaged: {problem}"),
            format!("stop the daemon, run `{}`, and `trainyard restore` a backup", set_aside_command(path)),
        ),
        _ => check.told(Verdict::Failed, &format!("{error:#}")),
    }
}

/// One finding for each filesystem that trainyard writes to.
pub(super) fn disks(home: &Home, database: Option<String>) -> Vec<Finding> {
    let database = database.map(PathBuf::from).filter(|it| it.is_absolute());
    let remote = database.clone().and_then(|file| surroundings::of_database(home, &Address::Sqlite(file)));
    let mut findings = vec![match (remote, &database) {
        (Some(warning), _) => Check("filesystem").told(Verdict::Warning, &warning.summary),
        (None, Some(_)) => Check("filesystem").ok("the state is on a local one"),
        (None, None) => Check("filesystem").skipped("there is no file of a database to look at"),
    }];

    let config = &home.config;
    let open = Some(PathBuf::from(daemon::OPEN_OUTPUTS)).filter(|it| !home.is_chosen && it.exists());
    let placed = [database, config.work_dir.clone().or(open), config.cache_dir.clone(), config.slurm_work_dir.clone()];
    let (mut folders, mut devices) = (vec![home.state.clone()], BTreeSet::new());
    folders.extend(placed.into_iter().flatten());
    folders.retain(|folder| devices.insert(folder.ancestors().find_map(|it| it.metadata().ok()).map(|it| it.dev())));
    findings.extend(folders.iter().map(|folder| room(folder, config.min_free_disk)));
    findings
}

fn room(folder: &Path, least: Option<Size>) -> Finding {
    let (check, place) = (Check("disk"), folder.display());
    let Some(free) = disk::free_space(folder).map(Size) else { return check.skipped(format!("{place} tells no size")) };
    let summary = format!("{free} free for {place}");
    let remedy = "`trainyard prune` makes room, and [node] work_dir moves the logs and outputs";
    match least {
        Some(least) if free < least => check.failed(format!("{summary}, below [node] min_free_disk = {least}"), remedy),
        _ if free < NO_ROOM => check.failed(summary, remedy),
        None if free < LITTLE_ROOM => check.warning(summary, remedy),
        _ => check.ok(summary),
    }
}
