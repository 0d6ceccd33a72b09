//! The provenance of code and environments that trainyard has not staged, as they are when the job starts.

use std::path::Path;
use std::time::Duration;

use trainyard_content::is_environment;
use trainyard_model::manifest::{Dependencies, Fact};
use trainyard_model::spec::{Git, Table};
use trainyard_project::provenance::GitStatus;
use trainyard_project::tools::git_status;
use trainyard_staging::installed_in;

use crate::linux::owner::Owner;

/// The job has its GPUs by now, so git must not take long.
const GIT_STATUS_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn git(cwd: &Path, env: &Table, owner: &Owner) -> Option<Git> {
    GitStatus::start(owner.apply_to(&mut git_status(env, cwd)))?.finish(GIT_STATUS_TIMEOUT)
}

/// The packages of the venv or conda environment that has this `python`.
pub(crate) fn packages(python: &Path) -> Option<Fact> {
    let prefix = python.parent()?.parent()?;
    if !is_environment(prefix) {
        return None;
    }
    Some(Fact::Dependencies(Dependencies { packages: installed_in(prefix), ..Dependencies::default() }))
}
