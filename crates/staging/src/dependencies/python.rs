//! Choosing the Python from which a venv is made.

use std::path::{Path, PathBuf};

use trainyard_model::spec::Table;

use super::project::Project;
use super::versions;
use crate::tools;

const PRINT_VERSION_AND_PATH: &str =
    "import sys; print(sys.version.split()[0], getattr(sys, '_base_executable', sys.executable))";

pub(super) struct Python {
    pub(super) version: String,
    /// The interpreter itself, even if it was found through a venv or a shim.
    pub(super) path: PathBuf,
}

impl Python {
    /// Takes `python3`, unless the project does not allow its version and another Python on PATH suits it.
    pub(super) fn choose(env: &Table, project: &Project) -> Option<Self> {
        let find = |name: &str| Self::query(env, project, &tools::find(env, name)?);
        let default = find("python3");
        if default.as_ref().is_some_and(|python| python.suits(project)) {
            return default;
        }
        let mut newest_first = (6..=20).rev().filter_map(|minor| find(&format!("python3.{minor}")));
        newest_first.find(|python| python.suits(project)).or(default)
    }

    /// Runs `program` in the project's folder, where a shim such as pyenv's picks the project's version.
    pub(super) fn query(env: &Table, project: &Project, program: &Path) -> Option<Self> {
        let mut command = tools::command(env, program);
        let output =
            tools::output_text(command.current_dir(&project.folder).args(["-ISc", PRINT_VERSION_AND_PATH])).ok()?;
        let (version, path) = output.split_once(' ')?;
        Some(Self { version: version.to_owned(), path: path.into() })
    }

    pub(super) fn suits(&self, project: &Project) -> bool {
        project.python_range.as_ref().is_none_or(|range| versions::allows(range, &self.version))
    }
}
