//! For `doctor`: the very calls that a job would cause, without queuing one. `cluster_variables` are those that the
//! daemon has kept, and override this process's.

use std::path::Path;

use trainyard_model::spec::{Spec, Table};

use super::commands::{self, CommandError, Commands, SlurmProgram};
use super::programs::InstalledPrograms;
use super::{needs, request};

pub async fn try_squeue(cluster_variables: &Table) -> Result<(), CommandError> {
    commands::squeue(&InstalledPrograms { cluster_variables: cluster_variables.clone() }).await.map(drop)
}

/// The job has this process's environment, and `configured_options` is `[slurm] sbatch`.
pub async fn try_sbatch(
    spec: &Spec,
    configured_options: &[String],
    folder: &Path,
    cluster_variables: &Table,
) -> Result<(), CommandError> {
    let mut options = needs::options_for(spec, |name| std::env::var(name).ok(), configured_options);
    options.extend(request::tracking_options(spec, "doctor", folder));
    options.extend(["--test-only", "--wrap=true"].map(String::from));
    let programs = InstalledPrograms { cluster_variables: cluster_variables.clone() };
    programs.run(SlurmProgram::Sbatch, options).await.map(drop)
}
