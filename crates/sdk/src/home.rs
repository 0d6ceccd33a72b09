//! Where a user's config and state are.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use trainyard_model::NodeName;
use trainyard_recipe::{Library, Trainers};

use crate::config::{Config, ServerChecks};
use crate::local::lock;
use crate::{Environment, Error, Result};

const HOST_CONFIG: &str = "/etc/trainyard/config.toml";

/// What a client needs of the daemon's side to use a queue on its own host. Without it, only a server's URL works.
#[derive(Clone)]
pub struct DaemonSupport {
    /// A trainyard binary that has the daemon. A failure to find one is reported only if the daemon has to be started.
    pub program: Result<PathBuf, Arc<io::Error>>,
    pub checks: ServerChecks,
}

pub struct Home {
    pub environment: Environment,
    /// The host's file, unless `TRAINYARD_HOME` is set, and then the user's.
    pub config_files: Vec<PathBuf>,
    pub config: Config,
    /// The name that this host has, or would have, as a node.
    pub node: NodeName,
    pub root: PathBuf,
    /// There is one for each host, since a home folder may be shared by hosts that cannot see each other's processes.
    pub state: PathBuf,
    /// `TRAINYARD_HOME` is set, which makes a queue apart from the host's config and its shared daemon.
    pub is_isolated: bool,
    pub(crate) daemon_program: Option<Result<PathBuf, Arc<io::Error>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("cannot find the home folder; set TRAINYARD_HOME")]
    NoHomeFolder,
    #[error("the state folder {} is not UTF-8; set TRAINYARD_HOME", .0.display())]
    NotUtf8(PathBuf),
    #[error("the state folder {} belongs to another user", .0.display())]
    OwnedByAnother(PathBuf),
}

impl Home {
    /// Reads the config, and writes nothing.
    pub fn find(environment: Environment, daemon: Option<DaemonSupport>) -> Result<Self> {
        let isolated = environment.non_empty("TRAINYARD_HOME").map(|home| environment.resolve(home));
        let is_isolated = isolated.is_some();
        let (config_files, root) = if let Some(home) = isolated {
            let root = std::path::absolute(home)?;
            (vec![root.join("config.toml")], root)
        } else {
            let own_file = config_home(&environment)?.join("trainyard/config.toml");
            let root = xdg_folder(&environment, "XDG_STATE_HOME", ".local/state")?.join("trainyard");
            (vec![HOST_CONFIG.into(), own_file], root)
        };
        if root.to_str().is_none() {
            return Err(HomeError::NotUtf8(root).into());
        }

        let checks = daemon.as_ref().map(|daemon| daemon.checks).unwrap_or_default();
        let config = Config::load(&config_files, checks)?;
        let node = match &config.node_name {
            Some(name) => name.clone(),
            None => NodeName(trainyard_platform::host_name()?),
        };
        Ok(Self {
            environment,
            config_files,
            config,
            state: root.join(&node.0),
            root,
            node,
            is_isolated,
            daemon_program: daemon.map(|daemon| daemon.program),
        })
    }

    /// Makes the state folder, for this user alone. If it is new, gives the other hosts that have a queue beside it.
    pub fn create(&self) -> Result<Vec<String>> {
        let state = &self.state;
        let is_new = !state.exists();
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(state).and_then(|()| state.metadata());
        let owner = created.map_err(Error::cannot("create the state folder", state))?.uid();
        // Under `sudo -E`, root would otherwise run the user's queue.
        if owner != nix::unistd::geteuid().as_raw() {
            return Err(HomeError::OwnedByAnother(state.clone()).into());
        }
        // The list is only for a remark, so a folder that cannot be read is no error.
        Ok(if is_new { self.hosts_with_a_queue().unwrap_or_default() } else { Vec::new() })
    }

    fn hosts_with_a_queue(&self) -> io::Result<Vec<String>> {
        let hosts = fs::read_dir(&self.root)?.flatten().filter(|entry| lock::path_in(&entry.path()).exists());
        Ok(hosts.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    }

    /// The user's own config file.
    pub fn config_file(&self) -> &Path {
        &self.config_files[self.config_files.len() - 1]
    }

    /// The user's `~/.config`, or what stands for it.
    pub fn config_home(&self) -> Result<PathBuf> {
        config_home(&self.environment)
    }

    pub fn recipes(&self) -> Library {
        Library(self.config_files.iter().map(|file| file.with_file_name("recipes")).collect())
    }

    pub fn trainers(&self) -> Trainers {
        Trainers(self.config_files.iter().map(|file| file.with_file_name("trainers")).collect())
    }

    pub fn own_recipes_folder(&self) -> PathBuf {
        self.config_file().with_file_name("recipes")
    }

    pub fn socket(&self) -> PathBuf {
        self.state.join("daemon.sock")
    }

    pub fn lock(&self) -> PathBuf {
        lock::path_in(&self.state)
    }

    /// Says whether a daemon or a server runs in the state folder.
    pub fn is_daemon_running(&self) -> bool {
        lock::is_held(&self.lock())
    }

    pub fn daemon_log(&self) -> PathBuf {
        self.state.join("daemon.log")
    }

    /// The content, the uploads and the certificate belong to no host, so that a server elsewhere can take over.
    pub fn content(&self) -> PathBuf {
        self.root.join("content")
    }

    pub fn uploads(&self) -> PathBuf {
        self.root.join("uploads")
    }

    pub fn certificate(&self) -> PathBuf {
        self.root.join("tls.pem")
    }

    pub(crate) fn no_server_url(&self) -> Error {
        Error::NoServerUrl { config_file: self.config_file().to_owned() }
    }
}

fn config_home(environment: &Environment) -> Result<PathBuf> {
    xdg_folder(environment, "XDG_CONFIG_HOME", ".config")
}

fn xdg_folder(environment: &Environment, variable: &str, under_home: &str) -> Result<PathBuf> {
    if let Some(folder) = environment.non_empty(variable).map(PathBuf::from).filter(|folder| folder.is_absolute()) {
        return Ok(folder);
    }
    let home = environment.non_empty("HOME").map(PathBuf::from).or_else(std::env::home_dir);
    Ok(home.ok_or(HomeError::NoHomeFolder)?.join(under_home))
}
