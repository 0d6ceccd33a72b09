//! For `doctor`: the very calls that a job would cause, without queuing one.

use std::path::Path;

use trainyard_model::spec::{Spec, Table};

use super::{Settings, commands, needs, request};

/// `cluster` has the variables that the daemon has kept, which go over this process's.
impl Settings {
    pub async fn try_squeue(cluster: &Table) -> Result<(), String> {
        commands::squeue(cluster).await.map(drop)
    }

    /// The job has this process's environment.
    pub async fn try_sbatch(&self, spec: &Spec, folder: &Path, cluster: &Table) -> Result<(), String> {
        let needs = needs::of(spec, |name| std::env::var(name).ok(), &self.sbatch);
        commands::test_sbatch(&[needs, request::tracking(spec, "doctor", folder)].concat(), cluster).await
    }
}
