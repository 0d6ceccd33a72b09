//! What is noted of a job's code and environment where they are not ours: as they are at its start.

use std::path::Path;
use std::time::Duration;

use trainyard_content::is_environment;
use trainyard_model::manifest::{Dependencies, Fact};
use trainyard_model::spec::{Git, Table};
use trainyard_project::provenance::GitStatus;
use trainyard_project::tools::git_status;
use trainyard_staging::installed_in;

use crate::linux::owner::Owner;

/// The job has its GPUs by now.
const GIT_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) fn git(cwd: &Path, env: &Table, owner: &Owner) -> Option<Git> {
    GitStatus::start(owner.equip(&mut git_status(env, cwd)))?.finish(GIT_PATIENCE)
}

/// Of the venv or conda environment whose `python` is the job's.
pub(crate) fn packages(python: &Path) -> Option<Fact> {
    let prefix = python.parent()?.parent()?;
    is_environment(prefix)
        .then(|| Fact::Dependencies(Dependencies { packages: installed_in(prefix), ..Dependencies::default() }))
}
