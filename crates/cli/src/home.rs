//! Where the config and the state are.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use trainyard_model::NodeName;
use trainyard_recipe::Library;
use trainyard_server::Address;

use crate::config::Config;

const HOST_CONFIG: &str = "/etc/trainyard/config.toml";
pub(crate) const LOCK: &str = "daemon.lock";

pub(crate) struct Home {
    /// The host's, if it counts, and then the user's.
    pub(crate) config_files: Vec<PathBuf>,
    pub(crate) config: Config,
    pub(crate) node: NodeName,
    pub(crate) root: PathBuf,
    /// One per host, since a home folder may be shared by hosts that know nothing of each other's processes.
    pub(crate) state: PathBuf,
    /// By `TRAINYARD_HOME`, which makes a queue apart from all that the host has.
    pub(crate) is_chosen: bool,
}

impl Home {
    pub(crate) fn find() -> Result<Self> {
        let chosen = variable("TRAINYARD_HOME").map(std::path::absolute).transpose()?;
        let (config_files, root) = match &chosen {
            Some(home) => (vec![home.join("config.toml")], home.clone()),
            None => (
                vec![HOST_CONFIG.into(), config_home()?.join("trainyard/config.toml")],
                xdg("XDG_STATE_HOME", ".local/state")?.join("trainyard"),
            ),
        };
        ensure!(root.to_str().is_some(), "the state folder {} is not UTF-8; set TRAINYARD_HOME", root.display());
        let config = Config::load(&config_files)?;
        let node = config.node_name.clone().map_or_else(|| trainyard_supervisor::host::name().map(NodeName), Ok)?;
        Ok(Self { config_files, config, state: root.join(&node.0), root, node, is_chosen: chosen.is_some() })
    }

    /// Makes the state folder, for this user alone. If it is new, gives the other hosts that have state beside it.
    pub(crate) fn create(&self) -> Result<Vec<String>> {
        let (state, is_new) = (&self.state, !self.state.exists());
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(state).and_then(|()| state.metadata());
        let owner = created.with_context(|| format!("cannot create the state folder {}", state.display()))?.uid();
        // Under `sudo -E`, root would otherwise run the user's queue.
        ensure!(
            owner == nix::unistd::geteuid().as_raw(),
            "the state folder {} belongs to another user",
            state.display()
        );

        let siblings = is_new.then(|| fs::read_dir(&self.root).ok()).flatten().into_iter().flatten();
        let hosts = siblings.flatten().filter(|entry| entry.path().join(LOCK).exists());
        Ok(hosts.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    }

    /// The user's own.
    pub(crate) fn config_file(&self) -> &Path {
        &self.config_files[self.config_files.len() - 1]
    }

    pub(crate) fn recipes(&self) -> Library {
        Library(self.config_files.iter().map(|file| file.with_file_name("recipes")).collect())
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.state.join("daemon.sock")
    }

    pub(crate) fn lock(&self) -> PathBuf {
        self.state.join(LOCK)
    }

    pub(crate) fn daemon_log(&self) -> PathBuf {
        self.state.join("daemon.log")
    }

    pub(crate) fn database(&self) -> Address {
        self.config.database.clone().unwrap_or_else(|| Address::Sqlite(self.state.join("queue.db")))
    }

    pub(crate) fn content(&self) -> PathBuf {
        self.root.join("content")
    }

    /// This, the content and the certificate belong to no host, so that a server elsewhere can take over with them.
    pub(crate) fn uploads(&self) -> PathBuf {
        self.root.join("uploads")
    }

    pub(crate) fn certificate(&self) -> PathBuf {
        self.root.join("tls.pem")
    }
}

pub(crate) fn config_home() -> Result<PathBuf> {
    xdg("XDG_CONFIG_HOME", ".config")
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn xdg(name: &str, under_home: impl AsRef<Path>) -> Result<PathBuf> {
    let base = variable(name).filter(|base| base.is_absolute()).or_else(|| Some(env::home_dir()?.join(under_home)));
    base.context("cannot find the home folder; set TRAINYARD_HOME")
}
