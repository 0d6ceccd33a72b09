//! The result of staging. It is stored in the attempt's folder, so its fields keep their names.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trainyard_model::spec::{Git, Mount, Table};

/// What the supervisor must know to run a job with its staged code, data, image and environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Staged {
    /// The working folder, inside the job's copy of its code.
    pub cwd: Option<PathBuf>,
    pub git: Option<Git>,
    /// Folders to put in front of PATH.
    pub path: Vec<PathBuf>,
    /// Folders to put in front of PYTHONPATH.
    pub python_path: Vec<PathBuf>,
    pub variables: Table,
    /// The folder of each data set, by its name.
    pub data: Table,
    /// The id of the image to run.
    pub image: Option<String>,
    pub mounts: Vec<Mount>,
    /// Set if podman can enforce the job's `cpus` and `memory`.
    pub has_limits: bool,
    /// The folders in the cache that the job shares with others, for [`crate::verify_and_lock`].
    pub shared: Vec<PathBuf>,
}

impl Staged {
    /// Mounts `path` at the same path in the container.
    pub(crate) fn mount(&mut self, path: &Path, is_read_only: bool) {
        let source = path.to_string_lossy().into_owned();
        self.mounts.push(Mount { target: source.clone(), source, is_read_only });
    }

    pub(crate) fn set_variable(&mut self, name: &str, value: impl AsRef<Path>) {
        self.variables.insert(name.to_owned(), value.as_ref().to_string_lossy().into_owned());
    }
}
