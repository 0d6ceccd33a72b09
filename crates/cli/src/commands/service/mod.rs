mod unit;

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use trainyard_client::Client;
use trainyard_model::spec::environment::TOKEN;
use unit::Unit;

use super::agent::Agent;
use super::daemon::DaemonFlags;
use super::server::{DATABASE, Server};
use crate::home::{self, Home};
use crate::runtime;
use crate::{daemon, output};

pub(super) const EXAMPLES: &str = "\
Root gets a system unit, and anyone else a user unit. Stopping or restarting it leaves the jobs running.

Examples:
  trainyard service install
  sudo trainyard service install daemon --shared
  trainyard service install server --listen 0.0.0.0:7070
  sudo --preserve-env=TRAINYARD_TOKEN trainyard service install agent --server https://head:7070";

/// What the unit must have of this shell, to use the same folders and trust the same certificates.
const CARRIED: [&str; 6] =
    ["HOME", "TRAINYARD_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"];

#[derive(clap::Subcommand)]
pub(crate) enum Service {
    /// Write a systemd unit for the daemon (the default), a server or an agent, and print its path
    #[command(after_help = EXAMPLES)]
    Install {
        #[command(subcommand)]
        kind: Option<Kind>,
        /// Put it here, and not where systemd looks
        #[arg(long = "to", value_name = "DIR", global = true)]
        dir: Option<PathBuf>,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum Kind {
    /// The queue of this machine
    Daemon(DaemonFlags),
    Server(Server),
    Agent(Agent),
}

impl Service {
    pub(super) fn execute(self) -> Result<()> {
        let (Self::Install { kind, dir }, home) = (self, Home::find()?);
        let unit = kind.unwrap_or_else(|| Kind::Daemon(DaemonFlags::default())).unit(&home)?;
        let is_system = nix::unistd::geteuid().is_root();
        let folder = match dir {
            Some(dir) => std::path::absolute(dir)?,
            None if is_system => "/etc/systemd/system".into(),
            None => home::config_home()?.join("systemd/user"),
        };

        let carried =
            |name| Some((name, std::path::absolute(std::env::var_os(name)?).ok()?.to_string_lossy().into_owned()));
        let cluster = daemon::cluster::variables();
        let mut variables: Vec<_> = CARRIED.into_iter().filter_map(carried).collect();
        if unit.arguments.iter().any(|it| it.starts_with("--slurm")) || daemon::Flags::load(&home.state)?.is_slurm() {
            variables.extend(cluster.iter().map(|(name, value)| (name.as_str(), value.clone())));
        }
        let [path, secrets] = ["service", "env"].map(|ending| folder.join(unit.name()).with_extension(ending));
        let binary = std::env::current_exe()?;
        if !unit.secrets.is_empty() {
            write(&secrets, &unit.secrets_text(), 0o600)?;
        }
        write(&path, &unit.text(&binary.to_string_lossy(), &variables, &secrets.to_string_lossy(), is_system), 0o644)?;
        writeln!(io::stdout(), "{}", path.display())?;

        let systemctl = if is_system { "systemctl" } else { "systemctl --user" };
        let steps = [
            (unit.kind != "agent" && daemon::is_running(&home)).then(|| "trainyard daemon stop".to_owned()),
            (!is_system).then(|| "loginctl enable-linger".to_owned()),
            Some(format!("{systemctl} daemon-reload")),
            Some(format!("{systemctl} enable --now {}", unit.name())),
        ];
        output::remark(&format!(
            "its state is in {}. To start it now and at each boot:\n  {}",
            home.root.display(),
            steps.into_iter().flatten().collect::<Vec<_>>().join("\n  ")
        ));
        Ok(())
    }
}

impl Kind {
    /// Refuses what the command itself would.
    fn unit(self, home: &Home) -> Result<Unit> {
        let libpq =
            trainyard_server::PostgresUrl::variables().filter_map(|name| Some((name, std::env::var(name).ok()?)));
        let words = |fixed: &[&str], flags: Vec<String>| fixed.iter().map(ToString::to_string).chain(flags).collect();
        Ok(match self {
            Self::Daemon(flags) => {
                flags.check()?;
                let arguments = words(&["daemon", "start", "--foreground"], flags.to_arguments());
                Unit { kind: "daemon", arguments, secrets: libpq.collect() }
            }
            Self::Server(server) => {
                server.plan(home)?;
                let arguments = words(&["server"], server.listen.iter().map(|it| format!("--listen={it}")).collect());
                let secrets = server.database.map(|database| (DATABASE, database)).into_iter().chain(libpq).collect();
                Unit { kind: "server", arguments, secrets }
            }
            Self::Agent(agent) => {
                let ((url, token), settings) = (agent.server(home)?, agent.settings.overrides()?.to_flags());
                match runtime()?.block_on(Client::remote(url.clone(), Some(token)).whoami()) {
                    Err(error) if error.is_transient() => {
                        output::warning(&format!("{error}, so the token is unchecked"));
                    }
                    caller => {
                        drop(daemon::node_of(&caller?, agent.name.clone().or_else(|| home.config.node_name.clone()))?);
                    }
                }
                let named = agent.name.map(|name| format!("--name={name}"));
                let flags = [format!("--server={url}")]
                    .into_iter()
                    .chain(named)
                    .chain(agent.slurm.then(|| "--slurm".to_owned()));
                let flags = flags.chain(settings.into_iter().map(|(flag, value)| format!("{flag}={value}")));
                Unit {
                    kind: "agent",
                    arguments: words(&["agent"], flags.collect()),
                    secrets: vec![(TOKEN, token.to_string())],
                }
            }
        })
    }
}

fn write(path: &Path, text: &str, mode: u32) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        Ok(draft.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
