//! The flags of `daemon start`, which last until they are changed and override the config.

use std::io::Write;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use trainyard_model::node::Overrides;
use trainyard_model::spec::Table;

use crate::config::Config;
use crate::home::Home;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Flags {
    pub(crate) max_parallel: Option<NonZero<usize>>,
    pub(crate) listen: Option<String>,
    pub(crate) shared: bool,
    /// Absent until it is given.
    pub(crate) slurm: Option<bool>,
    /// Those of the shell that gave `--slurm`, so that a daemon that any other starts finds the same cluster.
    pub(crate) cluster_variables: Table,
    /// `trainyard server` ran here last. A daemon that started by itself would make a node of this host.
    pub(crate) is_server: bool,
    /// The database that it had, as it is shown.
    pub(crate) server_database: Option<String>,
}

impl Flags {
    pub(crate) fn path(state: &Path) -> PathBuf {
        state.join("flags.json")
    }

    pub(crate) fn load(state: &Path) -> Result<Self> {
        let path = Self::path(state);
        let flags = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        flags.with_context(|| format!("cannot read the saved flags in {}", path.display()))
    }

    pub(crate) fn save(&self, state: &Path) -> Result<()> {
        let (path, draft) = (Self::path(state), state.join(format!("flags.{}", std::process::id())));
        let write = || {
            let mut file = fs::File::create(&draft)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all().and_then(|()| fs::rename(&draft, &path))
        };
        write().with_context(|| format!("cannot save the flags in {}", path.display()))
    }

    pub(crate) fn is_slurm(&self) -> bool {
        self.slurm == Some(true)
    }

    pub(crate) fn overrides(&self) -> Overrides {
        Overrides { max_parallel: self.max_parallel, ..Overrides::default() }
    }

    /// The one that the next start would use, as it is shown.
    pub(crate) fn database(self, home: &Home) -> String {
        self.server_database.filter(|_| self.is_server).unwrap_or_else(|| home.database().to_string())
    }

    pub(crate) fn listen(&self, config: &Config) -> Option<String> {
        self.listen.clone().or_else(|| config.listen.clone())
    }
}
