//! Where the config and the state are.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use trainyard_model::NodeName;

use crate::config::Config;

pub(crate) struct Home {
    pub(crate) config_file: PathBuf,
    pub(crate) config: Config,
    pub(crate) node: NodeName,
    /// One per host, since a home folder may be shared by hosts that know nothing of each other's processes.
    pub(crate) state: PathBuf,
}

impl Home {
    pub(crate) fn find() -> Result<Self> {
        let (config_dir, root) = match variable("TRAINYARD_HOME") {
            Some(home) => std::path::absolute(home).map(|home| (home.clone(), home))?,
            None => (xdg("XDG_CONFIG_HOME", ".config")?, xdg("XDG_STATE_HOME", ".local/state")?),
        };
        ensure!(root.to_str().is_some(), "the state folder {} is not UTF-8; set TRAINYARD_HOME", root.display());
        let config_file = config_dir.join("config.toml");
        let config = Config::load(&config_file)?;
        let node = config.node_name.clone().map_or_else(trainyard_supervisor::host::name, Ok)?;
        Ok(Self { config_file, config, state: root.join(&node), node: NodeName(node) })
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

        let siblings = state.parent().filter(|_| is_new).and_then(|root| fs::read_dir(root).ok()).into_iter().flatten();
        let hosts = siblings.flatten().filter(|entry| entry.path().join(LOCK).exists());
        Ok(hosts.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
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

    pub(crate) fn database(&self) -> PathBuf {
        self.config.database.clone().unwrap_or_else(|| self.state.join("queue.db"))
    }
}

const LOCK: &str = "daemon.lock";

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn xdg(name: &str, under_home: impl AsRef<Path>) -> Result<PathBuf> {
    let base = variable(name).filter(|base| base.is_absolute()).or_else(|| Some(env::home_dir()?.join(under_home)));
    Ok(base.context("cannot find the home folder; set TRAINYARD_HOME")?.join("trainyard"))
}
