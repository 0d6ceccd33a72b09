//! The job keys that only some executors take. So far that is `sbatch`, whose syntax is in `trainyard-sbatch`.

use serde::{Deserialize, Serialize};
use trainyard_sbatch::SbatchOption;

use super::Spec;
use crate::{Warning, WarningKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecutorKey {
    Sbatch,
}

impl ExecutorKey {
    /// The warning for a job that has this key when no node takes it.
    pub fn unused_warning(self) -> Warning {
        match self {
            Self::Sbatch => {
                Warning::new(WarningKind::NoCluster, "its sbatch options have no effect: no node is a Slurm cluster")
            }
        }
    }
}

/// Checks the value of the key `sbatch`, and returns it with one argument for each option.
pub fn sbatch_options(items: &[String]) -> Result<Vec<String>, String> {
    trainyard_sbatch::normalize(items).map_err(|error| error.to_string())
}

impl Spec {
    /// Returns the executors' keys that the job sets.
    pub fn executor_keys(&self) -> impl Iterator<Item = ExecutorKey> {
        (!self.sbatch.is_empty()).then_some(ExecutorKey::Sbatch).into_iter()
    }

    /// Returns a warning for each key that one of the job's own `sbatch` options overrides.
    pub fn overridden_keys(&self) -> impl Iterator<Item = Warning> {
        self.sbatch.iter().filter_map(|option| {
            let key = self.key_overridden_by(SbatchOption::read(option))?;
            Some(Warning::new(
                WarningKind::Overridden,
                format!("Slurm goes by {option}, and trainyard by the job's {key}"),
            ))
        })
    }

    fn key_overridden_by(&self, option: SbatchOption<'_>) -> Option<&'static str> {
        if self.gpus == 0 && option.needs_gpus() {
            // Such an option is not sent.
            None
        } else if option.name == "time" && self.time_limit.is_some() {
            Some("time_limit")
        } else if option.sets_memory() && self.memory.is_some() {
            Some("memory")
        } else if option.sets_cpus() && self.cpus.is_some() {
            Some("cpus")
        } else if option.gpus().is_some_and(|gpus| gpus.count != self.gpus) {
            Some("gpus")
        } else {
            None
        }
    }
}
