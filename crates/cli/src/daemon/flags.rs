//! The flags of `daemon start`, which last until they are changed and override the config.

use std::io::Write;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use trainyard_agent::Settings;
use trainyard_model::{Duration, Size};

use crate::config::Config;

/// Enough for a desktop session, too little for a training.
const FOREIGN_VRAM: Size = Size(1 << 30);
const GPU_IDLE_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Flags {
    pub(crate) max_parallel: Option<NonZero<usize>>,
}

impl Flags {
    pub(crate) fn load(state: &Path) -> Result<Self> {
        let path = path(state);
        let flags = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        flags.with_context(|| format!("cannot read the saved flags in {}", path.display()))
    }

    pub(crate) fn save(&self, state: &Path) -> Result<()> {
        let (path, draft) = (path(state), state.join(format!("flags.{}", std::process::id())));
        let write = || {
            let mut file = fs::File::create(&draft)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all().and_then(|()| fs::rename(&draft, &path))
        };
        write().with_context(|| format!("cannot save the flags in {}", path.display()))
    }

    pub(crate) fn max_parallel(&self, config: &Config) -> Option<usize> {
        self.max_parallel.or(config.max_parallel).map(NonZero::get)
    }

    pub(crate) fn settings(&self, config: &Config) -> Settings {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        Settings {
            max_parallel: self.max_parallel(config).unwrap_or_else(cores),
            foreign_vram: config.foreign_vram.unwrap_or(FOREIGN_VRAM),
            gpu_idle_after: config.gpu_idle_after.unwrap_or(GPU_IDLE_AFTER).into(),
        }
    }
}

fn path(state: &Path) -> PathBuf {
    state.join("flags.json")
}
