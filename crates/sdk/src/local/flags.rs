//! The flags of `daemon start`, which last until they are changed and override the config.

use std::io::Write;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use trainyard_model::node::Overrides;
use trainyard_model::spec::Table;

use crate::config::{Config, ExecutorKind};
use crate::{Environment, Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedFlags {
    pub max_parallel: Option<NonZero<usize>>,
    pub listen: Option<String>,
    pub shared: bool,
    /// This is `None` until the user has decided.
    pub slurm: Option<bool>,
    /// The cluster's variables in the shell that chose it. With them, a daemon that any other shell starts finds the
    /// same cluster.
    pub cluster_variables: Table,
    /// `trainyard server` ran here last. No daemon may then start by itself, since it would make this host a node.
    pub is_server: bool,
    /// The database that the server had, without its password.
    pub server_database: Option<String>,
}

impl SavedFlags {
    pub fn path(state: &Path) -> PathBuf {
        state.join("flags.json")
    }

    pub fn load(state: &Path) -> Result<Self> {
        let path = Self::path(state);
        let flags = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        flags.map_err(Error::cannot("read the saved flags in", &path))
    }

    pub fn save(&self, state: &Path) -> Result<()> {
        let path = Self::path(state);
        let temporary = state.join(format!("flags.{}", std::process::id()));
        let write = || {
            let mut file = fs::File::create(&temporary)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all()?;
            fs::rename(&temporary, &path)
        };
        write().map_err(Error::cannot("save the flags in", &path))
    }

    pub fn executor(&self) -> ExecutorKind {
        self.chosen_executor().unwrap_or(ExecutorKind::Local)
    }

    /// This is `None` until the user has decided.
    pub fn chosen_executor(&self) -> Option<ExecutorKind> {
        self.slurm.map(ExecutorKind::from_flags)
    }

    /// Notes the user's choice, and with it the variables by which a cluster is found from `environment`.
    pub fn choose_executor(&mut self, executor: ExecutorKind, environment: &Environment) {
        self.slurm = Some(executor == ExecutorKind::Slurm);
        if let Some(cluster) = executor.cluster() {
            self.cluster_variables = cluster.variables_in(environment);
        }
    }

    pub fn overrides(&self) -> Overrides {
        Overrides { max_parallel: self.max_parallel, ..Overrides::default() }
    }

    /// The TCP address to listen on: that of the flag, or else that of the config.
    pub fn listen(&self, config: &Config) -> Option<String> {
        self.listen.clone().or_else(|| config.listen.clone())
    }
}
