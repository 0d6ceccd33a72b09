//! Installing a daemon, a server or an agent as a systemd unit.

mod unit;

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use trainyard_model::spec::environment::TOKEN;
use trainyard_sdk::cluster::Cluster;
use trainyard_sdk::local::SavedFlags;
use trainyard_sdk::{Home, Observer, runtime};
use trainyard_server::PostgresUrl;
use unit::{Unit, UnitKind};

use crate::agent::{AgentOptions, RemoteAgent};
use crate::control::FlagChanges;
use crate::serve::{ServePlan, ServerOptions};

/// The unit needs these of the installing shell, to use the same folders and trust the same certificates.
const PATH_VARIABLES: [&str; 6] =
    ["HOME", "TRAINYARD_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// The process that a unit is to run.
pub enum ServiceRequest {
    Daemon(FlagChanges),
    Server(ServerOptions),
    Agent(AgentOptions),
}

pub struct InstalledService {
    pub unit_file: PathBuf,
    /// The commands that start it now and at each boot.
    pub next_steps: Vec<String>,
}

/// Refuses what the process itself would refuse. Without a `folder`, the unit goes where systemd looks for it.
pub fn install(
    home: &Home,
    request: ServiceRequest,
    folder: Option<PathBuf>,
    observer: &dyn Observer,
) -> Result<InstalledService> {
    let unit = match request {
        ServiceRequest::Daemon(flags) => daemon_unit(home, &flags)?,
        ServiceRequest::Server(options) => server_unit(home, options)?,
        ServiceRequest::Agent(options) => agent_unit(home, options, observer)?,
    };
    let is_system = crate::is_root();
    let folder = match folder {
        Some(folder) => std::path::absolute(folder)?,
        None if is_system => "/etc/systemd/system".into(),
        None => home.config_home()?.join("systemd/user"),
    };
    let variables = unit_variables(home, &unit)?;
    let unit_file = folder.join(unit.name()).with_extension("service");
    let secrets_file = unit_file.with_extension("env");
    let binary = std::env::current_exe()?;
    if !unit.secrets.is_empty() {
        write_atomically(&secrets_file, &unit.secrets_text(), 0o600)?;
    }
    let text = unit.text(&binary.to_string_lossy(), &variables, &secrets_file.to_string_lossy(), is_system);
    write_atomically(&unit_file, &text, 0o644)?;

    let mut next_steps = Vec::new();
    if unit.kind != UnitKind::Agent && home.is_daemon_running() {
        next_steps.push("trainyard daemon stop".to_owned());
    }
    if !is_system {
        next_steps.push("loginctl enable-linger".to_owned());
    }
    let systemctl = if is_system { "systemctl" } else { "systemctl --user" };
    next_steps.push(format!("{systemctl} daemon-reload"));
    next_steps.push(format!("{systemctl} enable --now {}", unit.name()));
    Ok(InstalledService { unit_file, next_steps })
}

fn daemon_unit(home: &Home, flags: &FlagChanges) -> Result<Unit> {
    flags.check(home)?;
    let mut arguments = ["daemon", "start", "--foreground"].map(String::from).to_vec();
    if let Some(number) = flags.max_parallel {
        arguments.push(format!("--max-parallel={}", number.map_or("auto".to_owned(), |number| number.to_string())));
    }
    if let Some(address) = &flags.listen {
        arguments.push(format!("--listen={}", address.as_deref().unwrap_or("off")));
    }
    arguments.extend(flags.shared.map(|is_on| format!("--shared={is_on}")));
    arguments.extend(flags.executor.map(|executor| executor.daemon_flag().to_owned()));
    Ok(Unit { kind: UnitKind::Daemon, arguments, secrets: libpq_variables(home) })
}

fn server_unit(home: &Home, options: ServerOptions) -> Result<Unit> {
    ServePlan::of_server(home, &options)?;
    let mut arguments = vec!["server".to_owned()];
    arguments.extend(options.listen.map(|address| format!("--listen={address}")));
    let mut secrets = Vec::from_iter(options.database.map(|url| (trainyard_sdk::config::DATABASE_VARIABLE, url)));
    secrets.extend(libpq_variables(home));
    Ok(Unit { kind: UnitKind::Server, arguments, secrets })
}

fn agent_unit(home: &Home, options: AgentOptions, observer: &dyn Observer) -> Result<Unit> {
    let agent = RemoteAgent::new(home, options)?;
    match runtime()?.block_on(agent.client().whoami()) {
        Err(error) if error.is_transient() => observer.warning(&format!("{error}, so the token is unchecked")),
        caller => {
            agent.node_name(home, &caller?)?;
        }
    }
    let RemoteAgent { url, token, options } = agent;
    let mut arguments = vec!["agent".to_owned(), format!("--server={url}")];
    arguments.extend(options.name.map(|name| format!("--name={name}")));
    arguments.extend(options.executor.cluster().map(|cluster| cluster.flag.to_owned()));
    arguments.extend(options.overrides.to_flags().into_iter().map(|(flag, value)| format!("{flag}={value}")));
    Ok(Unit { kind: UnitKind::Agent, arguments, secrets: vec![(TOKEN, token.to_string())] })
}

fn libpq_variables(home: &Home) -> Vec<(&'static str, String)> {
    PostgresUrl::variables().filter_map(|name| Some((name, home.environment.text(name)?.to_owned()))).collect()
}

fn unit_variables(home: &Home, unit: &Unit) -> Result<Vec<(String, String)>> {
    let mut variables = Vec::new();
    for name in PATH_VARIABLES {
        if let Some(path) = home.environment.non_empty(name).and_then(|path| std::path::absolute(path).ok()) {
            variables.push((name.to_owned(), path.to_string_lossy().into_owned()));
        }
    }
    let cluster = match Cluster::all().find(|cluster| unit.arguments.iter().any(|it| it.starts_with(cluster.flag))) {
        Some(named) => Some(named),
        None => SavedFlags::load(&home.state)?.executor().cluster(),
    };
    if let Some(cluster) = cluster {
        variables.extend(cluster.variables_in(&home.environment));
    }
    Ok(variables)
}

fn write_atomically(path: &Path, text: &str, mode: u32) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
        temporary.write_all(text.as_bytes())?;
        temporary.as_file().set_permissions(Permissions::from_mode(mode))?;
        temporary.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
